// The epilogue's functions for f32, in vectors. Working in f64 leaves room for short polynomials
// to be good to 2^-26, so that each result is within one ulp once it is rounded to f32.
#ifndef TW_CPU_SIMD_FUNCTIONS_F32_H
#define TW_CPU_SIMD_FUNCTIONS_F32_H

#include "cpu/simd/vector.h"
#include "device/f64/doubles.h"

// exp(-200) times any finite f32 is 0 in f32, and exp(200) is infinite.
static const double EXP_LIMIT = 200;
// The normal distribution's tail is 0 in f32 from here on.
static const double TAIL_LIMIT = 15;

// Minimax fits, lowest degree first: (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2,
static const double EXP_TERMS[] = {0.500000004416,    0.1666666637049,   0.04166636093116,
                                   0.008333389364751, 0.001394062579214, 0.0001984587849427};
// and a quotient for the tail beyond a, times exp(a^2 / 2), from 0 to TAIL_LIMIT.
static const double TAIL_NUMERATOR[] = {0.5000000031487, 0.4392828558903, 0.1839687065129,
                                        0.04088098037405, 0.004153207372458};
static const double TAIL_DENOMINATOR[] = {
    1, 1.676450718746, 1.205546500115, 0.4714075558275, 0.102479537976, 0.01041043536181};

// Taylor series in x^2: atanh(x) / x, and erf(x) / x without its factor 2 / sqrt(pi).
static const double ATANH_TERMS[] = {1, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11};
static const double ERF_TERMS[] = {1,         -1.0 / 3,    1.0 / 10,  -1.0 / 42,
                                   1.0 / 216, -1.0 / 1320, 1.0 / 9360};
static const double ERF_SERIES_LIMIT = 0.5;

// exp(x) is scale * (1 + rest), where scale is a power of two.
typedef struct {
    Doubles scale;
    Doubles rest;
} Exponential;

// For |x| <= EXP_LIMIT.
INLINE Exponential split_exp(Doubles x) {
    Doubles biased = fma_doubles(x, splat_double(LOG2_E), splat_double(ROUNDER + F64_BIAS));
    Doubles r = fma_doubles(biased - (ROUNDER + F64_BIAS), splat_double(-M_LN2), x);
    return (Exponential){from_bits(bits_of(biased) << F64_FRACTION_BITS),
                         fma_doubles(POLYNOMIAL(EXP_TERMS, r), r * r, r)};
}

INLINE Doubles exp_in_range(Doubles x) {
    Exponential e = split_exp(x);
    return fma_doubles(e.scale, e.rest, e.scale);
}

INLINE Doubles op_exp(Doubles x) {
    return exp_in_range(within(x, EXP_LIMIT));
}

INLINE Doubles op_log(Doubles x) {
    Logarithm parts = split_log(x);
    Doubles s = (parts.m - 1) / (parts.m + 1);
    return finish_log(x,
                      fma_doubles(s + s, POLYNOMIAL(ATANH_TERMS, s * s), parts.exponent * M_LN2));
}

INLINE Doubles op_rsqrt(Doubles x) {
    return 1 / sqrt_doubles(x);
}

INLINE Doubles op_tanh(Doubles x) {
    Exponential e = split_exp(at_most(2 * magnitude_of(x), splat_double(EXP_LIMIT)));
    Doubles less_one = fma_doubles(e.scale, e.rest, e.scale - 1);
    return with_sign_of(x, less_one / (less_one + 2));
}

// Infinity times a weight that should be 0 is NaN, but the limits above keep each weight from 0.
INLINE Doubles minus_infinity_to_nan(Doubles x) {
    return from_bits(bits_of(x) | (Longs)(x == -INFINITY));
}

INLINE Doubles times_sigmoid(Doubles x, Doubles of) {
    return minus_infinity_to_nan(x) / (1 + op_exp(-of));
}

INLINE Doubles op_sigmoid(Doubles x) {
    return 1 / (1 + op_exp(-x));
}

INLINE Doubles op_silu(Doubles x) {
    return times_sigmoid(x, x);
}

// The chance that a standard normal variable is over a, for a >= 0.
INLINE Doubles normal_tail(Doubles a) {
    a = at_most(a, splat_double(TAIL_LIMIT));
    Doubles ratio = POLYNOMIAL(TAIL_NUMERATOR, a) / POLYNOMIAL(TAIL_DENOMINATOR, a);
    return ratio * exp_in_range(-0.5 * a * a);
}

INLINE Doubles op_erf(Doubles x) {
    Doubles a = magnitude_of(x);
    Doubles near_zero = M_2_SQRTPI * a * POLYNOMIAL(ERF_TERMS, a * a);
    Doubles far = 1 - 2 * normal_tail(M_SQRT2 * a);
    return with_sign_of(x, CHOOSE(a < ERF_SERIES_LIMIT, near_zero, far));
}

INLINE Doubles op_gelu(Doubles x) {
    Doubles tail = normal_tail(magnitude_of(x));
    Longs in_range = (Longs)(x > -TAIL_LIMIT);
    return x * from_bits(bits_of(CHOOSE(x < 0, tail, 1 - tail)) & in_range);
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
INLINE Doubles op_gelu_tanh(Doubles x) {
    const double linear = M_2_SQRTPI * M_SQRT2;
    const double cubic = 0.044715 * linear;
    return times_sigmoid(x, x * fma_doubles(x * x, splat_double(cubic), splat_double(linear)));
}

#endif
