// The parts of an export.
#ifndef TW_EXPORT_PARTS_H
#define TW_EXPORT_PARTS_H

#include "engine/kernel.h"
#include "export/standalone/standalone.h"
#include "plan/set.h"

// ---- Text that is copied ----

// Adds src/runtime and the standalone folder, with all that they include. Nothing in it is global.
void text_add_launcher(Text *source);

// Adds a file of the standalone folder, with each @WORD@ replaced. A pair of NULLs ends `words`.
void text_add_template(const char *file, const char *const words[][2], Text *text);

// ---- The arguments ----

// The member of NAME_args for a size, which is also what the header's comments call it.
const char *size_member(const Call *call, int size);

// Adds the table SLOTS to `source`, and the matching members of NAME_args to `members`. It refuses
// an example whose layout those members cannot describe.
tw_status slots_write(const Domain *domain, const char *prefix, Text *source, Text *members,
                      tw_error *error);

// ---- The kernels ----

// Adds the tables of one architecture, and to `row` the ExportTarget that points at them.
void target_write(const Task *task, const SetPlan *set, Kernel *const *kernels, Text *source,
                  Text *row);

#endif
