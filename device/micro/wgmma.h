// A warpgroup's product of one stage, which the tensor cores read straight from shared memory.
#ifndef TW_DEVICE_MICRO_WGMMA_H
#define TW_DEVICE_MICRO_WGMMA_H

#include "device/constants.h"
#include "device/factor.h"
#include "device/micro/ring.h"
#include "device/ptx/hopper.h"

enum { MMA_SUMS = MMA_N / 2, BOX_BYTES = BOX_SIDE * SWIZZLE_BYTES };

// Tells wgmma where the `slice`th 32 bytes of K lie, in the lines from `units` on. A descriptor
// counts shared memory in units of 16 bytes.
DEVICE u64 descriptor(u32 units, int mn_major, int slice) {
    const u32 slice_bytes = mn_major ? MMA_K_BYTES / FACTOR_SIZE * SWIZZLE_BYTES : MMA_K_BYTES;
    const u32 box_stride = mn_major ? BOX_BYTES : 16;
    const u32 eight_lines = 8 * SWIZZLE_BYTES;
    const u32 swizzle_128 = 1;
    const u32 low = units + ((u32)slice * slice_bytes / 16 + (box_stride / 16 << 16));
    const u32 high = eight_lines / 16 | swizzle_128 << 30;
    return low | (u64)high << 32;
}

// Starts the wgmmas of one stage, for `bands` bands of 64 rows from `first_band` on.
DEVICE void multiply_stage(accum *sums, u32 stage, int first_band, int bands, int accumulate) {
    enum { SLICES = SWIZZLE_BYTES / MMA_K_BYTES, BAND_UNITS = MMA_M * SWIZZLE_BYTES / 16 };
    // In a cluster, the bits of an address above the low 18 say which CTA it belongs to.
    const u32 first = (layer_address(0, 0) & 0x3FFFF) / 16 + stage * (LAYERS * LAYER_BYTES / 16);
    wgmma_fence();
    UNROLL
    for (int i = 0; i < LAYERS * SLICES; i++) {
        const u32 layer = first + (u32)(i / SLICES) * (LAYER_BYTES / 16);
        // Two Bs lie one after the other, and so are one wide B to wgmma.
        const u64 b = descriptor(layer + A_BYTES / 16, B_MN_MAJOR, i % SLICES);
        UNROLL
        for (int band = 0; band < bands; band++) {
            const u32 rows = layer + (u32)(first_band + band) * BAND_UNITS;
            const u64 a = descriptor(rows, A_MN_MAJOR, i % SLICES);
            accum *band_sums = sums + band * MMA_SUMS;
            wgmma(band_sums, a, b, i > 0 ? 1 : accumulate);
        }
    }
    wgmma_commit();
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
