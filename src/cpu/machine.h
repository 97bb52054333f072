// What the CPU offers, and how much of it the settings allow.
#ifndef TW_CPU_MACHINE_H
#define TW_CPU_MACHINE_H

#include "cpu/kernels.h"

typedef struct {
    const char *name; // as TILEWRIGHT_CPU_ISA spells it
    const Kernels *f32;
    const Kernels *f64;
    const WordKernel *s8; // or NULL
    const WordKernel *bf16;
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

// The kernel that multiplies this dtype without widening it, or NULL.
const WordKernel *machine_word_kernel(const Machine *machine, tw_dtype dtype);

// Call this before using such a kernel. If it says no, machine_word_kernel offers another.
bool machine_permits(const WordKernel *kernel);

#endif
