// What a wgmma micro-kernel's header offers to multiply. A product runs in the background, so the
// threads that started it are free for other work until they wait for it.
//
// THREADS threads, which are whole warpgroups, call each product and wait together. A warpgroup is
// four warps, of which the first has an index in its CTA that is a multiple of four. A tile takes
// A_BYTES or B_BYTES of shared memory, at a multiple of ALIGNMENT.
#ifndef TW_DEVICE_MICRO_WARPGROUP_H
#define TW_DEVICE_MICRO_WARPGROUP_H

#include "device/micro/boxes.h"
#include "device/micro/held.h"
#include "device/micro/rows.h"
#include "device/micro/wgmma.h"

enum { ALIGNMENT = 8 * SWIZZLE_BYTES }; // The swizzle repeats after so many bytes.

DEVICE int layered_index(int extent, int mn_major, int row, int k) {
    const int line = mn_major ? row - row % BOX_SIDE + k % LAYER_K : row;
    const int byte = (mn_major ? row % BOX_SIDE : k % LAYER_K) * FACTOR_SIZE;
    return (int)swizzle(k / LAYER_K * extent + line, byte, SWIZZLE_BYTES) / FACTOR_SIZE;
}

// These two give the place of an element in a tile, in elements from its start. A thread that
// writes a tile itself then calls fence_async_proxy, before the barrier that precedes the product.
DEVICE int a_index(int m, int k) {
    return layered_index(TILE_M, A_MN_MAJOR, m, k);
}

DEVICE int b_index(int k, int n) {
    return layered_index(TILE_N, B_MN_MAJOR, n, k);
}

DEVICE Layers tile_layers(const void *tile, u32 extent, int mn_major) {
    const Layers layers = {address_units(shared_address(tile)), extent * SWIZZLE_BYTES, mn_major};
    return layers;
}

// Starts acc = A B if `beta` is 0, and acc += A B if it is 1. Until multiply_wait has seen it end,
// the tiles must not change, and only further products of this header may touch `acc`.
DEVICE void multiply_start(accum *acc, const void *a, const void *b, int beta, int thread) {
    const int first_band =
        TILE_WARPS > WARPGROUP_WARPS ? (int)thread_seat((u32)thread).row / MMA_M : 0;
    start_slices(acc, tile_layers(a, TILE_M, A_MN_MAJOR), tile_layers(b, TILE_N, B_MN_MAJOR),
                 first_band, BANDS, 0, A_SLICES, beta);
}

// Does the same for an A that pack_a has left in registers, which must not change either.
DEVICE void multiply_registers_start(accum *acc, const u32 *a, const void *b, int beta) {
    wgmma_fence();
    UNROLL
    for (int i = 0; i < A_SLICES * BANDS; i++) {
        const int slice = i / BANDS;
        accum *band_sums = acc + i % BANDS * MMA_SUMS;
        const u32 *words = a + (i % BANDS * A_SLICES + slice) * 4;
        const u64 columns = descriptor(tile_layers(b, TILE_N, B_MN_MAJOR), 0, slice);
        wgmma_from_registers(band_sums, words, columns, slice > 0 ? 1 : beta);
    }
    wgmma_commit();
}

// Returns when all but this warpgroup's newest `pending` products have ended, whichever headers
// they are from. `acc` is the sums that are to be read next. The instruction takes its count as a
// literal, so each count has a branch, and one above 3 is treated as 3.
DEVICE void multiply_wait(accum *acc, int pending) {
    if (pending >= 3)
        wgmma_wait(3);
    else if (pending == 2)
        wgmma_wait(2);
    else if (pending == 1)
        wgmma_wait(1);
    else
        wgmma_wait(0);
    pin_sums(acc, BANDS);
}

#endif
