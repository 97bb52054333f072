// The epilogue's operations on intervals. Each is monotonic in each argument between a few known
// points, so its range is the hull of its values at the interval's ends and at those points.
#include "cli/interval.h"

#include "cli/status.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const double NARROW_ABSOLUTE_ERROR = 0x1p-20;
// f16's. An 8-bit output's own last place is so coarse that it would let anything pass.
static const double COARSEST_LAST_PLACE = 0x1p-10;
// The f64 formulas below are not exact either.
static const double REFERENCE_LAST_PLACES = 4;

typedef enum { EXACT, ROUNDED, APPROXIMATED } Error;

struct Operation {
    const char *name;
    int arity;
    Error error;
    double (*evaluate)(const double *x);
    double turning_point; // where a function of one argument has its minimum, if not at 0
};

// Unlike fmin and fmax, these pass NaN on.
static double least(double a, double b) {
    return isnan(a) || a < b ? a : b;
}

static double most(double a, double b) {
    return isnan(a) || a > b ? a : b;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double tanh_gelu(double x) {
    static const double CUBIC = 0.044715;
    return x * sigmoid(2 * sqrt(M_2_PI) * (x + CUBIC * x * x * x));
}

// X(function, name, arity, error, turning point, value)
#define OPERATIONS(X)                                                                    \
    X(negate, "-", 1, EXACT, 0, (-x[0]))                                                 \
    X(add, "+", 2, ROUNDED, 0, (x[0] + x[1]))                                            \
    X(subtract, "-", 2, ROUNDED, 0, (x[0] - x[1]))                                       \
    X(multiply, "*", 2, ROUNDED, 0, (x[0] * x[1]))                                       \
    X(divide, "/", 2, ROUNDED, 0, (x[0] / x[1]))                                         \
    X(below, "<", 2, EXACT, 0, (x[0] < x[1]))                                            \
    X(at_most, "<=", 2, EXACT, 0, (x[0] <= x[1]))                                        \
    X(above, ">", 2, EXACT, 0, (x[0] > x[1]))                                            \
    X(at_least, ">=", 2, EXACT, 0, (x[0] >= x[1]))                                       \
    X(equal, "==", 2, EXACT, 0, (x[0] == x[1]))                                          \
    X(unequal, "!=", 2, EXACT, 0, (x[0] != x[1]))                                        \
    X(where, "where", 3, EXACT, 0, (x[0] != 0 ? x[1] : x[2]))                            \
    X(minimum, "minimum", 2, EXACT, 0, least(x[0], x[1]))                                \
    X(maximum, "maximum", 2, EXACT, 0, most(x[0], x[1]))                                 \
    X(clamp, "clamp", 3, EXACT, 0, least(most(x[0], x[1]), x[2]))                        \
    X(abs, "abs", 1, EXACT, 0, fabs(x[0]))                                               \
    X(relu, "relu", 1, EXACT, 0, most(x[0], 0))                                          \
    X(scale_or_zero, "scale_or_zero", 2, ROUNDED, 0, (x[0] == 0 ? 0 : x[0] * x[1]))      \
    X(exp, "exp", 1, APPROXIMATED, 0, exp(x[0]))                                         \
    X(log, "log", 1, APPROXIMATED, 0, log(x[0]))                                         \
    X(sqrt, "sqrt", 1, APPROXIMATED, 0, sqrt(x[0]))                                      \
    X(rsqrt, "rsqrt", 1, APPROXIMATED, 0, (1 / sqrt(x[0])))                              \
    X(tanh, "tanh", 1, APPROXIMATED, 0, tanh(x[0]))                                      \
    X(erf, "erf", 1, APPROXIMATED, 0, erf(x[0]))                                         \
    X(sigmoid, "sigmoid", 1, APPROXIMATED, 0, sigmoid(x[0]))                             \
    X(silu, "silu", 1, APPROXIMATED, -1.278464543, (x[0] * sigmoid(x[0])))               \
    X(gelu, "gelu", 1, APPROXIMATED, -0.751791525, (x[0] * erfc(-x[0] * M_SQRT1_2) / 2)) \
    X(gelu_tanh, "gelu_tanh", 1, APPROXIMATED, -0.752461422, tanh_gelu(x[0]))

#define DEFINE(function, name, arity, error, turning_point, value) \
    static double evaluate_##function(const double *x) {           \
        return value;                                              \
    }
OPERATIONS(DEFINE)

