// What a micro-kernel's header offers if each row of the tile lies within one warp: the largest sum
// and the total of a row, as a softmax needs. A whole warp calls each together.
//
// A thread's sums lie in ROWS rows, each of which it shares with three neighbouring lanes.
#ifndef TW_DEVICE_MICRO_ROWS_H
#define TW_DEVICE_MICRO_ROWS_H

#include "device/micro/sums.h"

enum { ROWS = 2 * BANDS };

// Which of a thread's rows has its acc[i].
DEVICE int row_of(int i) {
    return i / (BLOCKS * BLOCK_SUMS) * 2 + i / 2 % 2;
}

DEVICE accum shuffled_sum(accum x, int from_lane) {
    if (ACC_DTYPE == S32)
        return (accum)(int)shuffle((u32)(int)x, from_lane);
    if (ACC_DTYPE == F32)
        return (accum)f32_from_bits(shuffle(f32_bits((float)x), from_lane));
    const u64 bits = f64_bits((double)x);
    const u64 high = shuffle((u32)(bits >> 32), from_lane);
    return (accum)f64_from_bits(high << 32 | shuffle((u32)bits, from_lane));
}

// NaN is the largest of all. Whole numbers wrap round, as they do in the tensor cores.
DEVICE accum joined_sums(accum x, accum y, int is_max) {
    if (!is_max)
        return ACC_DTYPE == S32 ? (accum)(int)((u32)(int)x + (u32)(int)y) : x + y;
    if (ACC_DTYPE == F32)
        return (accum)f32_max((float)x, (float)y);
    return x > y || (double)x != (double)x ? x : y;
}

DEVICE void reduce_rows(accum *results, const accum *acc, int is_max, int thread) {
    UNROLL
    for (int i = 0; i < ACCUMULATORS; i++) {
        const int is_first = acc_column(i, 0) == 0;
        results[row_of(i)] = is_first ? acc[i] : joined_sums(results[row_of(i)], acc[i], is_max);
    }
    UNROLL
    for (int i = 0; i < 2 * ROWS; i++) {
        const accum other = shuffled_sum(results[i % ROWS], (thread % WARP_SIZE) ^ (1 + i / ROWS));
        results[i % ROWS] = joined_sums(results[i % ROWS], other, is_max);
    }
}

// These two fill results[ROWS]. All four lanes of a row get the same result.
DEVICE void row_max(accum *results, const accum *acc, int thread) {
    reduce_rows(results, acc, 1, thread);
}

DEVICE void row_sum(accum *results, const accum *acc, int thread) {
    reduce_rows(results, acc, 0, thread);
}

#endif
