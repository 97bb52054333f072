// Packed weights in the portable kernel. They are unpacked on their way to a stage, so that the
// rest of the kernel sees an ordinary K-major B.
//
//     unpack_tile   is called by every thread of the CTA in place of start_copy
//     drop_columns  is called by each warp that holds sums, after the main loop
//
// A step is a whole number of spans, and lies within one brick.
#ifndef TW_DEVICE_LOOPS_BRICK_TILE_H
#define TW_DEVICE_LOOPS_BRICK_TILE_H

#include "device/epilogue/slab.h"
#include "device/micro/tile.h"
#include "device/packed/unpack.h"

enum {
    SPAN_K = 64, // Four threads share this much of a column, as four lanes do in a brick.
    SPAN_PAIRS = SPAN_K / 8,
    SPAN_RUNS = SPAN_K >> LEAST_RUN_SHIFT,
    TILE_SHARES = TILE_N * TILE_K / SPAN_K * 4,
    SHARES_IN_FLIGHT = 4 // A thread starts the loads of this many before it waits for any.
};

// One thread's share of a span.
typedef struct {
    u64 codes[2];
    u32 scales[SPAN_RUNS];
    u32 zeros[SPAN_RUNS];
    int exponent;
} Share;

DEVICE const char *course_address(const Params *p, int set, Place at, int column) {
    return factor_address(p, 1 + set, at.batch, column, BRICK_N_SHIFT, 0);
}

// The span starts at `k`. Columns past the last repeat it.
DEVICE void load_share(Share *share, const Params *p, int set, Place at, int line, int lane,
                       int k) {
    const Coding c = coding();
    const int column = smaller(at.col + line, p->n - 1);
    const int own = column % BRICK_N;
    const char *course = course_address(p, set, at, column);
    const char *brick = course + brick_offset(c, k / BRICK_K);
    const char *codes = brick + word_offset(own, lane, k % BRICK_K / 8 / word_pairs(c));
    share->exponent = load_exponent(course, column);
    UNROLL
    for (int i = 0; i < code_bits(c) / 4; i++)
        share->codes[i] = global_load(codes + 8 * i, 8);
    UNROLL
    for (int run = 0; run << c.k_shift < SPAN_K; run++) {
        const int own_k = k % BRICK_K + (run << c.k_shift);
        const int sizes[2] = {stored_size(c.scale_dtype), stored_size(c.zero_dtype)};
        const char *scale = brick + scales_offset(c) + scale_index(c, own, own_k) * sizes[0];
        const char *zero = brick + zeros_offset(c) + zero_index(c, own, own_k) * sizes[1];
        share->scales[run] = (u32)global_load(scale, sizes[0]);
        share->zeros[run] = c.zero_dtype ? (u32)global_load(zero, sizes[1]) : 0;
    }
}

// The span starts at `k` in the tile.
DEVICE void store_share(const Share *share, Tile to, u32 line, u32 lane, u32 k) {
    const Coding c = coding();
    UNROLL
    for (int pair = 0; pair < SPAN_PAIRS; pair++) {
        const int run = 8 * pair >> c.k_shift;
        const int word = pair / word_pairs(c);
        const Block block = open_block(
            lifted_scale(share->scales[run], column_lift(share->exponent)), share->zeros[run]);
        const u32 weights = unpack_pair((u32)(share->codes[word / 2] >> word % 2 * 32),
                                        pair % word_pairs(c), &block);
        shared_store(to.address + element_offset(to, line, k + 8 * (u32)pair + 2 * lane), weights,
                     WORD_BYTES);
    }
}

// `at` is the tile's place, and the step starts at `k`.
DEVICE void unpack_tile(const Params *p, Tile to, int set, Place at, int k, u32 thread) {
    NO_UNROLL
    for (u32 first = thread; first < TILE_SHARES; first += SHARES_IN_FLIGHT * TILE_THREADS) {
        Share shares[SHARES_IN_FLIGHT];
        UNROLL
        for (u32 j = 0; j < 2 * SHARES_IN_FLIGHT; j++) {
            const u32 i = first + j % SHARES_IN_FLIGHT * TILE_THREADS;
            const u32 span_k = i / 4 / TILE_N * SPAN_K;
            if (j < SHARES_IN_FLIGHT && i < TILE_SHARES)
                load_share(&shares[j], p, set, at, (int)(i / 4 % TILE_N), (int)(i % 4),
                           k + (int)span_k);
            else if (i < TILE_SHARES)
                store_share(&shares[j % SHARES_IN_FLIGHT], to, i / 4 % TILE_N, i % 4, span_k);
        }
    }
}

// `at` is the warp's place.
DEVICE void drop_columns(const Params *p, Place at, accum *sums) {
    UNROLL
    for (int j = 0; j < ACC_SETS * BLOCKS * 2; j++) {
        const int first = j / 2 * BLOCK_SUMS + j % 2;
        const int column = smaller(at.col + value_col(first % (BLOCKS * BLOCK_SUMS)), p->n - 1);
        const Power drop =
            column_drop(load_exponent(course_address(p, j / 2 / BLOCKS, at, column), column));
        UNROLL
        for (int i = 0; i < 2 * BANDS; i++) {
            accum *sum = sums + first + i / 2 * ACC_SETS * BLOCKS * BLOCK_SUMS + i % 2 * 2;
            *sum = (accum)times_power((float)*sum, drop);
        }
    }
}

#endif
