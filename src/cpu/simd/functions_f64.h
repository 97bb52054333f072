// The epilogue's functions for f64, in vectors. The leading terms of each are worked out in pairs,
// so that the last rounding is nearly the only error.
#ifndef TW_CPU_SIMD_FUNCTIONS_F64_H
#define TW_CPU_SIMD_FUNCTIONS_F64_H

#include "cpu/simd/pair.h"

#include <float.h>

// log(2), with a first part so short that its product with an exponent is exact.
static const Constant LOG_2 = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
static const Constant ROOT_2 = {0x1.6a09e667f3bcdp+0, -9.667e-17};
static const Constant ERF_SLOPE = {0x1.20dd750429b6dp+0, 1.534e-17}; // 2 / sqrt(pi)
// 2 sqrt(2 / pi), and that times 0.044715.
static const Constant GELU_LINEAR = {0x1.9884533d43651p+0, -9.969e-17};
static const Constant GELU_CUBIC = {0x1.2444f2a4d8b4bp-4, -6.175e-19};

// Past these, either way, a result is 0, 1, x or infinite to the last bit.
static const double EXP_LIMIT = 800;
static const double TAIL_LIMIT = 40;

// A scale that keeps the parts of a pair clear of overflow and of subnormals.
static const double HEADROOM = 0x1p128;

// Taylor series, lowest degree first: exp(r) from r^3 on, and in x^2, atanh(x) / x and
// erf(x) / x / ERF_SLOPE from x^2 on.
static const double EXP_TERMS[] = {1.0 / 6,         1.0 / 24,         1.0 / 120,
                                   1.0 / 720,       1.0 / 5040,       1.0 / 40320,
                                   1.0 / 362880,    1.0 / 3628800,    1.0 / 39916800,
                                   1.0 / 479001600, 1.0 / 6227020800, 1.0 / 87178291200};
static const double ATANH_TERMS[] = {1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,  1.0 / 11,
                                     1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19, 1.0 / 21};
static const double ERF_TERMS[] = {-1.0 / 3,     1.0 / 10,     -1.0 / 42,
                                   1.0 / 216,    -1.0 / 1320,  1.0 / 9360,
                                   -1.0 / 75600, 1.0 / 685440, -1.0 / 6894720};
static const double ERF_SERIES_LIMIT = 0.25;

// The normal distribution's tail beyond a, times exp(a^2 / 2), to 2^-58 from 0 to TAIL_LIMIT. The
// quotient interpolates it at Chebyshev's points in a / (a + 4).
static const Constant TAIL_NUMERATOR[] = {
    {0x1.0000000000000p-1, 1.634e-19},   {0x1.a7847a6493255p-1, -6.819e-19},
    {0x1.5b562b9638c41p-1, 1.714e-17},   {0x1.6cea94d2cdb93p-2, -2.599e-17},
    {0x1.0d66f5e094a2ep-3, 1.291e-17},   {0x1.22baaac66d417p-5, -2.089e-18},
    {0x1.cfd23d4913788p-8, 1.432e-22},   {0x1.0e5d565cb3748p-10, -2.734e-20},
    {0x1.ba8312caad12dp-14, -2.846e-21}, {0x1.ce45e3403ef42p-18, -3.174e-22},
    {0x1.d9c3eae5ed6f3p-23, 1.204e-23}};
static const Constant TAIL_DENOMINATOR[] = {{1, 0},
                                            {0x1.39e352019a6bfp+1, -7.621e-17},
                                            {0x1.681d5ac7708b1p+1, -1.182e-17},
                                            {0x1.ff50f32fb42b6p+0, 3.039e-17},
                                            {0x1.f457c644dfdacp-1, 3.034e-17},
                                            {0x1.6346928fe2801p-2, 9.515e-19},
                                            {0x1.76d299042f78dp-4, -1.904e-18},
                                            {0x1.26f8bb3190eccp-6, -1.310e-18},
                                            {0x1.551d6d6fad27ap-9, 1.317e-19},
                                            {0x1.15e21538a891cp-12, 6.568e-21},
                                            {0x1.21afc7cb3efb0p-16, 1.051e-22},
                                            {0x1.28e36c9c52b99p-21, 4.840e-23}};

