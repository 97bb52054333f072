// What the functions for f32 and for f64 share. Both work on vectors of doubles.
#ifndef TW_CPU_SIMD_DOUBLES_H
#define TW_CPU_SIMD_DOUBLES_H

#include "cpu/simd/vector.h"

enum { F64_FRACTION_BITS = 52, F64_BIAS = 1023 };

// Adding this rounds to an integer, and leaves that in the low bits.
static const double ROUNDER = 0x1.8p52;

#define POLYNOMIAL(terms, x) polynomial(terms, sizeof(terms) / sizeof(double), x)

INLINE Doubles polynomial(const double *terms, int count, Doubles x) {
    Doubles sum = splat_double(terms[count - 1]);
    UNROLL
    for (int i = count - 2; i >= 0; i--)
        sum = fma_doubles(sum, x, splat_double(terms[i]));
    return sum;
}

INLINE Doubles magnitude_of(Doubles x) {
    return (Doubles)((Longs)x & INT64_MAX);
}

INLINE Doubles with_sign_of(Doubles x, Doubles magnitude) {
    return (Doubles)((Longs)magnitude | ((Longs)x ^ (Longs)magnitude_of(x)));
}

INLINE Doubles within(Doubles x, double limit) {
    return at_least(at_most(x, splat_double(limit)), splat_double(-limit));
}

// x is m * 2^exponent, with m between sqrt(1/2) and sqrt(2).
typedef struct {
    Doubles m;
    Doubles exponent;
} Logarithm;

// For a positive, normal x.
INLINE Logarithm split_log(Doubles x) {
    Longs shift = (Longs)splat_double(1) - (Longs)splat_double(M_SQRT1_2);
    Longs field = ((Longs)x + shift) >> F64_FRACTION_BITS;
    return (Logarithm){(Doubles)((Longs)x - ((field - F64_BIAS) << F64_FRACTION_BITS)),
                       (Doubles)(field | (Longs)splat_double(ROUNDER)) - (ROUNDER + F64_BIAS)};
}

// Gives y where x is positive and finite, and the logarithm of any other x.
INLINE Doubles finish_log(Doubles x, Doubles y) {
    y = CHOOSE(x < INFINITY, y, x);
    y = CHOOSE(x == 0, splat_double(-INFINITY), y);
    return CHOOSE(x < 0, splat_double(NAN), y);
}

#endif
