// The one list of the epilogue's operators. NaN and infinity behave as in PyTorch.
#ifndef TW_EXPR_OPS_H
#define TW_EXPR_OPS_H

// A row has the name in capitals, then OpInfo's fields, and ends with the definition in f64, whose
// helpers are in ops.c. Those from WHERE on are called by name, and those from EXP on may be
// approximated. The CPU computes an X row in the epilogue's own dtype, and an F row, which has one
// argument, by calling op_NAME on doubles.
//
// Comparisons give 1 or 0, and `where` takes anything but 0 (NaN too) as true.
#define EACH_OP(X, F)                                                             \
    X(NEG, neg, "-", 1, 1, 1, -x[0])                                              \
    X(ADD, add, "+", 2, 1, 1, (x[0] + x[1]))                                      \
    X(SUB, sub, "-", 2, 1, 1, (x[0] - x[1]))                                      \
    X(MUL, mul, "*", 2, 1, 1, (x[0] * x[1]))                                      \
    X(DIV, div, "/", 2, 6, 12, (x[0] / x[1]))                                     \
    X(LT, lt, "<", 2, 1, 1, (x[0] < x[1]))                                        \
    X(LE, le, "<=", 2, 1, 1, (x[0] <= x[1]))                                      \
    X(GT, gt, ">", 2, 1, 1, (x[0] > x[1]))                                        \
    X(GE, ge, ">=", 2, 1, 1, (x[0] >= x[1]))                                      \
    X(EQ, eq, "==", 2, 1, 1, (x[0] == x[1]))                                      \
    X(NE, ne, "!=", 2, 1, 1, (x[0] != x[1]))                                      \
    X(WHERE, where, NULL, 3, 1, 1, (x[0] != 0 ? x[1] : x[2]))                     \
    X(MINIMUM, minimum, NULL, 2, 1, 1, lower(x[0], x[1]))                         \
    X(MAXIMUM, maximum, NULL, 2, 1, 1, higher(x[0], x[1]))                        \
    X(CLAMP, clamp, NULL, 3, 2, 2, lower(higher(x[0], x[1]), x[2]))               \
    X(ABS, abs, NULL, 1, 1, 1, fabs(x[0]))                                        \
    X(RELU, relu, NULL, 1, 1, 1, higher(x[0], 0))                                 \
    X(SCALE_OR_ZERO, scale_or_zero, NULL, 2, 2, 2, (x[0] == 0 ? 0 : x[0] * x[1])) \
    F(EXP, exp, NULL, 1, 2, 40, exp(x[0]))                                        \
    F(LOG, log, NULL, 1, 2, 50, log(x[0]))                                        \
    X(SQRT, sqrt, NULL, 1, 2, 25, sqrt(x[0]))                                     \
    F(RSQRT, rsqrt, NULL, 1, 2, 25, (1 / sqrt(x[0])))                             \
    F(TANH, tanh, NULL, 1, 5, 60, tanh(x[0]))                                     \
    F(ERF, erf, NULL, 1, 10, 70, erf(x[0]))                                       \
    F(SIGMOID, sigmoid, NULL, 1, 4, 60, logistic(x[0]))                           \
    F(SILU, silu, NULL, 1, 5, 60, (x[0] * logistic(x[0])))                        \
    F(GELU, gelu, NULL, 1, 10, 80, erf_gelu(x[0]))                                \
    F(GELU_TANH, gelu_tanh, NULL, 1, 8, 70, tanh_gelu(x[0]))

#endif
