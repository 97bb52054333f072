// What every micro-kernel's header offers for a thread's sums: where they lie in the tile, and how
// they go to shared or global memory. No function here waits for another thread.
//
// THREADS threads, which are whole warps, hold a tile's sums. Each passes its index among them as
// `thread`, and its own ACCUMULATORS sums as `acc`.
#ifndef TW_DEVICE_MICRO_SUMS_H
#define TW_DEVICE_MICRO_SUMS_H

#include "device/factor.h"
#include "device/micro/seat.h"
#include "device/ptx/base.h"
#include "device/ptx/number.h"

enum { THREADS = TILE_THREADS, ACCUMULATORS = LANE_SUMS, SHARED_BYTES = A_BYTES + B_BYTES };

// The tensor cores dictate which thread holds which sum. These two give the row and the column of
// the tile to which a thread's acc[i] belongs.
DEVICE int acc_row(int i, int thread) {
    const Seat seat = thread_seat((u32)thread);
    const int band = i / (BLOCKS * BLOCK_SUMS);
    return (int)(seat.row + seat.lane / 4) + band * INTERLEAVED_WARPS * BLOCK_M + i / 2 % 2 * 8;
}

DEVICE int acc_column(int i, int thread) {
    const Seat seat = thread_seat((u32)thread);
    return (int)(seat.col + seat.lane % 4 * 2) + i / BLOCK_SUMS % BLOCKS * BLOCK_N + i % 2;
}

// Rounds two sums to A's dtype, which has 8 or 16 bits, and puts them side by side.
DEVICE u32 element_pair(accum low, accum high) {
    if (A_DTYPE == F16)
        return pack_f16((float)low, (float)high);
    if (A_DTYPE == BF16)
        return pack_bf16((float)low, (float)high);
    if (A_DTYPE == E4M3)
        return pack_e4m3((float)low, (float)high);
    if (A_DTYPE == E5M2)
        return pack_e5m2((float)low, (float)high);
    return ((u32)greater(smaller((int)low, 127), -128) & 0xFF) |
           ((u32)greater(smaller((int)high, 127), -128) & 0xFF) << 8;
}

// Rounds to A's dtype, so that one product's result can be the next one's factor. fp8 and s8
// saturate: a value beyond their range becomes the nearest one in it.
DEVICE element to_element(accum x) {
    return FACTOR_SIZE <= 2 ? (element)element_pair(x, 0) : (element)x;
}

// Sets C = alpha acc + beta C, in the first `rows` and `columns` of C, whose strides are in
// elements. As in BLAS, what is scaled by 0 is not read.
DEVICE void update(accum *c, s64 row_stride, s64 column_stride, int rows, int columns, accum alpha,
                   const accum *acc, accum beta, int thread) {
    const int row = acc_row(0, thread);
    const int column = acc_column(0, thread);
    accum *first = c + (row * row_stride + column * column_stride);
    UNROLL
    for (int i = 0; i < ACCUMULATORS; i++) {
        if (acc_row(i, 0) < rows - row && acc_column(i, 0) < columns - column) {
            accum *to = first + (acc_row(i, 0) * row_stride + acc_column(i, 0) * column_stride);
            const accum product = alpha == 0 ? 0 : alpha * acc[i];
            *to = beta == 0 ? product : product + beta * *to;
        }
    }
}

// Sets C = acc, in the first `rows` and `columns` of C.
DEVICE void store(accum *c, s64 row_stride, s64 column_stride, int rows, int columns,
                  const accum *acc, int thread) {
    update(c, row_stride, column_stride, rows, columns, 1, acc, 0, thread);
}

// Its alignment lets the compiler store both with one instruction.
typedef struct __attribute__((aligned(2 * FACTOR_SIZE))) {
    element both[2];
} Neighbours;

// Does the same for a C of A's dtype.
DEVICE void store_elements(element *c, s64 row_stride, s64 column_stride, int rows, int columns,
                           const accum *acc, int thread) {
    const int row = acc_row(0, thread);
    const int column = acc_column(0, thread);
    element *first = c + (row * row_stride + column * column_stride);
    UNROLL
    for (int i = 0; i < ACCUMULATORS; i += 2) {
        element *to = first + (acc_row(i, 0) * row_stride + acc_column(i, 0) * column_stride);
        const Neighbours pair = {{to_element(acc[i]), to_element(acc[i + 1])}};
        if (acc_row(i, 0) >= rows - row || acc_column(i, 0) >= columns - column)
            continue;
        if (A_ALIGN >= 2 * FACTOR_SIZE && column_stride == 1) {
            *(Neighbours *)to = pair;
            continue;
        }
        to[0] = pair.both[0];
        if (acc_column(i + 1, 0) < columns - column)
            to[column_stride] = pair.both[1];
    }
}

#endif
