// Reduces intervals. Each reduction but argmax grows with every term, so it maps ends to ends.
#include "cli/reduction.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *call;
    const char *operation; // that takes in a term
    double of_nothing;
} REDUCERS[] = {[REDUCER_SUM] = {"sum(", "+", 0},
                [REDUCER_MAX] = {"max(", "maximum", -INFINITY},
                [REDUCER_MIN] = {"min(", "minimum", INFINITY},
                [REDUCER_LOGSUMEXP] = {"logsumexp(", "maximum", -INFINITY},
                [REDUCER_ARGMAX] = {"argmax(", "maximum", -1}};

bool reducer_find(const char *call, Reducer *reducer) {
    for (*reducer = REDUCER_SUM; *reducer <= REDUCER_ARGMAX; (*reducer)++)
        if (strncmp(call, REDUCERS[*reducer].call, strlen(REDUCERS[*reducer].call)) == 0)
            return true;
    return false;
}

// What adding the lesser of two exponentials adds to the greater's logarithm.
static double log_gain(double a, double b) {
    return isfinite(a) && isfinite(b) ? log1p(exp(-fabs(a - b))) : 0;
}

static Interval combine(Reducer reducer, Interval a, Interval b) {
    // The order of a sum is unknown, so its rounding is allowed for at the end.
    const Accuracy unrounded = {TW_F64, TW_F64};
    const Operation *operation = interval_find_operation(REDUCERS[reducer].operation, 2);
    Interval result = interval_apply(operation, (Interval[]){a, b}, unrounded);
    if (reducer == REDUCER_LOGSUMEXP) {
        result.exact += log_gain(a.exact, b.exact);
        result.low += log_gain(a.low, b.low);
        result.high += log_gain(a.high, b.high);
    }
    return result;
}

static void follow_answer(Reduction *reduction, Interval term, int64_t index, double answer) {
    const double greatest = reduction->value.exact;
    if (reduction->count == 0 || term.exact > greatest || (isnan(term.exact) && !isnan(greatest)))
        reduction->best = index;
    if ((double)index == answer) {
        reduction->before = reduction->value;
        reduction->has_before = reduction->count > 0;
        reduction->chosen = term;
        reduction->has_chosen = true;
    }
}

void reduction_add(Reduction *reduction, Reducer reducer, Interval term, int64_t index,
                   double answer) {
    if (reducer == REDUCER_ARGMAX)
        follow_answer(reduction, term, index, answer);
    reduction->value = reduction->count++ == 0 ? term : combine(reducer, reduction->value, term);
    if (isfinite(term.low) && isfinite(term.high))
        reduction->magnitude += fmax(fabs(term.low), fabs(term.high));
}

// It must be able to beat every earlier term, and to equal every later one. NaN beats all numbers.
static bool may_be_first_greatest(const Reduction *reduction) {
    const Interval before = reduction->before;
    const Interval chosen = reduction->chosen;
    const Interval all = reduction->value;
    if (!reduction->has_chosen || (reduction->has_before && before.low > before.high))
        return false;
    return chosen.may_be_nan || (all.low <= all.high && chosen.high >= all.low &&
                                 (!reduction->has_before || chosen.high > before.low));
}

Interval reduction_end(const Reduction *reduction, Reducer reducer, tw_dtype arithmetic,
                       double answer) {
    const double epsilon = number_epsilon(arithmetic);
    const double rounding = (double)reduction->count * epsilon / 2;
    const Interval value = reduction->value;
    if (reduction->count == 0)
        return interval_around(REDUCERS[reducer].of_nothing, 0);
    if (reducer == REDUCER_ARGMAX)
        return interval_around(may_be_first_greatest(reduction) ? answer : (double)reduction->best,
                               0);
    if (reducer == REDUCER_SUM)
        return interval_widen(value, rounding * reduction->magnitude);
    if (reducer != REDUCER_LOGSUMEXP)
        return value;
    // The sum's relative error is its logarithm's absolute one. Each exp adds a few last places,
    // and so does each step of the f64 that is done here.
    const double exp_error = 32 * epsilon;
    const double size = isfinite(value.exact) ? fabs(value.exact) : 0;
    const double own_error = (double)reduction->count * number_epsilon(TW_F64) * size;
    return interval_widen(value, rounding + exp_error + own_error + epsilon * size);
}
