// The epilogue's functions for f64, on the CPU and the GPU. This file offers op_exp and the other
// op_ functions, which any one thread may call. The leading terms of each are worked out in the
// pairs of pair.h, so that the last rounding is nearly the only error.
#ifndef TW_DEVICE_F64_FUNCTIONS_H
#define TW_DEVICE_F64_FUNCTIONS_H

#include "device/f64/pair.h"

// log(2), with a first part so short that its product with an exponent is exact.
READ_ONLY Constant LOG_2 = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
READ_ONLY Constant ROOT_2 = {0x1.6a09e667f3bcdp+0, -9.667e-17};
READ_ONLY Constant ERF_SLOPE = {0x1.20dd750429b6dp+0, 1.534e-17}; // 2 / sqrt(pi)
// 2 sqrt(2 / pi), and that times 0.044715.
READ_ONLY Constant GELU_LINEAR = {0x1.9884533d43651p+0, -9.969e-17};
READ_ONLY Constant GELU_CUBIC = {0x1.2444f2a4d8b4bp-4, -6.175e-19};

// Past these, either way, a result is 0, 1, x or infinite to the last bit.
READ_ONLY double EXP_LIMIT = 800;
READ_ONLY double TAIL_LIMIT = 40;

// A scale that keeps the parts of a pair clear of overflow and of subnormals.
READ_ONLY double HEADROOM = 0x1p128;
READ_ONLY double LEAST_NORMAL = 0x1p-1022;

// Taylor series, lowest degree first: exp(r) from r^3 on, and in x^2, atanh(x) / x and
// erf(x) / x / ERF_SLOPE from x^2 on.
READ_ONLY double EXP_TERMS[] = {1.0 / 6,         1.0 / 24,         1.0 / 120,
                                1.0 / 720,       1.0 / 5040,       1.0 / 40320,
                                1.0 / 362880,    1.0 / 3628800,    1.0 / 39916800,
                                1.0 / 479001600, 1.0 / 6227020800, 1.0 / 87178291200};
READ_ONLY double ATANH_TERMS[] = {1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,  1.0 / 11,
                                  1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19, 1.0 / 21};
READ_ONLY double ERF_TERMS[] = {-1.0 / 3,   1.0 / 10,     -1.0 / 42,    1.0 / 216,     -1.0 / 1320,
                                1.0 / 9360, -1.0 / 75600, 1.0 / 685440, -1.0 / 6894720};
READ_ONLY double ERF_SERIES_LIMIT = 0.25;

// The normal distribution's tail beyond a, times exp(a^2 / 2) (a + TAIL_CENTRE), is nearly flat in
// t = (a - TAIL_CENTRE) / (a + TAIL_CENTRE). This polynomial in t, from scripts/fit_normal_tail.py,
// is within 2^-58 of it up to TAIL_LIMIT. Only its first terms are large enough to need pairs.
READ_ONLY double TAIL_CENTRE = 4;
READ_ONLY Constant TAIL_FIRST_TERMS[] = {{0x1.82b4bb8c94dcep-1, -2.271e-17},
                                         {-0x1.373e3a893c28ap-1, -5.139e-18},
                                         {0x1.8c6dbf2cfc2b2p-2, -1.317e-17},
                                         {-0x1.7dff2bff683b6p-3, 1.031e-17},
                                         {0x1.eec4cc3e4d6eap-5, -2.715e-18}};
READ_ONLY double TAIL_OTHER_TERMS[] = {
    -0x1.ee276104785ecp-8,  -0x1.c81719d5a8880p-9,  0x1.ab825fbf6d301p-10,  0x1.17a4ae728bb92p-13,
    -0x1.e4a425060d790p-13, -0x1.001ebb491cbe6p-19, 0x1.26d090ce3ccb2p-15,  0x1.80b86fded9bf2p-21,
    -0x1.8d4a2aa24ab2ap-18, -0x1.51f5a0aa614a5p-21, 0x1.122da1c5d1579p-20,  0x1.2373459fff4bbp-22,
    -0x1.4c78dffdc8279p-23, -0x1.6cf526bfbf40bp-24, 0x1.c6fe0409dce1bp-27,  0x1.4bfcb7d4806f3p-26,
    0x1.027804be0e631p-29,  -0x1.4dc8a7b2940c5p-29, -0x1.82056cdae89ecp-31, -0x1.6c380a93251c9p-38};

INLINE Doubles nearest_integer(Doubles x) {
    return x + ROUNDER - ROUNDER;
}

INLINE Doubles power_of_two(Doubles exponent) {
    return from_bits(bits_of(exponent + (ROUNDER + F64_BIAS)) << F64_FRACTION_BITS);
}

// This multiplies in two steps, since the whole power of two may be out of a double's range.
INLINE Doubles times_power_of_two(Doubles x, Doubles exponent) {
    Doubles half = nearest_integer(0.5 * exponent);
    return x * power_of_two(half) * power_of_two(exponent - half);
}

// Multiplies by 2^exponent a value that will be added to 1. One step is enough, because we can
// raise a very low exponent: the product is then still too small to change the sum.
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

// |x| must be at most EXP_LIMIT.
INLINE Exponential split_exp(Pair x) {
    Doubles exponent = nearest_integer(x.high * LOG2_E);
    Pair r = exact_sum(x.high - exponent * LOG_2.high, x.low - exponent * LOG_2.low);
    Pair square = times(r, r);
    Pair first = plus(r, scaled(square, splat_double(0.5)));
    Doubles others = square.high * r.high * POLYNOMIAL(EXP_TERMS, r.high);
    Exponential e = {exponent, exact_sum(first.high, first.low + others)};
    return e;
}

