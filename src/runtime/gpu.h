// What the cost model knows about a GPU.
#ifndef TW_RUNTIME_GPU_H
#define TW_RUNTIME_GPU_H

#include "runtime/rates.h"

typedef struct {
    const char *name;
    const char *arch; // for the compiler
    int capability;   // 90 for Hopper
    int sms;
    int shared_per_block;
    int shared_per_sm;
    int macs_per_clock; // of one SM's tensor cores, for 16-bit inputs
    double l2_bytes;
    double gigahertz;
    double dram_rate; // bytes a clock
    const Rates *rates;
} Gpu;

// GPUs of one architecture differ: an H200's memory is nearly half as fast again as an H100's. The
// driver gives peak speeds, or 0 if it does not know. The shares of those that a long product gets
// were measured on an H100.
static inline void gpu_set_speeds(Gpu *gpu, int kilohertz, int memory_kilohertz, int memory_bits) {
    const double clock_share = 1.85 / 1.98;
    const double memory_share = 0.9106;
    const double transfers_per_clock = 2;
    if (kilohertz <= 0 || memory_kilohertz <= 0 || memory_bits <= 0)
        return;
    gpu->gigahertz = clock_share * kilohertz / 1e6;
    const double gigabytes = transfers_per_clock * memory_kilohertz / 1e6 * memory_bits / 8;
    gpu->dram_rate = (int)(memory_share * gigabytes / gpu->gigahertz + 0.5);
}

#endif
