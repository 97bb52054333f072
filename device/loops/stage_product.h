// How the Hopper kernel's consumers multiply a stage of the ring, which must be full.
//
//     multiply_stage   starts the product, and returns at once
//     multiply_slices  does so for a part of the stage's K
//
// All 128 threads of a warpgroup call each together. micro/wgmma.h has the wait.
#ifndef TW_DEVICE_LOOPS_STAGE_PRODUCT_H
#define TW_DEVICE_LOOPS_STAGE_PRODUCT_H

#include "device/micro/ring.h"
#include "device/micro/wgmma.h"

enum { STAGE_SLICES = LAYERS * SLICES };

// Where a stage starts, as wgmma counts.
DEVICE u32 stage_units(u32 stage) {
    return address_units(layer_address(0, 0)) + stage * (LAYERS * LAYER_BYTES / 16);
}

// Two Bs lie one after the other, and so are one wide B to wgmma.
DEVICE Layers stage_b(u32 units) {
    const Layers b = {units + A_BYTES / 16, LAYER_BYTES, B_MN_MAJOR};
    return b;
}

// A stage has two slices of high limbs, then two of middle ones and two of low ones: see repack.h.
// Of the nine products of limbs, the three smallest are below an f32's last bit. The tensor cores
// cut every sum short, so the other six go from small to large.
DEVICE void multiply_limbs(accum *sums, Layers a, Layers b, int band) {
    wgmma_fence();
    UNROLL
    for (int depth = 2; depth >= 0; depth--) {
        UNROLL
        for (int slice = 0; slice < 2 * (depth + 1); slice++) {
            const int other = 2 * (depth - slice / 2) + slice % 2;
            wgmma(sums, descriptor(a, band, slice), descriptor(b, 0, other), depth < 2 ? 1 : slice);
        }
    }
    wgmma_commit();
}

// Limbs are promoted, so they come one band at a time, and never accumulate.
DEVICE void multiply_slices(accum *sums, u32 units, int first_band, int bands, int first_slice,
                            int slices, int accumulate) {
    const Layers a = {units, LAYER_BYTES, A_MN_MAJOR};
    if (LIMBS)
        multiply_limbs(sums, a, stage_b(units), first_band);
    else
        start_slices(sums, a, stage_b(units), first_band, bands, first_slice, slices, accumulate);
}

DEVICE void multiply_stage(accum *sums, u32 stage, int first_band, int bands, int accumulate) {
    multiply_slices(sums, stage_units(stage), first_band, bands, 0, STAGE_SLICES, accumulate);
}

#endif
