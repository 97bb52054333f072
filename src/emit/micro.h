// Micro-kernel headers: our own device files, for other people's kernels.
#ifndef TW_EMIT_MICRO_H
#define TW_EMIT_MICRO_H

#include "plan/micro_request.h"

void emit_micro_header(const MicroPlan *plan, Text *header);
void emit_micro_json(const MicroPlan *plan, Text *json);

// ---- Their own parts ----

// Puts in front of `code` those paragraphs of a device file that it needs.
void prepend_needed(const char *path, Text *code);

// Adds `code` with `prefix` on every name that it declares, and then undefines its macros.
void add_prefixed(const char *prefix, const char *code, Text *header);

#endif
