// From what a user asks of `tilewright micro` to a micro-kernel that can work.
#ifndef TW_PLAN_MICRO_REQUEST_H
#define TW_PLAN_MICRO_REQUEST_H

#include "plan/micro.h"

typedef struct {
    Micro micro;
    Gpu gpu;
    const char *name;
    int align;        // The bytes that the caller promises, or 0.
    tw_error warning; // Its message is empty if there is nothing to warn of.
} MicroPlan;

// Refuses a tile that cannot work, and names the nearest that can.
tw_status plan_micro(const tw_micro_spec *spec, MicroPlan *plan, tw_error *error);

// The shared memory for a swizzled tile of `extent` rows of A, or columns of B. It is a multiple of
// BANKS_BYTES.
int micro_tile_bytes(const Micro *micro, int extent);

// The registers that each thread needs: the product's, and the few that any kernel needs for
// itself.
int micro_kernel_registers(const Micro *micro);

#endif