#define ROW(function, name, arity, error, turning_point, value) \
    {name, arity, error, evaluate_##function, turning_point},
static const Operation TABLE[] = {OPERATIONS(ROW)};

const Operation *interval_find_operation(const char *name, int arity) {
    for (size_t i = 0; i < COUNT(TABLE); i++) {
        if (TABLE[i].arity == arity && strcmp(TABLE[i].name, name) == 0)
            return &TABLE[i];
    }
    return NULL;
}

static bool has_numbers(Interval interval) {
    return interval.low <= interval.high;
}

static void include(Interval *interval, double value) {
    interval->may_be_nan |= isnan(value) != 0;
    if (value < interval->low)
        interval->low = value;
    if (value > interval->high)
        interval->high = value;
}

static Interval only(double value) {
    Interval interval = {.exact = value, .low = INFINITY, .high = -INFINITY};
    include(&interval, value);
    return interval;
}

Interval interval_widen(Interval interval, double radius) {
    if (isfinite(interval.low))
        interval.low -= radius;
    if (isfinite(interval.high))
        interval.high += radius;
    return interval;
}

Interval interval_around(double value, double radius) {
    return interval_widen(only(value), radius);
}

Interval interval_round(Interval interval, tw_dtype dtype) {
    Interval rounded = only(number_round(dtype, interval.exact));
    if (interval.may_be_nan)
        include(&rounded, number_round(dtype, NAN));
    if (has_numbers(interval)) {
        include(&rounded, number_round(dtype, interval.low));
        include(&rounded, number_round(dtype, interval.high));
    }
    return rounded;
}

bool interval_contains(Interval interval, double value) {
    return isnan(value) ? interval.may_be_nan : interval.low <= value && value <= interval.high;
}

// ---- Applying an operation ----

typedef struct {
    double points[8];
    int count;
} Samples;

static void add_sample(Samples *samples, double point) {
    samples->points[samples->count++] = point;
}

// `special` is a turning point, or a point of the other argument, where the two could be equal.
static Samples sample(Interval interval, double special) {
    Samples samples = {.count = 0};
    if (interval.may_be_nan)
        add_sample(&samples, NAN);
    if (has_numbers(interval))
        add_sample(&samples, interval.low);
    if (interval.low >= interval.high)
        return samples;
    add_sample(&samples, interval.high);
    if (interval_contains(interval, 0)) {
        add_sample(&samples, -0.0);
        add_sample(&samples, 0.0);
    }
    if (interval.low < special && special < interval.high)
        add_sample(&samples, special);
    return samples;
}

static Interval hull(const Operation *operation, const Interval *args) {
    Samples samples[MAX_ARITY];
    double x[MAX_ARITY] = {0};
    int combinations = 1;
    for (int i = 0; i < operation->arity; i++) {
        double special = operation->arity == 2 ? args[1 - i].low : operation->turning_point;
        samples[i] = sample(args[i], special);
        combinations *= samples[i].count;
        x[i] = args[i].exact;
    }
    Interval result = only(operation->evaluate(x));
    for (int combination = 0; combination < combinations; combination++) {
        for (int i = 0, rest = combination; i < operation->arity; rest /= samples[i++].count)
            x[i] = samples[i].points[rest % samples[i].count];
        include(&result, operation->evaluate(x));
    }
    return result;
}

Interval interval_apply(const Operation *operation, const Interval *args, Accuracy accuracy) {
    Interval result = hull(operation, args);
    if (operation->error == EXACT)
        return result;
    // Twice the rounding error, since the ends were themselves rounded.
    double relative = number_epsilon(accuracy.arithmetic);
    double absolute = 0;
    if (operation->error == APPROXIMATED) {
        // One unit in the output's last place, or an absolute error if the output is narrow.
        bool narrow = number_size(accuracy.widest_output) <= 2;
        double x = fmax(fabs(args[0].low), fabs(args[0].high));
        double last_place = fmin(number_epsilon(accuracy.widest_output), COARSEST_LAST_PLACE);
        relative = fmax(REFERENCE_LAST_PLACES * relative, last_place);
        absolute = narrow && isfinite(x) ? NARROW_ABSOLUTE_ERROR * fmax(1, x) : FLT_MIN;
    }
    if (isfinite(result.low))
        result.low -= fmax(absolute, relative * fabs(result.low));
    if (isfinite(result.high))
        result.high += fmax(absolute, relative * fabs(result.high));
    double exact = result.exact;
    result = interval_round(result, accuracy.arithmetic);
    result.exact = exact;
    return result;
}
