// Promotion, and block scales, in the Hopper kernel.
//
// The tensor cores sum fp8 products in only about 14 bits, which is too few for a long K. So each
// run of K is summed alone, and then added to the total with ordinary f32 instructions. Block
// scales ride on that addition: it becomes a multiply-add, by the row's scale times the column's.
//
//     bring_scales   is run by each of SCALE_WARPS more warps of the producer
//     promote_stage  is called by the consumers in place of multiply_stage
//
// A consumer does not know which step of K a stage holds, and must not wait for global memory. So
// the scales come with the stage, as f32, whatever their own dtype and strides.
#ifndef TW_DEVICE_LOOPS_PROMOTE_H
#define TW_DEVICE_LOOPS_PROMOTE_H

#include "device/epilogue/slab.h"
#include "device/loops/scale.h"
#include "device/micro/wgmma.h"

// For each run, a stage has the scales of each B's columns, and then those of the rows. Lines that
// are sure to share a scale have just one.
enum {
    COLUMN_SCALES =
        COLUMN_SCALE_LINES > 0 ? TILE_N / (COLUMN_SCALE_LINES + !COLUMN_SCALE_LINES) : 0,
    ROW_SCALES = ROW_SCALE_LINES > 0 ? TILE_M / (ROW_SCALE_LINES + !ROW_SCALE_LINES) : 0,
    HOLDS_SCALES = COLUMN_SCALE_LINES != 1 && ACC_SETS * COLUMN_SCALES <= MOST_HELD_SCALES,
    LANE_SCALES = 256 / WARP_SIZE // The most of one factor's that a lane brings.
};

DEVICE u32 scale_address(u32 stage, int run, int factor, int index) {
    const int first = (factor == 0 ? ACC_SETS : factor - 1) * COLUMN_SCALES;
    return shared_base() + EXTRAS_OFFSET + stage * STAGE_EXTRAS_BYTES +
           (u32)(run * (STAGE_EXTRAS_BYTES / RUNS) + (first + index) * WORD_BYTES);
}

// ---- The producer's side ----

// Starts the loads of this lane's share of a run's scales.
DEVICE void load_run(const Params *p, Place tile, int k, int lane, u64 bits[][LANE_SCALES]) {
    UNROLL
    for (int factor = 0; factor <= ACC_SETS; factor++) {
        const int first = factor == 0 ? tile.row : tile.col;
        const int lines = factor == 0 ? ROW_SCALE_LINES : COLUMN_SCALE_LINES;
        const int count = factor == 0 ? ROW_SCALES : COLUMN_SCALES;
        UNROLL
        for (int i = 0; i * WARP_SIZE < count; i++) {
            const int index = smaller(lane, count - 1 - i * WARP_SIZE) + i * WARP_SIZE;
            bits[factor][i] = load_scale(p, factor, tile, first + index * lines, k);
        }
    }
}

// Brings one run's scales. The first run's loads travel while the warp waits for the stage.
DEVICE void bring_run(const Params *p, Place tile, int k, Ring ring, int run) {
    u64 bits[1 + ACC_SETS][LANE_SCALES] = {{0}};
    // The compiler would keep each scale's address from step to step, in registers that we lack.
    const int lane = (int)settled_here((u32)lane_index()) & (WARP_SIZE - 1);
    if (run_has_scales(p, tile, k))
        load_run(p, tile, k, lane, bits);
    if (run == 0)
        barrier_wait(empty_barrier(ring.stage), ring.phase);
    UNROLL
    for (int factor = 0; factor <= ACC_SETS; factor++) {
        const int count = factor == 0 ? ROW_SCALES : COLUMN_SCALES;
        UNROLL
        for (int i = 0; i * WARP_SIZE < count; i++)
            if (i * WARP_SIZE + lane < count)
                shared_store(scale_address(ring.stage, run, factor, i * WARP_SIZE + lane),
                             f32_bits(scale_value(bits[factor][i], factor)), WORD_BYTES);
    }
}

