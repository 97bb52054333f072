// The table of operators, with the definition of each. NaN and infinity behave as in PyTorch.
#include "expr/expr.h"

#include <math.h>

static const double SQRT_HALF = 0.70710678118654752440;
static const double SQRT_2_OVER_PI = 0.79788456080286535588;
static const double GELU_CUBIC = 0.044715;

// Unlike fmin and fmax, these two pass NaN on. They put -0 below 0.
static double lesser(double a, double b) {
    return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;
}

static double greater(double a, double b) {
    return isnan(a) || a > b || (a == b && !signbit(a)) ? a : b;
}

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

static double evaluate_neg(const double *x) {
    return -x[0];
}

static double evaluate_add(const double *x) {
    return x[0] + x[1];
}

static double evaluate_sub(const double *x) {
    return x[0] - x[1];
}

static double evaluate_mul(const double *x) {
    return x[0] * x[1];
}

static double evaluate_div(const double *x) {
    return x[0] / x[1];
}

static double evaluate_lt(const double *x) {
    return x[0] < x[1];
}

static double evaluate_le(const double *x) {
    return x[0] <= x[1];
}

static double evaluate_gt(const double *x) {
    return x[0] > x[1];
}

static double evaluate_ge(const double *x) {
    return x[0] >= x[1];
}

static double evaluate_eq(const double *x) {
    return x[0] == x[1];
}

static double evaluate_ne(const double *x) {
    return x[0] != x[1];
}

static double evaluate_where(const double *x) {
    return x[0] != 0 ? x[1] : x[2];
}

static double evaluate_minimum(const double *x) {
    return lesser(x[0], x[1]);
}

static double evaluate_maximum(const double *x) {
    return greater(x[0], x[1]);
}

static double evaluate_clamp(const double *x) {
    return lesser(greater(x[0], x[1]), x[2]);
}

static double evaluate_abs(const double *x) {
    return fabs(x[0]);
}

static double evaluate_exp(const double *x) {
    return exp(x[0]);
}

static double evaluate_log(const double *x) {
    return log(x[0]);
}

static double evaluate_sqrt(const double *x) {
    return sqrt(x[0]);
}

static double evaluate_rsqrt(const double *x) {
    return 1 / sqrt(x[0]);
}

static double evaluate_tanh(const double *x) {
    return tanh(x[0]);
}

static double evaluate_erf(const double *x) {
    return erf(x[0]);
}

static double evaluate_sigmoid(const double *x) {
    return logistic(x[0]);
}

static double evaluate_relu(const double *x) {
    return greater(x[0], 0);
}

static double evaluate_silu(const double *x) {
    return x[0] * logistic(x[0]);
}

// 1 + erf(x) is erfc(-x), which does not cancel where x is very negative.
static double evaluate_gelu(const double *x) {
    return 0.5 * x[0] * erfc(-x[0] * SQRT_HALF);
}

// Likewise, (1 + tanh(u)) / 2 is logistic(2u).
static double evaluate_gelu_tanh(const double *x) {
    return x[0] * logistic(2 * SQRT_2_OVER_PI * (x[0] + GELU_CUBIC * x[0] * x[0] * x[0]));
}

static double evaluate_scale_or_zero(const double *x) {
    return x[0] == 0 ? 0 : x[0] * x[1];
}

const OpInfo OPS[OP_COUNT] = {
    [OP_CONSTANT] = {"constant", NULL, 0, 0, 0, NULL},
    [OP_ACC] = {"acc", NULL, 0, 0, 0, NULL},
    [OP_INPUT] = {"input", NULL, 0, 1, 1, NULL},
    [OP_CAST] = {"cast", NULL, 1, 2, 2, NULL},
    [OP_NEG] = {"neg", "-", 1, 1, 1, evaluate_neg},
    [OP_ADD] = {"add", "+", 2, 1, 1, evaluate_add},
    [OP_SUB] = {"sub", "-", 2, 1, 1, evaluate_sub},
    [OP_MUL] = {"mul", "*", 2, 1, 1, evaluate_mul},
    [OP_DIV] = {"div", "/", 2, 6, 12, evaluate_div},
    [OP_LT] = {"lt", "<", 2, 1, 1, evaluate_lt},
    [OP_LE] = {"le", "<=", 2, 1, 1, evaluate_le},
    [OP_GT] = {"gt", ">", 2, 1, 1, evaluate_gt},
    [OP_GE] = {"ge", ">=", 2, 1, 1, evaluate_ge},
    [OP_EQ] = {"eq", "==", 2, 1, 1, evaluate_eq},
    [OP_NE] = {"ne", "!=", 2, 1, 1, evaluate_ne},
    [OP_WHERE] = {"where", NULL, 3, 1, 1, evaluate_where},
    [OP_MINIMUM] = {"minimum", NULL, 2, 1, 1, evaluate_minimum},
    [OP_MAXIMUM] = {"maximum", NULL, 2, 1, 1, evaluate_maximum},
    [OP_CLAMP] = {"clamp", NULL, 3, 2, 2, evaluate_clamp},
    [OP_ABS] = {"abs", NULL, 1, 1, 1, evaluate_abs},
    [OP_RELU] = {"relu", NULL, 1, 1, 1, evaluate_relu},
    [OP_SCALE_OR_ZERO] = {"scale_or_zero", NULL, 2, 2, 2, evaluate_scale_or_zero},
    [OP_EXP] = {"exp", NULL, 1, 2, 40, evaluate_exp},
    [OP_LOG] = {"log", NULL, 1, 2, 50, evaluate_log},
    [OP_SQRT] = {"sqrt", NULL, 1, 2, 25, evaluate_sqrt},
    [OP_RSQRT] = {"rsqrt", NULL, 1, 2, 25, evaluate_rsqrt},
    [OP_TANH] = {"tanh", NULL, 1, 5, 60, evaluate_tanh},
    [OP_ERF] = {"erf", NULL, 1, 10, 70, evaluate_erf},
    [OP_SIGMOID] = {"sigmoid", NULL, 1, 4, 60, evaluate_sigmoid},
    [OP_SILU] = {"silu", NULL, 1, 5, 60, evaluate_silu},
    [OP_GELU] = {"gelu", NULL, 1, 10, 80, evaluate_gelu},
    [OP_GELU_TANH] = {"gelu_tanh", NULL, 1, 8, 70, evaluate_gelu_tanh},
};
