// A slab's part in a reduction. A row or a column of the result spans many warps and CTAs. So each
// slab reduces only its own values and leaves partial results, which reduce.h's kernel combines.
//
// This file offers store_reduction, which a whole warp calls. It needs the port's DeviceTensor to
// describe the partial results, in the workspace.
#ifndef TW_DEVICE_EPILOGUE_REDUCE_SLAB_H
#define TW_DEVICE_EPILOGUE_REDUCE_SLAB_H

#include "device/epilogue/math.h"
#include "device/epilogue/slab.h"

// Combines x over the lanes whose indices differ only in the bits worth `low` to `high`.
DEVICE real reduce_lanes(int reduction, real x, int low, int high) {
    UNROLL
    for (int bit = low; bit <= high; bit *= 2)
        x = reduce_pair(reduction, x, shuffle_real(x, lane_index() ^ bit));
    return x;
}

DEVICE void store_partial_result(const DeviceTensor *to, Place at, int row, int col, real x) {
    global_store(element_address(to, at.batch, row, col), encode(x, REAL_DTYPE), sizeof(real));
}

// Reduces each column of a slab. Eight lanes hold the same columns, so combining them takes three
// rounds of shuffles. Doing that for each of a lane's 16 columns would take 48. Instead, in each
// round a lane hands half of its columns to its partner and keeps the other half, which takes 14.
DEVICE void store_column_results(const Params *p, const DeviceTensor *to, int op, Place at,
                                 const real *terms) {
    enum { COLUMNS = SLAB_VALUES / 2 };
    real columns[COLUMNS];
    UNROLL
    for (int j = 0; j < COLUMNS; j++)
        columns[j] = reduce_pair(op, terms[j / 2 * 4 + j % 2], terms[j / 2 * 4 + j % 2 + 2]);
    int first = 0;   // The first of the columns that this lane is left with.
    int repeats = 0; // 1 if another lane is left with the same column, and will store it.
    UNROLL
    for (int round = 0; round < 3; round++) {
        const int half = COLUMNS >> (round + 1);
        const int other = lane_index() ^ 16 >> round;
        const int upper = other < lane_index();
        UNROLL
        for (int j = 0; j < (half > 0 ? half : 1); j++) {
            const real low = columns[j];
            const real high = columns[j + half];
            columns[j] =
                reduce_pair(op, upper ? high : low, shuffle_real(upper ? low : high, other));
        }
        first += upper ? half : 0;
        repeats |= upper && half == 0;
    }
    UNROLL
    for (int j = 0; j < (COLUMNS + 7) / 8; j++) {
        const int col = value_col((first + j) / 2 * 4 + (first + j) % 2);
        if (!repeats && col < col_end(p, at) - at.col)
            store_partial_result(to, at, at.row / SLAB_M, at.col + col, columns[j]);
    }
}

DEVICE void store_reduction(const Params *p, const DeviceTensor *to, PortInfo port, Place at,
                            const real *values) {
    const int op = port.reduction;
    real terms[SLAB_VALUES];
    real rows[2] = {reduction_identity(op), reduction_identity(op)};
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i++) {
        terms[i] = value_in_range(p, at, i) ? values[i] : reduction_identity(op);
        rows[i / 2 % 2] = reduce_pair(op, rows[i / 2 % 2], terms[i]);
    }
    if (port.axes == AXES_NONE) {
        const real all = reduce_lanes(op, reduce_pair(op, rows[0], rows[1]), 1, 16);
        if (lane_index() == 0)
            store_partial_result(to, at, at.row / SLAB_M, at.col / SLAB_N, all);
    }
    if (port.axes == AXES_M) {
        UNROLL
        for (int i = 0; i < 4; i += 2) {
            const real row = reduce_lanes(op, rows[i / 2], 1, 2);
            if (value_col(i) == 0 && value_in_range(p, at, i))
                store_partial_result(to, at, at.row + value_row(i), at.col / SLAB_N, row);
        }
    }
    if (port.axes == AXES_N)
        store_column_results(p, to, op, at, terms);
}

#endif
