// Packed weights in the Hopper kernel. wgmma cannot read codes, but it can take its A from
// registers. So the product is always swapped: the weights are its A, one brick for each 64 rows,
// and the few tokens of a decoding model are its columns, of which a tile may have as few as 8.
//
//     load_bricks          is called by the producer in place of A's load_share
//     unpacking_main_loop  is called by the consumers in place of main_loop
//
// A step is one brick long. With acc2 there are two As and one B.
#ifndef TW_DEVICE_LOOPS_BRICKS_H
#define TW_DEVICE_LOOPS_BRICKS_H

#include "device/epilogue/slab.h"
#include "device/loops/stage_product.h"
#include "device/packed/unpack.h"

enum {
    WARP_BRICKS = BANDS * ACC_SETS, // The bricks of a stage in which a warp has 16 rows.
    // The slices that are unpacked together, and then multiplied as one commit group. The tensor
    // cores hold one such batch's registers while we fill the next.
    BATCH_SLICES = WARP_BRICKS == 1   ? 4
                   : WARP_BRICKS == 2 ? 2
                                      : 1
};

// A stage has the first A's brick for 64 rows, then the second A's, and so on down the tile.
DEVICE u32 brick_address(u32 stage, int index) {
    return shared_base() + EXTRAS_OFFSET + stage * STAGE_EXTRAS_BYTES +
           (u32)(index * brick_bytes(coding()));
}

// The swap has exchanged the first two factors, so the second A is the third.
DEVICE const char *course_address(const Params *p, int set, Place at, int row) {
    return factor_address(p, 2 * set, at.batch, row, BRICK_N_SHIFT, 0);
}

// ---- The producer's side ----

// The bricks of a step, less those that lie past the last row.
DEVICE int live_bricks(const Params *p, Place tile) {
    return greater(smaller(p->m - tile.row, TILE_M) + BRICK_N - 1, 0) / BRICK_N * ACC_SETS;
}

// A brick is contiguous, so TMA needs no tensor map for it. With `prefetches` it goes only to L2.
DEVICE void load_bricks(const Params *p, Place tile, u32 step, u32 stage, int prefetches) {
    const u32 bytes = (u32)brick_bytes(coding());
    // The consumers read the stage's last bricks with ordinary loads, which TMA must not overtake.
    if (!prefetches)
        fence_async_proxy();
    UNROLL
    for (int i = 0; i < TILE_M / BRICK_N * ACC_SETS; i++) {
        const char *from =
            course_address(p, i % ACC_SETS, tile, tile.row + i / ACC_SETS * BRICK_N) +
            brick_offset(coding(), step);
        if (i < live_bricks(p, tile) && prefetches)
            tma_prefetch_bytes(from, bytes, p->a_policy);
        else if (i < live_bricks(p, tile))
            tma_load_bytes(brick_address(stage, i), from, bytes, full_barrier(stage), p->a_policy);
    }
}

// ---- The consumers' side ----

// A lane has two rows in each of its warp's bricks. This is what it keeps for one of them.
typedef struct {
    int exponent;
    Power lift;
    Vector codes;
    u32 scale; // The last that this lane lifted.
    u32 zeros; // A word of the row's.
    Block block;
} BrickRow;

// Four lanes have each row, and all need all its scales. Where it has many, each lane lifts one in
// four, and passes that to the others.
DEVICE u32 next_scale(BrickRow *row, u32 brick, int line, int run) {
    const Coding c = coding();
    const int sharers = brick_runs(c) >= 4 ? 4 : 1;
    const int index = scale_index(c, line, 0) + run + lane_index() % sharers;
    const int size = stored_size(c.scale_dtype);
    if (run % sharers == 0)
        row->scale = lifted_scale(
            (u32)shared_load(brick + (u32)(scales_offset(c) + index * size), size), row->lift);
    return sharers > 1 ? shuffle_in_fours(row->scale, run % 4) : row->scale;
}

DEVICE u32 next_zero(BrickRow *row, u32 brick, int line, int run) {
    const Coding c = coding();
    const int runs = c.zero ? 1 : brick_runs(c);
    const int size = stored_size(c.zero_dtype);
    const int byte = run % runs * size;
    const u32 from = brick + (u32)(zeros_offset(c) + zero_index(c, line, 0) * size + byte);
    if (byte % WORD_BYTES == 0 && run < runs)
        row->zeros = (u32)shared_load(from, smaller(runs * size, WORD_BYTES));
    return row->zeros >> byte % WORD_BYTES * 8;
}

