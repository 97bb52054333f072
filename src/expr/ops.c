// The table of operators, made from the list in ops.h.
#include "expr/expr.h"

#include <math.h>

static const double SQRT_HALF = 0.70710678118654752440;
static const double SQRT_2_OVER_PI = 0.79788456080286535588;
static const double GELU_CUBIC = 0.044715;

// Unlike fmin and fmax, these two pass NaN on. They put -0 below 0.
static double lower(double a, double b) {
    return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;
}

static double higher(double a, double b) {
    return isnan(a) || a > b || (a == b && !signbit(a)) ? a : b;
}

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

// 1 + erf(x) is erfc(-x), which does not cancel where x is very negative.
static double erf_gelu(double x) {
    return 0.5 * x * erfc(-x * SQRT_HALF);
}

// Likewise, (1 + tanh(u)) / 2 is logistic(2u).
static double tanh_gelu(double x) {
    return x * logistic(2 * SQRT_2_OVER_PI * (x + GELU_CUBIC * x * x * x));
}

#define DEFINE(NAME, name, symbol, arity, cost, precise_cost, value, ...) \
    static double evaluate_##name(const double *x) {                      \
        return value;                                                     \
    }
EACH_OP(DEFINE, DEFINE)

#define ROW(NAME, name, symbol, arity, cost, precise_cost, value, ...) \
    [OP_##NAME] = {#name, symbol, arity, cost, precise_cost, evaluate_##name, {__VA_ARGS__}},
const OpInfo OPS[OP_COUNT] = {
    [OP_CONSTANT] = {"constant", NULL, 0, 0, 0, NULL, {NULL}},
    [OP_ACC] = {"acc", NULL, 0, 0, 0, NULL, {NULL}},
    [OP_INPUT] = {"input", NULL, 0, 1, 1, NULL, {NULL}},
    [OP_INDEX] = {"index", NULL, 0, 1, 1, NULL, {NULL}},
    [OP_BLOCK_SUM] = {"block_sum", NULL, 1, 3, 3, NULL, {"block_sum(g, C)"}},
    // Equal terms share the gradient.
    [OP_BLOCK_MAX] = {"block_max",
                      NULL,
                      1,
                      3,
                      3,
                      NULL,
                      {"where(x == r, block_sum(g, C) / block_sum(x == r, C), 0)"}},
    [OP_CAST] = {"cast", NULL, 1, 2, 2, NULL, {"g"}},
    EACH_OP(ROW, ROW)};
