// Starts, combines and ends the totals of reductions.
#include "cpu/total.h"

#include <math.h>

Total total_start(Reduction how) {
    return (Total){reduction_start(how), how == REDUCE_ARGMAX ? INFINITY : 0};
}

Total total_combine(Reduction how, Total a, Total b) {
    Total total = {reduction_step(how, a.value, b.value), 0};
    const double shift = shift_for(total.value);
    if (how == REDUCE_LOGSUMEXP)
        total.second = a.second * exp(a.value - shift) + b.second * exp(b.value - shift);
    if (how == REDUCE_ARGMAX)
        total.second = fmin(is_greatest(a.value, total.value) ? a.second : INFINITY,
                            is_greatest(b.value, total.value) ? b.second : INFINITY);
    return total;
}

double total_result(Reduction how, Total total) {
    if (how == REDUCE_LOGSUMEXP)
        return total.value + log(total.second);
    if (how == REDUCE_ARGMAX)
        return isinf(total.second) ? -1 : total.second;
    return total.value;
}
