// What the Hopper kernel does at the ends of a group. TMA clips a box at the end of a tensor, but
// where a group ends, the next one's data follows.
//
//     ragged_lines     says how many lines the producer loads for a group's last tile
//     warpgroup_idles  says whether a warpgroup has none of that tile's rows
//     await_stage      waits until a stage is full, and zeroes any part that is another group's K
#ifndef TW_DEVICE_LOOPS_RAGGED_H
#define TW_DEVICE_LOOPS_RAGGED_H

#include "device/epilogue/slab.h"
#include "device/micro/ring.h"

// ---- Groups of rows. Another group's rows reach only sums that are never stored ----

// The lines to load, of a box of `lines` whose first `live` are in the group. When a model decodes,
// nearly every group is a row or two, and short boxes then save most of the bytes.
DEVICE int ragged_lines(int live, int lines) {
    const int each = short_box_lines(lines);
    return live > lines / 2 ? lines : (greater(live, 0) + each - 1) / each * each;
}

// The same for a whole tile, of which each of `ctas` CTAs loads a share.
DEVICE u32 ragged_share_lines(int live, int extent, int ctas) {
    int lines = 0;
    UNROLL
    for (int share = 0; share < ctas; share++)
        lines += ragged_lines(live - share * (extent / ctas), extent / ctas);
    return (u32)lines;
}

// A group's last tile is half empty on average. A warpgroup whose rows all lie past the end leaves
// the tensor cores to the others, who then finish the tile sooner.
DEVICE int warpgroup_idles(const Params *p, Place tile, int warp) {
    return RAGGED & AXES_MN && !in_range(p, warp_place(tile, warp & -WARPGROUP_WARPS));
}

// The producer waits for every warp to release a stage, an idle one too.
DEVICE void let_stages_pass(Ring *ring, u32 steps) {
    NO_UNROLL
    for (u32 step = 0; step < steps; step++) {
        barrier_wait(full_barrier(ring->stage), ring->phase);
        sync_warp();
        release_stage(ring->stage, lane_index());
        ring_advance(ring);
    }
}

// ---- Groups along K. Another group's elements would reach every sum ----

// The elements of K that are the group's own, counted from the start of a step or a layer.
typedef struct {
    int first;
    int end;
} Window;

DEVICE Window window_from(Window window, int k) {
    const Window moved = {window.first - k, window.end - k};
    return moved;
}

// The window of a work's first step.
DEVICE Window group_window(Place at, const Work *work) {
    const Window window = {at.start, at.end};
    return window_from(window, k_start(at) + (int)work->first_step * STEP_K);
}

// A word's low bits, as many as there are in `bytes` bytes.
DEVICE u32 low_bytes(int bytes) {
    return (u32)((1ULL << 8 * smaller(greater(bytes, 0), WORD_BYTES)) - 1);
}

// Clears one factor's part of a layer. If it is MN-major, each line has one element of K.
// Otherwise each vector has several, and the swizzle says which.
DEVICE void clear_factor(u32 address, u32 bytes, int mn_major, Window window) {
    enum { TEAM_THREADS = TILE_WARPS * WARP_SIZE, LINE_VECTORS = SWIZZLE_BYTES / VECTOR_BYTES };
    const int count = mn_major ? 1 : VECTOR_BYTES / FACTOR_SIZE;
    NO_UNROLL
    for (u32 i = (u32)thread_index() % TEAM_THREADS; i < bytes / VECTOR_BYTES; i += TEAM_THREADS) {
        const u32 line = i / LINE_VECTORS;
        const int k = (int)(mn_major ? line % BOX_SIDE : (i ^ line) % LINE_VECTORS) * count;
        const Window own = window_from(window, k);
        if (own.first <= 0 && own.end >= count)
            continue;
        Vector vector = {{0, 0, 0, 0}};
        if (!mn_major && own.first < count && own.end > 0) {
            vector = shared_load_vector(address + i * VECTOR_BYTES);
            UNROLL
            for (int w = 0; w < 4; w++)
                vector.word[w] &=
                    low_bytes(smaller(own.end, count) * FACTOR_SIZE - w * WORD_BYTES) &
                    ~low_bytes(greater(own.first, 0) * FACTOR_SIZE - w * WORD_BYTES);
        }
        shared_store_vector(address + i * VECTOR_BYTES, vector);
    }
}

// The whole team calls this for each stage, and the window moves on a step. Both factors are
// cleared, since zero times another group's NaN would still be NaN.
DEVICE void await_stage(const Ring *ring, Window *window, int team) {
    const u32 stage = ring->stage;
    barrier_wait(full_barrier(stage), ring->phase);
    if (RAGGED == RAGGED_K && (window->first > 0 || window->end < STEP_K)) {
        UNROLL
        for (int layer = 0; layer < LAYERS; layer++) {
            const u32 a = layer_address(stage, layer);
            const Window own = window_from(*window, layer * LAYER_K);
            clear_factor(a, A_BYTES, A_MN_MAJOR, own);
            clear_factor(a + A_BYTES, ACC_SETS * B_BYTES, B_MN_MAJOR, own);
        }
        fence_async_proxy();
        sync_named(1 + team, TILE_WARPS * WARP_SIZE);
    }
    *window = window_from(*window, STEP_K);
}

#endif
