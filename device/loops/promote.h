// Promotion, and block scales, in the Hopper kernel.
//
// The tensor cores sum fp8 products in only about 14 bits, which is too few for a long K. So each
// run of K is summed alone, and then added to the total with ordinary f32 instructions. Block
// scales ride on that addition: it becomes a multiply-add, by the row's scale times the column's.
// The limbs of f32 are promoted too, since the tensor cores round every sum towards zero.
//
//     bring_scales         is run by each of SCALE_WARPS more warps of the producer
//     promoting_main_loop  is called by the consumers in place of main_loop
//
// A consumer does not know which step of K a stage holds, and must not wait for global memory. So
// the scales come with the stage, as f32, whatever their own dtype and strides.
#ifndef TW_DEVICE_LOOPS_PROMOTE_H
#define TW_DEVICE_LOOPS_PROMOTE_H

#include "device/epilogue/slab.h"
#include "device/loops/ragged.h"
#include "device/loops/scale.h"
#include "device/loops/stage_product.h"
#include "device/schedule/claim.h"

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
    while (take_next(p, &cursor, &work)) {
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

// A lane's scales for one run.
typedef struct {
    float rows[2 * BANDS];
    float columns[MOST_HELD_SCALES]; // They are set only if HOLDS_SCALES is.
} Scales;

// `top` is the warp's first row in the tile.
DEVICE Scales read_scales(u32 stage, int run, int top) {
    Scales scales;
    UNROLL
    for (int i = 0; i < 2 * BANDS; i++) {
        const u32 row = (u32)(top + i / 2 * MMA_M + value_row(2 * i));
        const int index = (int)(row / (ROW_SCALE_LINES + !ROW_SCALE_LINES));
        scales.rows[i] = ROW_SCALES > 0 ? staged_scale(stage, run, 0, index) : 1.0F;
    }
    UNROLL
    for (int i = 0; i < (HOLDS_SCALES ? ACC_SETS * COLUMN_SCALES : 0); i++)
        scales.columns[i] = staged_scale(stage, run, 1, i);
    return scales;
}

// Adds a run's sums to the totals, eight columns at a time. Where many columns share a scale, the
// compiler sees that the same two products recur, and each sum then costs one instruction, as it
// does with no scales.
DEVICE void add_scaled(accum *sums, const accum *run_sums, const Scales *scales, u32 stage, int run,
                       int band) {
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
            sums[i] = SCALED ? (accum)f32_fma((float)run_sums[i],
                                              scales->rows[2 * band + i / 2 % 2] * columns[i % 2],
                                              (float)sums[i])
                             : sums[i] + run_sums[i];
    }
}

// Multiplies `steps` stages into `sums`. `warp` is the warp's index in its team.
//
// A warpgroup must wait for each product. Another uses the tensor cores meanwhile, but only for as
// long as its own product takes. So between two products we do nothing but add: the wait for the
// next stage, and the reading of the next scales, take place while a product runs.
DEVICE void promoting_main_loop(Ring *ring, u32 steps, Window window, int team, int warp,
                                accum *sums) {
    enum { RUN_SLICES = STAGE_SLICES / RUNS, PRODUCTS = RUNS * BANDS };
    const int first_band = warp / INTERLEAVED_WARPS * BANDS;
    const int top = first_band * MMA_M + warp % INTERLEAVED_WARPS * SLAB_M;
    UNROLL
    for (int i = 0; i < BANDS * MMA_SUMS; i++)
        sums[i] = 0;
    await_stage(ring, &window, team);
    Scales next = read_scales(ring->stage, 0, top);
    u32 units = stage_units(ring->stage);
    NO_UNROLL
    for (u32 step = 1; step <= steps; step++) {
        const u32 stage = ring->stage;
        ring_advance(ring);
        UNROLL
        for (int i = 0; i < PRODUCTS; i++) {
            const int run = i / BANDS;
            const int band = i % BANDS;
            const Scales scales = next;
            accum run_sums[MMA_SUMS];
            multiply_slices(run_sums, units, first_band + band, 1, run * RUN_SLICES, RUN_SLICES, 0);
            if (i == PRODUCTS - 1 && step < steps) {
                await_stage(ring, &window, team);
                units = stage_units(ring->stage);
                next = read_scales(ring->stage, 0, top);
            } else if (band == BANDS - 1 && run < RUNS - 1) {
                next = read_scales(stage, run + 1, top);
            }
            wait_for_sums(run_sums, 1);
            if (i == PRODUCTS - 1 && HOLDS_SCALES) {
                if (SCALED)
                    sync_warp(); // One lane speaks for all that have read the scales.
                release_stage(stage, lane_index());
            }
            add_scaled(sums + band * MMA_SUMS, run_sums, &scales, stage, run, band);
        }
        if (!HOLDS_SCALES) {
            sync_warp();
            release_stage(stage, lane_index());
        }
    }
}

#endif
