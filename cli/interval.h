// Arithmetic on intervals, which carries a bound on the error through any epilogue.
#ifndef TW_CLI_INTERVAL_H
#define TW_CLI_INTERVAL_H

#include "cli/number.h"

enum { MAX_ARITY = 3 };

// The values that a correct implementation may get.
typedef struct {
    double exact; // what f64 gets
    double low;   // above `high` if NaN is the only one
    double high;
    bool may_be_nan;
} Interval;

// How far an implementation may stray.
typedef struct {
    tw_dtype arithmetic;
    tw_dtype widest_output; // of the [m,n] outputs
} Accuracy;

typedef struct Operation Operation;

// By a function's name or an operator's symbol. NULL if there is none.
const Operation *interval_find_operation(const char *name, int arity);

Interval interval_around(double value, double radius);
Interval interval_apply(const Operation *operation, const Interval *args, Accuracy accuracy);
Interval interval_round(Interval interval, tw_dtype dtype);
Interval interval_widen(Interval interval, double radius);
bool interval_contains(Interval interval, double value);

#endif
