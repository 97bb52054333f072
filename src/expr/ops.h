// The one list of the epilogue's operators. NaN and infinity behave as in PyTorch.
#ifndef TW_EXPR_OPS_H
#define TW_EXPR_OPS_H

#define GELU_DERIVATIVE \
    "g * (0.5 + 0.5 * erf(x * 0.7071067811865476) + x * 0.3989422804014327 * exp(-0.5 * x * x))"
// It is x * sigmoid(u), with u = 2 * sqrt(2 / pi) * (x + 0.044715 * x^3).
#define GELU_TANH_DERIVATIVE                                                       \
    "g * (sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x)) + "      \
    "(x - r) * sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x)) * " \
    "(1.5957691216057308 + 0.21406444881780076 * x * x))"

// A row has the name in capitals, then OpInfo's fields. The definition's helpers are in ops.c.
// Those from WHERE on are called by name, and those from EXP on may be approximated. The CPU
// computes an X row in the epilogue's own dtype, and an F row, which has one argument, by calling
// op_NAME on doubles.
//
// Comparisons give 1 or 0, and `where` takes anything but 0 (NaN too) as true.
#define EACH_OP(X, F)                                                                         \
    X(NEG, neg, "-", 1, 1, 1, -x[0], "-g")                                                    \
    X(ADD, add, "+", 2, 1, 1, (x[0] + x[1]), "g", "g")                                        \
    X(SUB, sub, "-", 2, 1, 1, (x[0] - x[1]), "g", "-g")                                       \
    X(MUL, mul, "*", 2, 1, 1, (x[0] * x[1]), "g * y", "g * x")                                \
    X(DIV, div, "/", 2, 6, 12, (x[0] / x[1]), "g / y", "-g * r / y")                          \
    X(LT, lt, "<", 2, 1, 1, (x[0] < x[1]), NULL)                                              \
    X(LE, le, "<=", 2, 1, 1, (x[0] <= x[1]), NULL)                                            \
    X(GT, gt, ">", 2, 1, 1, (x[0] > x[1]), NULL)                                              \
    X(GE, ge, ">=", 2, 1, 1, (x[0] >= x[1]), NULL)                                            \
    X(EQ, eq, "==", 2, 1, 1, (x[0] == x[1]), NULL)                                            \
    X(NE, ne, "!=", 2, 1, 1, (x[0] != x[1]), NULL)                                            \
    X(WHERE, where, NULL, 3, 1, 1, (x[0] != 0 ? x[1] : x[2]), NULL, "where(x, g, 0)",         \
      "where(x, 0, g)")                                                                       \
    X(MINIMUM, minimum, NULL, 2, 1, 1, lower(x[0], x[1]),                                     \
      "where(x > y, 0, where(x == y, g / 2, g))", "where(y > x, 0, where(x == y, g / 2, g))") \
    X(MAXIMUM, maximum, NULL, 2, 1, 1, higher(x[0], x[1]),                                    \
      "where(x < y, 0, where(x == y, g / 2, g))", "where(y < x, 0, where(x == y, g / 2, g))") \
    X(CLAMP, clamp, NULL, 3, 2, 2, lower(higher(x[0], x[1]), x[2]),                           \
      "where((x >= y) * (x <= z), g, 0)", "where((x < y) * (y <= z), g, 0)",                  \
      "where(maximum(x, y) > z, g, 0)")                                                       \
    X(ABS, abs, NULL, 1, 1, 1, fabs(x[0]), "g * ((x > 0) - (x < 0))")                         \
    X(RELU, relu, NULL, 1, 1, 1, higher(x[0], 0), "where(x <= 0, 0, g)")                      \
    X(SCALE_OR_ZERO, scale_or_zero, NULL, 2, 2, 2, (x[0] == 0 ? 0 : x[0] * x[1]), "g * y",    \
      "scale_or_zero(x, g)")                                                                  \
    F(EXP, exp, NULL, 1, 2, 40, exp(x[0]), "g * r")                                           \
    F(LOG, log, NULL, 1, 2, 50, log(x[0]), "g / x")                                           \
    X(SQRT, sqrt, NULL, 1, 2, 25, sqrt(x[0]), "g / (2 * r)")                                  \
    F(RSQRT, rsqrt, NULL, 1, 2, 25, (1 / sqrt(x[0])), "-0.5 * g * r * r * r")                 \
    F(TANH, tanh, NULL, 1, 5, 60, tanh(x[0]), "g * (1 - r * r)")                              \
    F(ERF, erf, NULL, 1, 10, 70, erf(x[0]), "g * 1.1283791670955126 * exp(-x * x)")           \
    F(SIGMOID, sigmoid, NULL, 1, 4, 60, logistic(x[0]), "g * r * (1 - r)")                    \
    F(SILU, silu, NULL, 1, 5, 60, (x[0] * logistic(x[0])), "g * (r + sigmoid(x) * (1 - r))")  \
    F(GELU, gelu, NULL, 1, 10, 80, erf_gelu(x[0]), GELU_DERIVATIVE)                           \
    F(GELU_TANH, gelu_tanh, NULL, 1, 8, 70, tanh_gelu(x[0]), GELU_TANH_DERIVATIVE)

#endif
