// The epilogue's functions for f64, on the CPU and the GPU. This file offers op_exp and the other
// op_ functions, which any one thread may call. The leading terms of each are worked out in the
// pairs of pair.h, so that the last rounding is nearly the only error.
#ifndef TW_DEVICE_F64_FUNCTIONS_H
#define TW_DEVICE_F64_FUNCTIONS_H

#include "device/f64/pair.h"

// log(2), with a first part so short that its product with an exponent is exact.
READ_ONLY Constant LOG_2 = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
READ_ONLY Constant ROOT_2 = {0x1.6a09e667f3bcdp+0, -9.667e-17};
READ_ONLY Constant ERF_SLOPE = {0x1.20dd750429b6dp+0, 1.534e-17};     // 2 / sqrt(pi)
READ_ONLY Constant DENSITY_AT_0 = {0x1.9884533d43651p-2, -2.492e-17}; // 1 / sqrt(2 pi)
// 2 sqrt(2 / pi), and that times 0.044715.
READ_ONLY Constant GELU_LINEAR = {0x1.9884533d43651p+0, -9.969e-17};
READ_ONLY Constant GELU_CUBIC = {0x1.2444f2a4d8b4bp-4, -6.175e-19};

// Past these, either way, a result is 0, 1, x or infinite to the last bit.
READ_ONLY double EXP_LIMIT = 800;
READ_ONLY double TAIL_LIMIT = 40;

// A scale that keeps the parts of a pair clear of overflow and of subnormals.
READ_ONLY double HEADROOM = 0x1p128;
READ_ONLY double LEAST_NORMAL = 0x1p-1022;

// Taylor series, lowest degree first: 2 exp(r) from r^3 on, and in x^2, atanh(x) / x and
// erf(x) / x / ERF_SLOPE from x^2 on.
READ_ONLY double EXP_TERMS[] = {2.0 / 6,         2.0 / 24,         2.0 / 120,
                                2.0 / 720,       2.0 / 5040,       2.0 / 40320,
                                2.0 / 362880,    2.0 / 3628800,    2.0 / 39916800,
                                2.0 / 479001600, 2.0 / 6227020800, 2.0 / 87178291200};
READ_ONLY double ATANH_TERMS[] = {1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,  1.0 / 11,
                                  1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19, 1.0 / 21};
READ_ONLY double ERF_TERMS[] = {-1.0 / 3,   1.0 / 10,     -1.0 / 42,    1.0 / 216,     -1.0 / 1320,
                                1.0 / 9360, -1.0 / 75600, 1.0 / 685440, -1.0 / 6894720};
READ_ONLY double ERF_SERIES_LIMIT = 0.25;

// The normal distribution's tail beyond a, over its density at a, is within 2% of
// (a + 2.2) / (a (a + 2.2) + 1.75). What the numerator lacks is so small that it needs no pairs. It
// is this polynomial in a / (a + TAIL_CENTRE) - 1 / 2, from scripts/fit_normal_tail.py, which makes
// the tail right to 2^-60 up to TAIL_LIMIT.
READ_ONLY double TAIL_CENTRE = 5;
READ_ONLY double TAIL_TERMS[] = {
    0x1.418f754b09f2ap-4,  -0x1.aaea164efe7dcp-4, -0x1.5893e9a357239p-2, 0x1.869c9d602e464p-1,
    -0x1.598350ebe36c9p-1, -0x1.5a89d16727786p-2, 0x1.069679b7bd422p+1,  -0x1.b67d93dd077c9p+1,
    0x1.a6847112b66d0p+1,  -0x1.92051c877812cp+0, -0x1.c07c281417a55p-2, 0x1.25e635195a960p+0,
    -0x1.92b75f715ea75p-2, -0x1.fa8176c7f009bp-2, 0x1.ae3fa7aae1c41p-2,  0x1.8c36b37721a38p-3,
    -0x1.41ead67364a09p-2, -0x1.653bb135bbe3dp-4, 0x1.c54beabff1ee9p-3,  0x1.f4684f3aa6531p-5,
    -0x1.26704041254abp-3, -0x1.e606ffb767a76p-5, 0x1.01dc69766f84cp-4,  0x1.4bf07a6298a41p-5};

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

// exp(x) is 2^exponent * (1 + rest).
typedef struct {
    Doubles exponent;
    Pair rest;
} Exponential;

// |x| must be at most EXP_LIMIT.
INLINE Exponential split_exp(Pair x) {
    Doubles exponent = nearest_integer(x.high * LOG2_E);
    // Where the second part is the larger, both are too small for their order to matter.
    Pair r = ordered_sum(fma_doubles(exponent, splat_double(-LOG_2.high), x.high),
                         fma_doubles(exponent, splat_double(-LOG_2.low), x.low));
    Pair curve = exact_product(0.5 * r.high, r.high);
    Pair first = ordered_sum(r.high, curve.high);
    Doubles lost = fma_doubles(r.low, r.high, r.low) + (first.low + curve.low);
    Doubles others = fma_doubles(curve.high * r.high, POLYNOMIAL(EXP_TERMS, r.high), lost);
    Exponential e = {exponent, ordered_sum(first.high, others)};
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
    Doubles t = a.high / (a.high + TAIL_CENTRE) - 0.5;
    Pair shifted = plus(a, pair_of(splat_double(2.2)));
    Pair above = ordered_sum(shifted.high, shifted.low + POLYNOMIAL(TAIL_TERMS, t));
    Pair below = plus(times(a, shifted), pair_of(splat_double(1.75)));
    Exponential e = split_exp(scaled(times(a, a), splat_double(-0.5)));
    Pair fraction = over(times(above, times(one_plus(e.rest), splat_pair(DENSITY_AT_0))), below);
    // The caller may scale this into the subnormals, where a large low part would cause a second
    // rounding. This sum makes the low part as small as it can be.
    Tail tail = {ordered_sum(fraction.high, fraction.low), e.exponent};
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
