// Spells out a wgmma instruction, for the Hopper kernel and for micro-kernels.
#ifndef TW_EMIT_WGMMA_H
#define TW_EMIT_WGMMA_H

#include "base/text.h"
#include "plan/micro.h"

// Where the instruction finds A.
typedef enum { A_IN_SHARED_MEMORY = 1, A_IN_REGISTERS = 2 } WgmmaForms;

// Writes MMA_N and the WGMMA_ macros of device/variant.h. A form that is not asked for is empty.
// Of `micro` it needs only the dtypes, the layout, tile_n and sets.
void emit_wgmma(const Micro *micro, WgmmaForms forms, Text *source);

#endif