INLINE Pair pair_polynomial(const Constant *terms, int count, Pair x) {
    Pair sum = splat_pair(terms[count - 1]);
    UNROLL
    for (int i = count - 2; i >= 0; i--)
        sum = plus(times(sum, x), splat_pair(terms[i]));
    return sum;
}

INLINE Doubles nearest_integer(Doubles x) {
    return x + ROUNDER - ROUNDER;
}

INLINE Doubles power_of_two(Doubles exponent) {
    return (Doubles)((Longs)(exponent + (ROUNDER + F64_BIAS)) << F64_FRACTION_BITS);
}

// In two steps, since the power alone may be out of range.
INLINE Doubles times_power_of_two(Doubles x, Doubles exponent) {
    Doubles half = nearest_integer(0.5 * exponent);
    return x * power_of_two(half) * power_of_two(exponent - half);
}

// The same for what will be added to 1, where anything this small may as well be 0.
INLINE Pair shrunk(Pair x, Doubles exponent) {
    return scaled(x, power_of_two(at_least(exponent, splat_double(-2 * F64_FRACTION_BITS))));
}

INLINE Pair one_plus(Pair x) {
    return plus(pair_of(splat_double(1)), x);
}

// exp(x) is 2^exponent * (1 + rest).
typedef struct {
    Doubles exponent;
    Pair rest;
} Exponential;

// For |x| <= EXP_LIMIT.
INLINE Exponential split_exp(Pair x) {
    Doubles exponent = nearest_integer(x.high * M_LOG2E);
    Pair r = exact_sum(x.high - exponent * LOG_2.high, x.low - exponent * LOG_2.low);
    Pair square = times(r, r);
    Pair first = plus(r, scaled(square, splat_double(0.5)));
    Doubles others = square.high * r.high * POLYNOMIAL(EXP_TERMS, r.high);
    return (Exponential){exponent, exact_sum(first.high, first.low + others)};
}

INLINE Doubles vector_exp(Doubles x) {
    Exponential e = split_exp(pair_of(within(x, EXP_LIMIT)));
    return times_power_of_two(rounded(one_plus(e.rest)), e.exponent);
}

INLINE Doubles vector_log(Doubles x) {
    Longs subnormal = (Longs)(x < DBL_MIN);
    Logarithm parts = split_log(CHOOSE(subnormal, x * 0x1p64, x));
    Doubles exponent = CHOOSE(subnormal, parts.exponent - 64, parts.exponent);
    Pair s = over(pair_of(parts.m - 1), exact_sum(parts.m, splat_double(1)));
    Doubles square = s.high * s.high;
    Doubles others = s.low + square * fma_doubles(s.high, POLYNOMIAL(ATANH_TERMS, square), s.low);
    Pair first = exact_sum(exponent * LOG_2.high, 2 * s.high);
    return finish_log(x, first.high + (first.low + (2 * others + exponent * LOG_2.low)));
}

// One step of Newton's method, on an error that is found exactly. For 0 and infinity it is NaN.
INLINE Doubles vector_rsqrt(Doubles x) {
    Doubles y = 1 / sqrt_doubles(x);
    Doubles scale = CHOOSE(x > 1, splat_double(1 / HEADROOM), splat_double(1));
    Doubles error = rounded(one_plus(times(exact_product(x * scale, y), pair_of(-y / scale))));
    return CHOOSE(magnitude_of(error) < 1, y + 0.5 * y * error, y);
}

INLINE Doubles vector_tanh(Doubles x) {
    Exponential e = split_exp(pair_of(within(2 * magnitude_of(x), TAIL_LIMIT)));
    Doubles power = power_of_two(e.exponent);
    Pair less_one = plus(pair_of(power - 1), scaled(e.rest, power));
    return with_sign_of(x, rounded(over(less_one, plus(less_one, pair_of(splat_double(2))))));
}

