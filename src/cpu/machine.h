// What the CPU offers, and how much of it the settings allow.
#ifndef TW_CPU_MACHINE_H
#define TW_CPU_MACHINE_H

#include "cpu/kernels.h"

typedef struct {
    const char *name; // as TILEWRIGHT_CPU_ISA spells it
    const Kernels *f32;
    const Kernels *f64;
} Isa;

typedef struct Machine {
    const Isa *isa;
    int64_t l1_bytes; // of one core's data caches
    int64_t l2_bytes;
} Machine;

// The instruction sets that this CPU has, slowest first. Returns how many.
int machine_isas(const Isa **isas);

// Looks at the CPU and at TILEWRIGHT_CPU_ISA on the first call only.
tw_status machine_find(const Machine **machine, tw_error *error);

#endif
