// A warpgroup's product of two tiles, which the tensor cores read straight from shared memory.
//
//     start_slices   starts the product, and returns at once
//     wait_for_sums  returns when the sums may be read
//
// All 128 threads of a warpgroup call each together. The tiles must be whole, and must stay
// untouched until their product has ended.
#ifndef TW_DEVICE_MICRO_WGMMA_H
#define TW_DEVICE_MICRO_WGMMA_H

#include "device/constants.h"
#include "device/factor.h"
#include "device/ptx/base.h"
#include "device/ptx/hopper.h"

// One wgmma makes 64 by MMA_N sums over 128 threads, so each thread holds MMA_N / 2.
enum { MMA_SUMS = MMA_N / 2, BOX_BYTES = BOX_SIDE * SWIZZLE_BYTES };
enum { SLICES = SWIZZLE_BYTES / MMA_K_BYTES }; // The slices in a layer.

// A tile of one factor. It is cut into layers, which each hold 128 bytes of K. A layer is lines of
// 128 bytes, in TMA's swizzle. If it is K-major, it has one for each row. If it is MN-major, it has
// a box of 64 lines for each 64 rows.
typedef struct {
    u32 units;       // Where the first layer starts, from address_units.
    u32 layer_bytes; // From one layer to the next.
    int mn_major;
} Layers;

// wgmma counts shared memory in units of 16 bytes. In a cluster, the bits of an address above the
// low 18 say which CTA it belongs to. They would spill into a descriptor's next field.
DEVICE u32 address_units(u32 address) {
    return (address & 0x3FFFF) / 16;
}

// wgmma finds a factor through a descriptor, whose distances are in those units:
//
//     bits 0 to 13   the address
//     bits 16 to 29  the distance from one box to the next, used only if MN-major
//     bits 32 to 45  the distance from eight lines to the next eight
//     bits 62, 63    the swizzle
//
// This makes the descriptor of one slice of K, for the rows from 64 times `band` on.
DEVICE u64 descriptor(Layers tile, int band, int slice) {
    const u32 layer = tile.units + (u32)(slice / SLICES) * (tile.layer_bytes / 16);
    const u32 units = layer + (u32)band * (MMA_M * SWIZZLE_BYTES / 16);
    const u32 slice_bytes = tile.mn_major ? MMA_K_BYTES / FACTOR_SIZE * SWIZZLE_BYTES : MMA_K_BYTES;
    const u32 box_stride = tile.mn_major ? BOX_BYTES : 16;
    const u32 eight_lines = 8 * SWIZZLE_BYTES;
    const u32 swizzle_128 = 1;
    const u32 low = units + ((u32)(slice % SLICES) * slice_bytes / 16 + (box_stride / 16 << 16));
    const u32 high = eight_lines / 16 | swizzle_128 << 30;
    return low | (u64)high << 32;
}

// Starts the wgmmas of `slices` slices, as one commit group. Each covers 64 rows, which is a band
// for each of the four warps. Unless `accumulate` is set, the product replaces the sums.
DEVICE void start_slices(accum *sums, Layers a, Layers b, int first_band, int bands,
                         int first_slice, int slices, int accumulate) {
    wgmma_fence();
    UNROLL
    for (int i = first_slice; i < first_slice + slices; i++) {
        const u64 columns = descriptor(b, 0, i);
        UNROLL
        for (int band = 0; band < bands; band++) {
            const u64 rows = descriptor(a, first_band + band, i);
            accum *band_sums = sums + band * MMA_SUMS;
            wgmma(band_sums, rows, columns, i > first_slice ? 1 : accumulate);
        }
    }
    wgmma_commit();
}

DEVICE void pin_sums(accum *sums, int bands) {
    UNROLL
    for (int band = 0; band < bands; band++) {
        accum *band_sums = sums + band * MMA_SUMS;
        wgmma_pin(band_sums);
    }
}

DEVICE void wait_for_sums(accum *sums, int bands) {
    wgmma_wait(0);
    pin_sums(sums, bands);
}

#endif