// A warp waits for its loads, which can take longer than a step does. So the warps take the steps
// in turn. They follow the same schedule as the producer, and wait at the same barriers.
DEVICE void bring_scales(const Params *p, int warp) {
    Ring ring = {0, 1};
    int turn = 0;
    Cursor cursor = first_cursor(p);
    Work work;
    wait_for_previous_kernel();
    while (take_work(p, &cursor, &work)) {
        const Place tile = tile_place(p, work.tile, cluster_rank());
        NO_UNROLL
        for (u32 step = work.first_step; step < work.end_step; step++) {
            if (turn == warp) {
                const int k = k_start(tile) + (int)loaded_step(p, &work, step) * STEP_K;
                NO_UNROLL
                for (int run = 0; run < RUNS; run++)
                    bring_run(p, tile, k + run * SCALE_K, ring, run);
                sync_warp();
                if (lane_index() == 0)
                    barrier_arrive(full_barrier(ring.stage));
            }
            turn = turn + 1 == SCALE_WARPS ? 0 : turn + 1;
            ring_advance(&ring);
        }
    }
}

// ---- The consumers' side ----

DEVICE float staged_scale(u32 stage, int run, int factor, int index) {
    return f32_from_bits((u32)shared_load(scale_address(stage, run, factor, index), WORD_BYTES));
}

// A lane's scales for one band and one run.
typedef struct {
    float rows[2];
    float columns[MOST_HELD_SCALES]; // They are set only if HOLDS_SCALES is.
} Scales;

// `row` is the band's first in the tile.
DEVICE Scales read_scales(u32 stage, int run, int row) {
    Scales scales;
    UNROLL
    for (int i = 0; i < 2; i++)
        scales.rows[i] = ROW_SCALES > 0 ? staged_scale(stage, run, 0,
                                                       (int)((u32)(row + value_row(2 * i)) /
                                                             (ROW_SCALE_LINES + !ROW_SCALE_LINES)))
                                        : 1.0F;
    UNROLL
    for (int i = 0; i < (HOLDS_SCALES ? ACC_SETS * COLUMN_SCALES : 0); i++)
        scales.columns[i] = staged_scale(stage, run, 1, i);
    return scales;
}

// Adds a run's sums to the totals, eight columns at a time. Where many columns share a scale, the
// compiler sees that the same two products recur, and each sum then costs one instruction, as it
// does with no scales.
DEVICE void add_scaled(accum *sums, const accum *run_sums, const Scales *scales, u32 stage,
                       int run) {
    float columns[2] = {1.0F, 1.0F};
    UNROLL
    for (int col = 0; col < MMA_N; col += BLOCK_N) {
        const int index = col * COLUMN_SCALES / TILE_N;
        if (COLUMN_SCALE_LINES == 1) {
            const u64 pair = shared_load(scale_address(stage, run, 1, col + value_col(0)), 8);
            columns[0] = f32_from_bits((u32)pair);
            columns[1] = f32_from_bits((u32)(pair >> 32));
        } else if (COLUMN_SCALES > 0 && col * COLUMN_SCALES % TILE_N == 0) {
            columns[0] = columns[1] = HOLDS_SCALES ? scales->columns[index % MOST_HELD_SCALES]
                                                   : staged_scale(stage, run, 1, index);
        }
        UNROLL
        for (int i = col / 2; i < col / 2 + 4; i++)
            sums[i] = SCALED
                          ? (accum)f32_fma((float)run_sums[i],
                                           scales->rows[i / 2 % 2] * columns[i % 2], (float)sums[i])
                          : sums[i] + run_sums[i];
    }
}

// Multiplies a full stage into `sums`, and releases it. The warpgroup must wait for each product,
// but another can use the tensor cores meanwhile. `warp` is the warp's index in its team.
DEVICE void promote_stage(accum *sums, u32 stage, int warp) {
    enum { RUN_SLICES = STAGE_SLICES / RUNS };
    const int first_band = warp / INTERLEAVED_WARPS * BANDS;
    accum run_sums[MMA_SUMS];
    Scales scales[BANDS];
    UNROLL
    for (int i = 0; i < RUNS * BANDS; i++) {
        const int run = i / BANDS;
        const int band = i % BANDS;
        UNROLL
        for (int j = 0; j < (band == 0 ? BANDS : 0); j++)
            scales[j] = read_scales(stage, run,
                                    (first_band + j) * MMA_M + warp % INTERLEAVED_WARPS * SLAB_M);
        multiply_slices(run_sums, stage, first_band + band, 1, run * RUN_SLICES, RUN_SLICES, 0);
        wait_for_sums(run_sums, 1);
        if (i == RUNS * BANDS - 1 && HOLDS_SCALES)
            release_stage(stage, lane_index());
        add_scaled(sums + band * MMA_SUMS, run_sums, &scales[band], stage, run);
    }
    if (!HOLDS_SCALES) {
        sync_warp();
        release_stage(stage, lane_index());
    }
}

#endif
