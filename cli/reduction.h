// Reduces intervals, to bound what a right reduction may give in any order.
#ifndef TW_CLI_REDUCTION_H
#define TW_CLI_REDUCTION_H

#include "cli/interval.h"

typedef enum { REDUCER_SUM, REDUCER_MAX, REDUCER_MIN, REDUCER_LOGSUMEXP, REDUCER_ARGMAX } Reducer;

// A reduction under way. It starts as zeros.
typedef struct {
    Interval value; // for an argmax, the maximum
    double magnitude;
    int64_t count;
    // Where terms are close, an argmax has several right answers. So this follows one answer.
    int64_t best;    // the index that f64 gives
    Interval before; // the maximum of the terms before the answer
    Interval chosen; // the answer's own term
    bool has_before;
    bool has_chosen;
} Reduction;

// Reads the name that `call` starts with, as in "sum(%3)".
bool reducer_find(const char *call, Reducer *reducer);

// The terms come in the order of their indices. `answer` is what an argmax's output holds.
void reduction_add(Reduction *reduction, Reducer reducer, Interval term, int64_t index,
                   double answer);
Interval reduction_end(const Reduction *reduction, Reducer reducer, tw_dtype arithmetic,
                       double answer);

#endif