// For |x| and |of| up to EXP_LIMIT.
INLINE Doubles times_sigmoid(Doubles x, Pair of) {
    Longs negative = (Longs)(of.high < 0);
    Exponential e = split_exp(scaled(of, CHOOSE(negative, splat_double(1), splat_double(-1))));
    Pair m = one_plus(e.rest);
    Pair above = choose_pair(negative, times(m, pair_of(x)), pair_of(x));
    Doubles y = rounded(over(above, one_plus(shrunk(m, e.exponent))));
    return with_sign_of(x, magnitude_of(CHOOSE(negative, times_power_of_two(y, e.exponent), y)));
}

// The chance that a standard normal variable is over a is fraction * 2^exponent.
typedef struct {
    Pair fraction;
    Doubles exponent;
} Tail;

INLINE Tail normal_tail(Pair a) {
    Exponential e = split_exp(scaled(times(a, a), splat_double(-0.5)));
    Pair ratio =
        over(pair_polynomial(TAIL_NUMERATOR, sizeof TAIL_NUMERATOR / sizeof(Constant), a),
             pair_polynomial(TAIL_DENOMINATOR, sizeof TAIL_DENOMINATOR / sizeof(Constant), a));
    return (Tail){times(ratio, one_plus(e.rest)), e.exponent};
}

INLINE Pair one_less(Tail tail, double multiple) {
    return one_plus(scaled(shrunk(tail.fraction, tail.exponent), splat_double(-multiple)));
}

INLINE Doubles vector_erf(Doubles x) {
    Pair a = pair_of(within(magnitude_of(x), TAIL_LIMIT / 2));
    Pair first = times(pair_of(a.high * HEADROOM), splat_pair(ERF_SLOPE));
    Doubles square = a.high * a.high;
    first.low = fma_doubles(first.high * square, POLYNOMIAL(ERF_TERMS, square), first.low);
    Doubles far = rounded(one_less(normal_tail(times(a, splat_pair(ROOT_2))), 2));
    return with_sign_of(x, CHOOSE(a.high < ERF_SERIES_LIMIT, rounded(first) / HEADROOM, far));
}

INLINE Doubles vector_gelu(Doubles x) {
    Pair a = pair_of(magnitude_of(x));
    Tail tail = normal_tail(a);
    Doubles y = rounded(times(a, choose_pair((Longs)(x < 0), tail.fraction, one_less(tail, 1))));
    return with_sign_of(x, CHOOSE(x < 0, times_power_of_two(y, tail.exponent), y));
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
INLINE Doubles vector_gelu_tanh(Doubles x) {
    Pair slope = plus(times(exact_product(x, x), splat_pair(GELU_CUBIC)), splat_pair(GELU_LINEAR));
    Pair u = times(slope, pair_of(x));
    return times_sigmoid(x, (Pair){within(u.high, EXP_LIMIT), u.low});
}

// Past its limit, a function that is x times a weight is x times 0 or 1.
INLINE Doubles unless_past(double limit, Doubles x, Doubles y) {
    return CHOOSE(magnitude_of(x) < limit, y, x * CHOOSE(x < 0, splat_double(0), splat_double(1)));
}

INLINE Doubles evaluate_function(Op op, Doubles x) {
    switch (op) {
    case OP_EXP:
        return vector_exp(x);
    case OP_LOG:
        return vector_log(x);
    case OP_RSQRT:
        return vector_rsqrt(x);
    case OP_TANH:
        return vector_tanh(x);
    case OP_ERF:
        return vector_erf(x);
    case OP_SIGMOID:
        return times_sigmoid(splat_double(1), pair_of(within(x, EXP_LIMIT)));
    case OP_SILU:
        return unless_past(EXP_LIMIT, x, times_sigmoid(x, pair_of(x)));
    case OP_GELU:
        return unless_past(TAIL_LIMIT, x, vector_gelu(x));
    default:
        return unless_past(TAIL_LIMIT, x, vector_gelu_tanh(x));
    }
}

#endif
