// What the planner and the cost model know about a GPU. An SM is one of its processors. A CTA is a
// block of threads that run on one SM and share a part of that SM's shared memory.
#ifndef TW_RUNTIME_GPU_H
#define TW_RUNTIME_GPU_H

#include "runtime/rates.h"

typedef struct {
    const char *name;
    const char *arch; // The compiler's name for the architecture, such as "sm_90a".
    int capability;   // The compute capability times 10, so 90 for Hopper.
    int sms;
    int shared_per_block; // The most bytes of shared memory that one CTA may have.
    int shared_per_sm;    // The bytes of shared memory in an SM.
    int macs_per_clock;   // The multiply-adds of one SM's tensor cores, on 16-bit factors.
    double l2_bytes;      // The size of the cache that all the SMs share.
    double gigahertz;     // The SMs' clock during a long product.
    double dram_rate;     // The bytes that the GPU's memory delivers in one such clock.
    const Rates *rates;   // The cost model's fitted constants.
} Gpu;

// GPUs of one architecture differ: an H200's memory is nearly half as fast again as an H100's. So
// this takes the peak speeds that the driver reports, which are 0 if it does not know them. A long
// product reaches only a share of each peak, and those shares were measured on an H100.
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