// Loads what a row needs from the slice that starts at `k` on, unless it has that already.
DEVICE void reach_slice(BrickRow *row, u32 brick, int line, int k) {
    const Coding c = coding();
    const int word = k / 8 / word_pairs(c);
    if (k % (32 * word_pairs(c)) == 0)
        row->codes = shared_load_vector(brick + (u32)word_offset(line, lane_index() % 4, word));
    if (k % (1 << c.k_shift) != 0)
        return;
    const u32 scale = next_scale(row, brick, line, k >> c.k_shift);
    row->block = open_block(scale, c.zero_dtype ? next_zero(row, brick, line, k >> c.k_shift) : 0);
}

// Makes the four registers that are a lane's part of one wgmma's A: the upper row's pair and the
// lower row's, in the first half of the slice and then in the second.
DEVICE void unpack_slice(u32 *a, BrickRow *rows, u32 brick, int warp, int slice) {
    UNROLL
    for (int i = 0; i < 4; i++) {
        BrickRow *row = &rows[i % 2];
        const int pair = 2 * slice + i / 2;
        if (i < 2)
            reach_slice(row, brick, warp % WARPGROUP_WARPS * SLAB_M + value_row(2 * i), 8 * pair);
        a[i] = unpack_pair(row->codes.word[pair / word_pairs(coding()) % 4],
                           pair % word_pairs(coding()), &row->block);
    }
}

// Unpacks a batch, starts its product, and waits for the batch before it.
DEVICE void multiply_batch(accum *sums, BrickRow rows[][2], u32 stage, int warp, int first_slice,
                           int accumulate) {
    u32 a[BATCH_SLICES * WARP_BRICKS][4];
    UNROLL
    for (int i = 0; i < BATCH_SLICES * WARP_BRICKS; i++)
        unpack_slice(a[i], rows[i % WARP_BRICKS],
                     brick_address(stage, warp / WARPGROUP_WARPS * WARP_BRICKS + i % WARP_BRICKS),
                     warp, first_slice + i / WARP_BRICKS);
    wgmma_fence();
    UNROLL
    for (int i = 0; i < BATCH_SLICES * WARP_BRICKS; i++) {
        const int slice = first_slice + i / WARP_BRICKS;
        accum *brick_sums = sums + i % WARP_BRICKS * MMA_SUMS;
        wgmma_from_registers(brick_sums, a[i], descriptor(stage_b(stage_units(stage)), 0, slice),
                             slice > 0 ? 1 : accumulate);
    }
    wgmma_commit();
    wgmma_wait(1);
}

// `at` is the warp's place. As in main_loop, a stage is released once the next one's first product
// has started.
DEVICE void unpacking_main_loop(const Params *p, Ring *ring, u32 steps, Place at, int warp,
                                accum *sums) {
    BrickRow rows[WARP_BRICKS][2];
    UNROLL
    for (int i = 0; i < 2 * WARP_BRICKS; i++) {
        BrickRow *row = &rows[i / 2][i % 2];
        const int line =
            smaller(at.row + i / 2 / ACC_SETS * BAND_STEP + value_row(2 * i), p->m - 1);
        row->exponent = load_exponent(course_address(p, i / 2 % ACC_SETS, at, line), line);
        row->lift = column_lift(row->exponent);
    }
    UNROLL
    for (int i = 0; i < (WGMMA_NEEDS_ZEROS ? WARP_BRICKS * MMA_SUMS : 0); i++)
        sums[i] = 0;
    u32 previous = 0;
    u32 step = 0;
    NO_UNROLL
    do {
        barrier_wait(full_barrier(ring->stage), ring->phase);
        UNROLL
        for (int slice = 0; slice < STAGE_SLICES; slice += BATCH_SLICES) {
            multiply_batch(sums, rows, ring->stage, warp, slice, step > 0);
            if (slice == 0 && step > 0)
                release_stage(previous, lane_index());
        }
        sync_warp();
        previous = ring->stage;
        ring_advance(ring);
    } while (++step < steps);
    wait_for_sums(sums, WARP_BRICKS);
    release_stage(previous, lane_index());
    UNROLL
    for (int i = 0; i < WARP_BRICKS * MMA_SUMS; i++)
        sums[i] =
            (accum)times_power((float)sums[i], column_drop(rows[i / MMA_SUMS][i / 2 % 2].exponent));
}

#endif
