// A warpgroup's product of one stage, which the tensor cores read straight from shared memory.
//
//     multiply_stage   starts the product, and returns at once
//     multiply_slices  does so for a part of the stage's K
//     wait_for_sums    returns when the sums may be read
//
// All 128 threads of a warpgroup call each together. The stage must be full, in TMA's 128-byte
// swizzle, and must stay untouched until its product has ended.
#ifndef TW_DEVICE_MICRO_WGMMA_H
#define TW_DEVICE_MICRO_WGMMA_H

#include "device/constants.h"
#include "device/factor.h"
#include "device/micro/ring.h"
#include "device/ptx/hopper.h"

// One wgmma makes 64 by MMA_N sums over 128 threads, so each thread holds MMA_N / 2.
enum { MMA_SUMS = MMA_N / 2, BOX_BYTES = BOX_SIDE * SWIZZLE_BYTES };
enum { SLICES = SWIZZLE_BYTES / MMA_K_BYTES, STAGE_SLICES = LAYERS * SLICES };

// wgmma finds a factor through a descriptor, which counts shared memory in units of 16 bytes:
//
//     bits 0 to 13   the address
//     bits 16 to 29  the distance from one box to the next, used only if MN-major
//     bits 32 to 45  the distance from eight lines to the next eight
//     bits 62, 63    the swizzle
//
// This makes the descriptor of one slice of K, in the lines that start at the address `units`.
DEVICE u64 descriptor(u32 units, int mn_major, int slice) {
    const u32 slice_bytes = mn_major ? MMA_K_BYTES / FACTOR_SIZE * SWIZZLE_BYTES : MMA_K_BYTES;
    const u32 box_stride = mn_major ? BOX_BYTES : 16;
    const u32 eight_lines = 8 * SWIZZLE_BYTES;
    const u32 swizzle_128 = 1;
    const u32 low = units + ((u32)slice * slice_bytes / 16 + (box_stride / 16 << 16));
    const u32 high = eight_lines / 16 | swizzle_128 << 30;
    return low | (u64)high << 32;
}

// Where a stage starts, in those units. In a cluster, the bits of an address above the low 18 say
// which CTA it belongs to. They would spill into the next field.
DEVICE u32 stage_units(u32 stage) {
    return (layer_address(0, 0) & 0x3FFFF) / 16 + stage * (LAYERS * LAYER_BYTES / 16);
}

// Where the layer starts that has a slice of the stage at `units`.
DEVICE u32 layer_units(u32 units, int slice) {
    return units + (u32)(slice / SLICES) * (LAYER_BYTES / 16);
}

// Two Bs lie one after the other, and so are one wide B to wgmma.
DEVICE u64 b_descriptor(u32 units, int slice) {
    return descriptor(layer_units(units, slice) + A_BYTES / 16, B_MN_MAJOR, slice % SLICES);
}

// Starts the wgmmas of `slices` slices of a stage, as one commit group. Each covers 64 rows, which
// is a band for each of the four warps. Unless `accumulate` is set, the product replaces the sums.
DEVICE void multiply_slices(accum *sums, u32 units, int first_band, int bands, int first_slice,
                            int slices, int accumulate) {
    enum { BAND_UNITS = MMA_M * SWIZZLE_BYTES / 16 };
    wgmma_fence();
    UNROLL
    for (int i = first_slice; i < first_slice + slices; i++) {
        const u64 b = b_descriptor(units, i);
        UNROLL
        for (int band = 0; band < bands; band++) {
            const u32 rows = layer_units(units, i) + (u32)(first_band + band) * BAND_UNITS;
            const u64 a = descriptor(rows, A_MN_MAJOR, i % SLICES);
            accum *band_sums = sums + band * MMA_SUMS;
            wgmma(band_sums, a, b, i > first_slice ? 1 : accumulate);
        }
    }
    wgmma_commit();
}

DEVICE void multiply_stage(accum *sums, u32 stage, int first_band, int bands, int accumulate) {
    multiply_slices(sums, stage_units(stage), first_band, bands, 0, STAGE_SLICES, accumulate);
}

DEVICE void wait_for_sums(accum *sums, int bands) {
    wgmma_wait(0);
    UNROLL
    for (int band = 0; band < bands; band++) {
        accum *band_sums = sums + band * MMA_SUMS;
        wgmma_pin(band_sums);
    }
}

#endif
