// The epilogue's functions for f64. Those that libm lacks carry the rounding errors of their steps
// along, so that little is added to the error of the one libm function underneath.
#include "cpu/functions_f64.h"

#include <math.h>

// high + low, where low is under an ulp of high.
typedef struct {
    double high;
    double low;
} Pair;

static const Pair SQRT_HALF = {0x1.6a09e667f3bcdp-1, -0x1.bdd3413b26456p-55};
// 2 sqrt(2 / pi), and that times 0.044715.
static const Pair GELU_LINEAR = {0x1.9884533d43651p+0, -0x1.cbc0d30ebfd15p-54};
static const Pair GELU_CUBIC = {0x1.2444f2a4d8b4bp-4, -0x1.6c843a29d1c70p-61};

// Past this, either way, GELU is x or 0 to the last bit, and corrections could overflow.
static const double GELU_LIMIT = 40;
// Past this, a sigmoid is 1 or exp(u). The pair is exp(-SIGMOID_LIMIT).
static const double SIGMOID_LIMIT = 512;
static const Pair SIGMOID_AT_LIMIT = {0x1.44109edb20931p-739, 0x1.68e232c6d0cfbp-793};

static Pair times(Pair a, double b) {
    double high = a.high * b;
    return (Pair){high, fma(a.high, b, -high) + a.low * b};
}

static Pair plus(Pair a, Pair b) {
    double high = a.high + b.high;
    double from_b = high - a.high;
    return (Pair){high, (a.high - (high - from_b)) + (b.high - from_b) + a.low + b.low};
}

static double quotient(Pair a, Pair b) {
    double first = a.high / b.high;
    double rest = fma(-first, b.high, a.high) + a.low - first * b.low;
    return copysign(first + rest / b.high, first);
}

// x / (1 + exp(-u))
static double times_sigmoid(double x, Pair u) {
    if (!(u.high < SIGMOID_LIMIT))
        return isnan(u.high) ? u.high : x;
    if (u.high < -SIGMOID_LIMIT) {
        // In two factors, since exp(u) alone may be subnormal where the result is not.
        Pair first = times(SIGMOID_AT_LIMIT, x);
        return (first.high + (first.low + first.high * u.low)) * exp(u.high + SIGMOID_LIMIT);
    }
    double small = exp(-fabs(u.high));
    Pair e = {small, small * (u.high < 0 ? u.low : -u.low)};
    return quotient(u.high < 0 ? times(e, x) : (Pair){x, 0}, plus((Pair){1, 0}, e));
}

static double sigmoid(double x) {
    return times_sigmoid(1, (Pair){x, 0});
}

static double silu(double x) {
    return times_sigmoid(x, (Pair){x, 0});
}

static double gelu_tanh(double x) {
    if (fabs(x) > GELU_LIMIT)
        return x * (x > 0);
    return times_sigmoid(x, times(plus(times(times(GELU_CUBIC, x), x), GELU_LINEAR), x));
}

static double gelu(double x) {
    if (fabs(x) > GELU_LIMIT)
        return x * (x > 0);
    // In the tail, erfc magnifies its argument's error x^2 times. One step along its slope mends
    // it.
    Pair z = times(SQRT_HALF, -x);
    double step = -M_2_SQRTPI * exp(-z.high * z.high) * z.low;
    return copysign(fma(x / 2, erfc(z.high), x / 2 * step), x);
}

static double reciprocal_root(double x) {
    double root = sqrt(x);
    if (!isnormal(x))
        return 1 / root;
    return quotient((Pair){1, 0}, (Pair){root, fma(-root, root, x) / (2 * root)});
}

static double (*const FUNCTIONS[OP_COUNT])(double) = {
    [OP_EXP] = exp,   [OP_LOG] = log,   [OP_RSQRT] = reciprocal_root,
    [OP_TANH] = tanh, [OP_ERF] = erf,   [OP_SIGMOID] = sigmoid,
    [OP_SILU] = silu, [OP_GELU] = gelu, [OP_GELU_TANH] = gelu_tanh,
};

void cpu_apply_f64(Op op, double *to, const double *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = FUNCTIONS[op](from[i]);
}
