// block.h's product, for an A that pack_a has left in registers.
#ifndef TW_DEVICE_MICRO_BLOCK_HELD_H
#define TW_DEVICE_MICRO_BLOCK_HELD_H

#include "device/micro/block.h"
#include "device/micro/held.h"

// Sets acc = A B if `beta` is 0, and acc += A B if it is 1.
DEVICE void multiply_registers(accum *acc, const u32 *a, const void *b, int ldb, int beta,
                               int thread) {
    const Tile from_b = b_tile(shared_address(b), (u32)ldb * FACTOR_SIZE);
    UNROLL
    for (int i = 0; i < ACCUMULATORS; i++)
        acc[i] = beta ? acc[i] : 0;
    UNROLL
    for (int slice = 0; slice < A_SLICES; slice++) {
        Fragments fragments;
        UNROLL
        for (int i = 0; i < 4 * BANDS; i++)
            fragments.a[i / 4][i % 4] = a[(i / 4 * A_SLICES + slice) * 4 + i % 4];
        load_b(&fragments, 0, from_b, thread_seat((u32)thread), (u32)slice);
        multiply_fragments(acc, &fragments);
    }
}

#endif
