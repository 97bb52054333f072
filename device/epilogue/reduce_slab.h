// A slab's part in a reduction. A row or a column of the result spans many warps and CTAs. So each
// slab reduces only its own values and leaves partial results, which reduce.h's kernel combines.
//
// This file offers reduce_slab, which a whole warp calls. It needs each port's DeviceTensor to
// describe the partial results, in the workspace.
#ifndef TW_DEVICE_EPILOGUE_REDUCE_SLAB_H
#define TW_DEVICE_EPILOGUE_REDUCE_SLAB_H

#include "device/epilogue/slab.h"
#include "device/epilogue/total.h"

// Choosing between whole structs would put them in memory.
DEVICE Total choose_total(int condition, Total yes, Total no) {
    const Total total = {condition ? yes.value : no.value, condition ? yes.second : no.second};
    return total;
}

DEVICE Total shuffle_total(int op, Total total, int lane) {
    total.value = shuffle_real(total.value, lane);
    if (has_second(op))
        total.second = shuffle_real(total.second, lane);
    return total;
}

// Combines x over the lanes whose indices differ only in the bits worth `low` to `high`.
DEVICE Total reduce_lanes(int op, Total x, int low, int high) {
    UNROLL
    for (int bit = low; bit <= high; bit *= 2)
        x = total_combine(op, x, shuffle_total(op, x, lane_index() ^ bit));
    return x;
}

DEVICE void store_partial_result(const DeviceTensor *to, int op, Place at, int row, int col,
                                 Total x) {
    char *address = element_address(to, at.batch, row, col);
    global_store(address, encode(x.value, REAL_DTYPE), sizeof(real));
    if (has_second(op))
        global_store(address + sizeof(real), encode(x.second, REAL_DTYPE), sizeof(real));
}

// Reduces a lane's own terms in the upper of its two rows, or the lower. Combining them one by one
// would rescale a logsumexp's sum for each. So we find the greatest first, and then pass over the
// terms again.
DEVICE Total reduce_own_row(int op, Place at, const real *terms, int lower) {
    Total total = total_start(op);
    UNROLL
    for (int j = 0; j < SLAB_VALUES / 2; j++)
        total.value = combine_values(op, total.value, terms[j / 2 * 4 + j % 2 + 2 * lower]);
    UNROLL
    for (int j = SLAB_VALUES / 2 - 1; j >= 0; j--) {
        const int i = j / 2 * 4 + j % 2 + 2 * lower;
        if (op == REDUCE_LOGSUMEXP)
            total.second += weight_of(terms[i], total.value);
        if (op == REDUCE_ARGMAX && is_greatest(terms[i], total.value))
            total.second = (real)(value_col(i) - value_col(0));
    }
    if (op == REDUCE_ARGMAX)
        total.second += (real)(at.col + value_col(0));
    return total;
}

// Reduces each column of a slab. Eight lanes hold the same columns, so combining them takes three
// rounds of shuffles. Doing that for each of a lane's 16 columns would take 48. Instead, in each
// round a lane hands half of its columns to its partner and keeps the other half, which takes 14.
DEVICE void store_column_results(const Params *p, const DeviceTensor *to, int op, Place at,
                                 const real *terms) {
    enum { COLUMNS = SLAB_VALUES / 2 };
    Total columns[COLUMNS];
    UNROLL
    for (int j = 0; j < COLUMNS; j++) {
        const int i = j / 2 * 4 + j % 2;
        columns[j] = total_combine(op, total_of(op, terms[i], at.row + value_row(i)),
                                   total_of(op, terms[i + 2], at.row + value_row(i + 2)));
    }
    int first = 0;   // The first of the columns that this lane is left with.
    int repeats = 0; // 1 if another lane is left with the same column, and will store it.
    UNROLL
    for (int round = 0; round < 3; round++) {
        const int half = COLUMNS >> (round + 1);
        const int other = lane_index() ^ 16 >> round;
        const int upper = other < lane_index();
        // With a bound that depended on the round, the compiler would put `columns` in memory.
        UNROLL
        for (int j = 0; j < COLUMNS / 2; j++) {
            if (j > 0 && j >= half)
                continue;
            const Total low = columns[j];
            const Total high = columns[j + half];
            columns[j] = total_combine(op, choose_total(upper, high, low),
                                       shuffle_total(op, choose_total(upper, low, high), other));
        }
        first += upper ? half : 0;
        repeats |= upper && half == 0;
    }
    UNROLL
    for (int j = 0; j < (COLUMNS + 7) / 8; j++) {
        const int col = value_col((first + j) / 2 * 4 + (first + j) % 2);
        if (!repeats && col < col_end(p, at) - at.col)
            store_partial_result(to, op, at, at.row / SLAB_M, at.col + col, columns[j]);
    }
}

// With JOINS_SLABS, a lane keeps its two rows' totals in `kept` from one slab of a band to the
// next. Only the last slab then costs shuffles and a store.
DEVICE void store_row_results(const Params *p, const DeviceTensor *to, int op, Staged slab,
                              const real *terms, Total *kept) {
    const Place at = slab.at;
    UNROLL
    for (int row = 0; row < 2; row++) {
        const Total own = reduce_own_row(op, at, terms, row);
        if (JOINS_SLABS && !slab.is_first)
            kept[row] = total_combine(op, kept[row], own);
        else
            kept[row] = own;
        if (JOINS_SLABS && !slab.is_last)
            continue;
        const Total total = reduce_lanes(op, kept[row], 1, 2);
        if (value_col(0) == 0 && value_in_range(p, at, 2 * row))
            store_partial_result(to, op, at, at.row + value_row(2 * row),
                                 at.col / (JOINS_SLABS ? WARP_N : SLAB_N), total);
    }
}

DEVICE void store_whole_result(const DeviceTensor *to, int op, Place at, const real *terms) {
    const Total own =
        total_combine(op, reduce_own_row(op, at, terms, 0), reduce_own_row(op, at, terms, 1));
    const Total all = reduce_lanes(op, own, 1, 16);
    if (lane_index() == 0)
        store_partial_result(to, op, at, at.row / SLAB_M, at.col / SLAB_N, all);
}

// Replaces the values past an edge with ones that change no total. Each has a greater index than
// any real one, so it never wins an argmax.
DEVICE void blank_past_edges(const Params *p, int op, Place at, real *values) {
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i++)
        values[i] = value_in_range(p, at, i) ? values[i] : total_start(op).value;
}

DEVICE void reduce_slab(const Params *p, Staged slab, real values[][SLAB_VALUES],
                        MAYBE_UNUSED Total kept[][2]) {
    EACH_OUTPUT(if (port.reduction != REDUCE_NONE)
                    blank_past_edges(p, port.reduction, slab.at, values[i]));
    EACH_WHOLE_REDUCTION(
        store_whole_result(&p->ports[i].tensor, port.reduction, slab.at, values[i]));
    EACH_ROW_REDUCTION(
        store_row_results(p, &p->ports[i].tensor, port.reduction, slab, values[i], kept[i]));
    EACH_COLUMN_REDUCTION(
        store_column_results(p, &p->ports[i].tensor, port.reduction, slab.at, values[i]));
}

#endif
