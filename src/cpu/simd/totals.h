// Running totals: an epilogue's reductions, in f64, and the integer sums of s8 products.
#ifndef TW_CPU_SIMD_TOTALS_H
#define TW_CPU_SIMD_TOTALS_H

#include "cpu/simd/operators.h"

INLINE Doubles combine(Reduction how, Doubles totals, Doubles x) {
    return how == REDUCE_SUM ? totals + x : CHOOSE((x > totals) | IS_NAN(x), x, totals);
}

FUNCTION void reduce_rows(Reduction how, double *totals, const Value *from, int64_t rows,
                          int64_t cols) {
    int64_t whole = cols / DOUBLE_LANES * DOUBLE_LANES;
    for (int64_t i = 0; i < rows; i++) {
        const Real *row = value_at(*from, i, 0);
        Doubles lanes = splat_double(reduction_start(how));
        for (int64_t j = 0; j < whole; j += DOUBLE_LANES)
            lanes = combine(how, lanes, load_doubles(row + j));
        double total = totals[i];
        for (int lane = 0; lane < DOUBLE_LANES; lane++)
            total = reduction_step(how, total, lanes[lane]);
        for (int64_t j = whole; j < cols; j++)
            total = reduction_step(how, total, row[j]);
        totals[i] = total;
    }
}

FUNCTION void reduce_cols(Reduction how, double *totals, const Value *from, int64_t rows,
                          int64_t cols) {
    int64_t whole = cols / DOUBLE_LANES * DOUBLE_LANES;
    for (int64_t i = 0; i < rows; i++) {
        const Real *row = value_at(*from, i, 0);
        for (int64_t j = 0; j < whole; j += DOUBLE_LANES) {
            Doubles lanes = combine(how, (Doubles)load(totals + j), load_doubles(row + j));
            store(totals + j, (Vector)lanes);
        }
        for (int64_t j = whole; j < cols; j++)
            totals[j] = reduction_step(how, totals[j], row[j]);
    }
}

// Sums wrap, as a GPU's do.
FUNCTION void add_integers(int32_t *sums, const void *whole, int64_t count, bool add) {
    for (int64_t j = 0; j < count; j += WORD_LANES) {
        Words x = (Words) __builtin_convertvector((Floats)load((const float *)whole + j), Ints);
        store(sums + j, (Vector)(add ? x + (Words)load(sums + j) : x));
    }
}

#endif
