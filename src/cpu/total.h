// A reduction's running total, in f64. device/epilogue/total.h explains its two numbers.
#ifndef TW_CPU_TOTAL_H
#define TW_CPU_TOTAL_H

#include "device/axes.h"

typedef struct {
    double value;
    double second;
} Total;

static inline double reduction_start(Reduction how) {
    return how == REDUCE_SUM ? 0.0 : how == REDUCE_MIN ? __builtin_inf() : -__builtin_inf();
}

// Takes one more term into a total's first number.
static inline double reduction_step(Reduction how, double total, double value) {
    if (how == REDUCE_SUM)
        return total + value;
    const int wins = how == REDUCE_MIN ? value < total : value > total;
    return wins || __builtin_isnan(value) ? value : total;
}

// What a logsumexp takes from each term before exp. An infinity less itself would be NaN.
static inline double shift_for(double greatest) {
    return __builtin_isinf(greatest) ? 0 : greatest;
}

static inline int is_greatest(double x, double greatest) {
    return x == greatest || __builtin_isnan(x);
}

Total total_start(Reduction how);
Total total_combine(Reduction how, Total a, Total b);
double total_result(Reduction how, Total total);

#endif
