// Polynomials, and the sign, exponent and fraction of a double. These need the type Doubles, which
// scalar.h describes. Any one thread may call them.
#ifndef TW_DEVICE_F64_DOUBLES_H
#define TW_DEVICE_F64_DOUBLES_H

// The CPU back end has defined its own Doubles by now.
#ifndef INLINE
#include "device/f64/scalar.h"
#endif

enum { F64_FRACTION_BITS = 52, F64_BIAS = 1023 };

#define F64_SIGN (1ULL << 63)

READ_ONLY double LOG2_E = 0x1.71547652b82fep+0;
READ_ONLY double ROOT_HALF = 0x1.6a09e667f3bcdp-1;
// A double of this size has no bits for a fraction. So adding it to a small number rounds that to
// an integer, which is left in the sum's low bits.
READ_ONLY double ROUNDER = 0x1.8p52;

#define POLYNOMIAL(terms, x) polynomial(terms, sizeof(terms) / sizeof(double), x)

INLINE Doubles polynomial(const double *terms, int count, Doubles x) {
    Doubles sum = splat_double(terms[count - 1]);
    UNROLL
    for (int i = count - 2; i >= 0; i--)
        sum = fma_doubles(sum, x, splat_double(terms[i]));
    return sum;
}

INLINE Doubles magnitude_of(Doubles x) {
    return from_bits(bits_of(x) & ~F64_SIGN);
}

INLINE Doubles with_sign_of(Doubles x, Doubles magnitude) {
    return from_bits(bits_of(magnitude) | (bits_of(x) & F64_SIGN));
}

INLINE Doubles within(Doubles x, double limit) {
    return at_least(at_most(x, splat_double(limit)), splat_double(-limit));
}

// x is m * 2^exponent, with m between sqrt(1/2) and sqrt(2).
typedef struct {
    Doubles m;
    Doubles exponent;
} Logarithm;

// x must be positive and normal.
INLINE Logarithm split_log(Doubles x) {
    Longs shift = bits_of(splat_double(1)) - bits_of(splat_double(ROOT_HALF));
    Longs field = (bits_of(x) + shift) >> F64_FRACTION_BITS;
    Logarithm parts = {from_bits(bits_of(x) - ((field - F64_BIAS) << F64_FRACTION_BITS)),
                       from_bits(field | bits_of(splat_double(ROUNDER))) - (ROUNDER + F64_BIAS)};
    return parts;
}

// Gives y where x is positive and finite, and the logarithm of any other x.
INLINE Doubles finish_log(Doubles x, Doubles y) {
    y = CHOOSE(x < INFINITY, y, x);
    y = CHOOSE(x == 0, splat_double(-INFINITY), y);
    return CHOOSE(x < 0, splat_double(NAN), y);
}

#endif