INLINE Doubles op_exp(Doubles x) {
    Exponential e = split_exp(pair_of(within(x, EXP_LIMIT)));
    return times_power_of_two(rounded(one_plus(e.rest)), e.exponent);
}

INLINE Doubles op_log(Doubles x) {
    Longs subnormal = (Longs)(x < LEAST_NORMAL);
    Logarithm parts = split_log(CHOOSE(subnormal, x * 0x1p64, x));
    Doubles exponent = CHOOSE(subnormal, parts.exponent - 64, parts.exponent);
    Pair s = over(pair_of(parts.m - 1), exact_sum(parts.m, splat_double(1)));
    Doubles square = s.high * s.high;
    Doubles others = s.low + square * fma_doubles(s.high, POLYNOMIAL(ATANH_TERMS, square), s.low);
    Pair first = exact_sum(exponent * LOG_2.high, 2 * s.high);
    return finish_log(x, first.high + (first.low + (2 * others + exponent * LOG_2.low)));
}

INLINE Doubles op_sqrt(Doubles x) {
    return sqrt_doubles(x);
}

// 1 / sqrt(x) rounds twice, so we correct it by one step of Newton's method, on an error that is
// found exactly. For 0 and infinity that error is NaN, and the step is left out.
INLINE Doubles op_rsqrt(Doubles x) {
    Doubles y = 1 / sqrt_doubles(x);
    Doubles scale = CHOOSE(x > 1, splat_double(1 / HEADROOM), splat_double(1));
    Doubles error = rounded(one_plus(times(exact_product(x * scale, y), pair_of(-y / scale))));
    return CHOOSE(magnitude_of(error) < 1, y + 0.5 * y * error, y);
}

INLINE Doubles op_tanh(Doubles x) {
    Exponential e = split_exp(pair_of(within(2 * magnitude_of(x), TAIL_LIMIT)));
    Doubles power = power_of_two(e.exponent);
    Pair less_one = plus(pair_of(power - 1), scaled(e.rest, power));
    return with_sign_of(x, rounded(over(less_one, plus(less_one, pair_of(splat_double(2))))));
}

// Returns x times sigmoid(of). Both |x| and |of| must be at most EXP_LIMIT.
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
    Pair inverse = over(pair_of(splat_double(1)), plus(a, pair_of(splat_double(TAIL_CENTRE))));
    Pair t = one_plus(scaled(inverse, splat_double(-2 * TAIL_CENTRE)));
    Pair sum = pair_of(POLYNOMIAL(TAIL_OTHER_TERMS, t.high));
    UNROLL
    for (int i = sizeof TAIL_FIRST_TERMS / sizeof(Constant) - 1; i >= 0; i--)
        sum = plus(times(sum, t), splat_pair(TAIL_FIRST_TERMS[i]));
    Exponential e = split_exp(scaled(times(a, a), splat_double(-0.5)));
    Pair fraction = times(times(sum, inverse), one_plus(e.rest));
    // The caller may scale this into the subnormals, where a large low part would cause a second
    // rounding. exact_sum makes the low part as small as it can be.
    Tail tail = {exact_sum(fraction.high, fraction.low), e.exponent};
    return tail;
}

INLINE Pair one_less(Tail tail, double multiple) {
    return one_plus(scaled(shrunk(tail.fraction, tail.exponent), splat_double(-multiple)));
}

INLINE Doubles op_erf(Doubles x) {
    Pair a = pair_of(within(magnitude_of(x), TAIL_LIMIT / 2));
    Pair first = times(pair_of(a.high * HEADROOM), splat_pair(ERF_SLOPE));
    Doubles square = a.high * a.high;
    first.low = fma_doubles(first.high * square, POLYNOMIAL(ERF_TERMS, square), first.low);
    Doubles far = rounded(one_less(normal_tail(times(a, splat_pair(ROOT_2))), 2));
    return with_sign_of(x, CHOOSE(a.high < ERF_SERIES_LIMIT, rounded(first) / HEADROOM, far));
}

// Past its limit, a function that is x times a weight is x times 0 or 1.
INLINE Doubles unless_past(double limit, Doubles x, Doubles y) {
    return CHOOSE(magnitude_of(x) < limit, y, x * CHOOSE(x < 0, splat_double(0), splat_double(1)));
}

INLINE Doubles op_sigmoid(Doubles x) {
    return times_sigmoid(splat_double(1), pair_of(within(x, EXP_LIMIT)));
}

INLINE Doubles op_silu(Doubles x) {
    return unless_past(EXP_LIMIT, x, times_sigmoid(x, pair_of(x)));
}

INLINE Doubles op_gelu(Doubles x) {
    Pair a = pair_of(magnitude_of(x));
    Tail tail = normal_tail(a);
    Doubles y = rounded(times(a, choose_pair((Longs)(x < 0), tail.fraction, one_less(tail, 1))));
    y = CHOOSE(x < 0, times_power_of_two(y, tail.exponent), y);
    return unless_past(TAIL_LIMIT, x, with_sign_of(x, y));
}

// For a negative u, (1 + tanh(u)) / 2 would lose its digits to cancellation. It equals sigmoid(2
// u), which does not.
INLINE Doubles op_gelu_tanh(Doubles x) {
    Pair slope = plus(times(exact_product(x, x), splat_pair(GELU_CUBIC)), splat_pair(GELU_LINEAR));
    Pair u = times(slope, pair_of(x));
    return unless_past(TAIL_LIMIT, x, times_sigmoid(x, pair(within(u.high, EXP_LIMIT), u.low)));
}

#endif
