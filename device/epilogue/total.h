// What a reduction keeps of the terms that it has seen, and how two such totals become one.
//
// This file offers total_start, total_of, total_combine and total_result. Any one lane may call
// them. A sum, a maximum or a minimum is one number. The two other reductions need the greatest
// term so far, and a second number beside it:
//
//     logsumexp   The sum of exp(term - greatest). Without that shift, exp would overflow.
//     argmax      The index of the first term that is the greatest.
#ifndef TW_DEVICE_EPILOGUE_TOTAL_H
#define TW_DEVICE_EPILOGUE_TOTAL_H

#include "device/epilogue/math.h"

typedef struct {
    real value;
    real second; // The compiler drops it where a reduction has no use for it.
} Total;

DEVICE real infinity(void) {
    return f32_from_bits(0x7F800000);
}

DEVICE int has_second(int reduction) {
    return reduction >= REDUCE_FIRST_PAIR;
}

// The total of no terms. Its value can also stand in for a term that does not exist.
DEVICE Total total_start(int reduction) {
    const Total total = {reduction == REDUCE_SUM   ? 0
                         : reduction == REDUCE_MIN ? infinity()
                                                   : -infinity(),
                         reduction == REDUCE_ARGMAX ? infinity() : 0};
    return total;
}

DEVICE Total total_of(int reduction, real term, int index) {
    const Total total = {term, reduction == REDUCE_ARGMAX ? (real)index : 1};
    return total;
}

DEVICE real combine_values(int reduction, real a, real b) {
    return reduction == REDUCE_SUM   ? a + b
           : reduction == REDUCE_MIN ? op_minimum(a, b)
                                     : op_maximum(a, b);
}

// A copy of this for each of a slab's values would slow the compiler.
NOT_INLINED double exp_f64(double x) {
    return exp(x);
}

// Returns exp(x - greatest). An infinity less itself is NaN, so an infinite term shifts nothing.
// The result is then that infinity, whatever the sum.
DEVICE real weight_of(real x, real greatest) {
    const real shifted = x - (op_abs(greatest) == infinity() ? 0 : greatest);
    if (REAL_DTYPE == F64)
        return (real)exp_f64(shifted);
    return approx_exp2((float)shifted * 1.44269504F); // That factor is log2(e).
}

// The greatest is NaN if any term is, and then every NaN counts as the greatest.
DEVICE int is_greatest(real x, real greatest) {
    return x == greatest || x != x;
}

DEVICE Total total_combine(int reduction, Total a, Total b) {
    Total total = {combine_values(reduction, a.value, b.value), 0};
    if (reduction == REDUCE_LOGSUMEXP)
        total.second =
            a.second * weight_of(a.value, total.value) + b.second * weight_of(b.value, total.value);
    if (reduction == REDUCE_ARGMAX)
        total.second = op_minimum(is_greatest(a.value, total.value) ? a.second : infinity(),
                                  is_greatest(b.value, total.value) ? b.second : infinity());
    return total;
}

DEVICE real total_result(int reduction, Total total) {
    if (reduction == REDUCE_LOGSUMEXP)
        return (real)(total.value + log((double)total.second));
    if (reduction == REDUCE_ARGMAX)
        return total.second == infinity() ? -1 : total.second;
    return total.value;
}

#endif
