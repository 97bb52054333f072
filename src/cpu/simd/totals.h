// Running totals: an epilogue's reductions, in f64, and the integer sums of s8 products.
#ifndef TW_CPU_SIMD_TOTALS_H
#define TW_CPU_SIMD_TOTALS_H

#include "cpu/simd/operators.h"

INLINE Doubles combine(Reduction how, Doubles totals, Doubles x) {
    if (how == REDUCE_SUM)
        return totals + x;
    return CHOOSE((how == REDUCE_MIN ? x < totals : x > totals) | IS_NAN(x), x, totals);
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
            store(totals + j, (Reals)lanes);
        }
        for (int64_t j = whole; j < cols; j++)
            totals[j] = reduction_step(how, totals[j], row[j]);
    }
}

// The terms from `first` on. Those past the last are -inf, which changes no total.
INLINE Doubles load_terms(const Real *terms, int64_t step, int64_t first, int64_t count) {
    if (step == 1 && first + DOUBLE_LANES <= count)
        return load_doubles(terms + first);
    Doubles lanes = splat_double(-__builtin_inf());
    for (int lane = 0; lane < DOUBLE_LANES && first + lane < count; lane++)
        lanes[lane] = terms[(first + lane) * step];
    return lanes;
}

FUNCTION Total reduce_line(Reduction how, const void *line, int64_t step, int64_t count) {
    const Real *terms = line;
    Total total = {reduction_start(how), 0};
    Doubles lanes = splat_double(total.value);
    for (int64_t j = 0; j < count; j += DOUBLE_LANES)
        lanes = combine(REDUCE_MAX, lanes, load_terms(terms, step, j, count));
    for (int lane = 0; lane < DOUBLE_LANES; lane++)
        total.value = reduction_step(REDUCE_MAX, total.value, lanes[lane]);
    if (how == REDUCE_ARGMAX) {
        int64_t first = 0;
        while (!is_greatest(terms[first * step], total.value))
            first++;
        return (Total){total.value, (double)first};
    }
    const Doubles shift = splat_double(shift_for(total.value));
    lanes = splat_double(0);
    for (int64_t j = 0; j < count; j += DOUBLE_LANES)
        lanes += op_exp(load_terms(terms, step, j, count) - shift);
    for (int lane = 0; lane < DOUBLE_LANES; lane++)
        total.second += lanes[lane];
    return total;
}

// Sums wrap, as a GPU's do.
FUNCTION void add_integers(int32_t *sums, const void *whole, int64_t count, bool add) {
    for (int64_t j = 0; j < count; j += WORD_LANES) {
        Words x = (Words) __builtin_convertvector((Floats)load((const float *)whole + j), Ints);
        store(sums + j, (Reals)(add ? x + (Words)load(sums + j) : x));
    }
}

#endif
