// Micro-kernel headers: our own device files, for other people's kernels.
#ifndef TW_EMIT_MICRO_H
#define TW_EMIT_MICRO_H

#include "base/amalgam.h"
#include "plan/micro_request.h"

void emit_micro_header(const MicroPlan *plan, Text *header);
void emit_micro_json(const MicroPlan *plan, Text *json);

// ---- What the portable kernel shares with them ----

// The constants beyond the dtypes and the geometry.
void emit_micro_constants(const Micro *micro, Text *source);

// Adds the one of device/micro/product.h's three forms that suits the dtypes.
void add_micro_product(const Micro *micro, Amalgam *files);

#endif
