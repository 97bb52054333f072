// How the Hopper kernel loads rows that indices choose. TMA copies only rectangles, so GATHER_WARPS
// more warps join the producer. They copy each row with cp.async, into the places where TMA's
// swizzle would have put it, and the consumers see no difference.
//
// This file offers gather_rows, which each of those warps calls. It needs the gathered factor's
// rows to be whole, aligned vectors, and less than 4 GiB apart.
#ifndef TW_DEVICE_LOOPS_GATHER_H
#define TW_DEVICE_LOOPS_GATHER_H

#include "device/epilogue/slab.h"
#include "device/micro/ring.h"
#include "device/ptx/copy.h"
#include "device/ptx/number.h"
#include "device/schedule/claim.h"

enum {
    LINE_LANES = SWIZZLE_BYTES / VECTOR_BYTES, // The lanes that copy one line of a layer.
    // The lines that all the warps copy at once.
    PASS_LINES = GATHER_WARPS * WARP_SIZE / LINE_LANES,
    GATHER_PASSES = (SWAPPED ? TILE_N : TILE_M) / PASS_LINES,
    // A producer has few registers. So the lanes that share a line also share the passes' indices
    // out among them, and pass them round by shuffles.
    HELD_INDICES = (GATHER_PASSES + LINE_LANES - 1) / LINE_LANES,
    // A stage is handed over this many steps after its copies start, so that several are on their
    // way at once. Two stages are never among them: the consumers hold one until they get the next.
    GATHER_LAG = STAGES / 2 < STAGES - 2 ? STAGES / 2 : STAGES - 2
};

// This thread's vector in the first pass. Each later one lies PASS_LINES lines further on.
DEVICE u32 gathered_address(u32 stage, int layer, int line) {
    return layer_address(stage, layer) + (SWAPPED ? A_BYTES : 0) +
           swizzle(line, lane_index() % LINE_LANES * VECTOR_BYTES, SWIZZLE_BYTES);
}

// `first` is the factor's first row, and `live` is the tile's lines inside the product. What lies
// past the end of K becomes zeros, and so does a line that has no index.
DEVICE void gather_layer(const Params *p, const char *first, const int *indices, int live, u32 to,
                         int k) {
    const int own_k = k + lane_index() % LINE_LANES * (VECTOR_BYTES / FACTOR_SIZE);
    const int bytes = own_k < p->k ? VECTOR_BYTES : 0;
    // A pass should be little more than a shuffle, a multiplication and a copy. So the compiler
    // must not work these out again in each.
    const char *from = (const char *)settled_wide((s64)(first + (s64)own_k * FACTOR_SIZE));
    const u32 stride = settled((u32)p->factors[SWAPPED].row);
    UNROLL
    for (int held = 0; held < HELD_INDICES; held++) {
        if (held * LINE_LANES * PASS_LINES >= live)
            break;
        // A copy after each shuffle would make the warp wait for every one of them in turn.
        const int passes = smaller(LINE_LANES, GATHER_PASSES - held * LINE_LANES);
        u32 rows[LINE_LANES];
        UNROLL
        for (int i = 0; i < passes; i++)
            rows[i] = shuffle((u32)indices[held], (lane_index() & -LINE_LANES) + i);
        UNROLL
        for (int i = 0; i < passes; i++)
            copy_async(to + (u32)(held * LINE_LANES + i) * PASS_LINES * SWIZZLE_BYTES,
                       from + (u64)rows[i] * stride, VECTOR_BYTES,
                       (int)rows[i] == NO_LINE ? 0 : bytes);
    }
}

// TMA rounds f32 to TF32 as it loads, where wgmma would only cut it short. So a thread rounds what
// it has copied.
DEVICE void round_gathered(u32 stage, int line) {
    NO_UNROLL
    for (int i = 0; i < LAYERS * GATHER_PASSES; i++) {
        const u32 at = gathered_address(stage, i / GATHER_PASSES, line) +
                       (u32)(i % GATHER_PASSES) * PASS_LINES * SWIZZLE_BYTES;
        Vector vector = shared_load_vector(at);
        UNROLL
        for (int w = 0; w < 4; w++)
            vector.word[w] = tf32_bits(vector.word[w]);
        shared_store_vector(at, vector);
    }
}

// Tells the consumers that this warp's part of the stage `back` steps before `stage` has landed.
DEVICE void hand_over(u32 stage, u32 back, int line) {
    const u32 landed = stage >= back ? stage - back : stage + STAGES - back;
    if (A_DTYPE == F32)
        round_gathered(landed, line);
    fence_async_proxy();
    sync_warp();
    if (lane_index() == 0)
        barrier_arrive(full_barrier(landed));
}

// This follows the same schedule as the producer, and waits at the same barriers.
DEVICE void gather_rows(const Params *p, int warp) {
    const int line = (warp * WARP_SIZE + lane_index()) / LINE_LANES;
    Ring ring = {0, 1};
    u32 travelling = 0; // The stages that are being copied, and have not been handed over.
    Cursor cursor = first_cursor(p);
    Work work;
    wait_for_previous_kernel();
    while (take_next(p, &cursor, &work)) {
        const Place tile = tile_place(p, work.tile, cluster_rank());
        const int first = SWAPPED ? tile.col : tile.row;
        const int live = (SWAPPED ? col_end(p, tile) : row_end(p, tile)) - first;
        const char *data = element_address(&p->factors[SWAPPED], tile.batch, 0, 0);
        int indices[HELD_INDICES];
        UNROLL
        for (int i = 0; i < HELD_INDICES; i++) {
            const int held = line + (i * LINE_LANES + lane_index() % LINE_LANES) * PASS_LINES;
            indices[i] = held < live ? source_line(p, tile.batch, first + held) : NO_LINE;
        }
        NO_UNROLL
        for (u32 step = work.first_step; step < work.end_step; step++) {
            const int k = k_start(tile) + (int)loaded_step(p, &work, step) * STEP_K;
            barrier_wait(empty_barrier(ring.stage), ring.phase);
            UNROLL
            for (int layer = 0; layer < LAYERS; layer++)
                gather_layer(p, data, indices, live, gathered_address(ring.stage, layer, line),
                             k + layer * LAYER_K);
            copy_async_commit();
            copy_async_wait(GATHER_LAG);
            if (travelling == GATHER_LAG)
                hand_over(ring.stage, GATHER_LAG, line);
            else
                travelling++;
            ring_advance(&ring);
        }
    }
    copy_async_wait(0);
    NO_UNROLL
    for (; travelling > 0; travelling--)
        hand_over(ring.stage, travelling, line);
}

#endif
