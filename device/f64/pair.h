// Arithmetic in about twice the precision of f64. A Pair stands for the sum of two Doubles, of
// which the second holds what rounding took from the first. Any one thread may call these.
#ifndef TW_DEVICE_F64_PAIR_H
#define TW_DEVICE_F64_PAIR_H

#include "device/f64/doubles.h"

// `low` is at most a few units in the last place of `high`.
typedef struct {
    Doubles high;
    Doubles low;
} Pair;

typedef struct {
    double high;
    double low;
} Constant;

// NVRTC has no compound literals.
INLINE Pair pair(Doubles high, Doubles low) {
    Pair x = {high, low};
    return x;
}

INLINE Pair pair_of(Doubles x) {
    return pair(x, splat_double(0));
}

INLINE Pair splat_pair(Constant x) {
    return pair(splat_double(x.high), splat_double(x.low));
}

INLINE Doubles rounded(Pair x) {
    return x.high + x.low;
}

INLINE Pair choose_pair(Longs mask, Pair a, Pair b) {
    return pair(CHOOSE(mask, a.high, b.high), CHOOSE(mask, a.low, b.low));
}

// `power` must be a power of two or the negative of one, so that the products are exact.
INLINE Pair scaled(Pair x, Doubles power) {
    return pair(x.high * power, x.low * power);
}

INLINE Pair exact_sum(Doubles a, Doubles b) {
    Doubles high = a + b;
    Doubles from_b = high - a;
    return pair(high, (a - (high - from_b)) + (b - from_b));
}

// This is exact too, with half the work, if `large` is a multiple of the last place of `small`. It
// is so wherever `large` is 0 or has the greater exponent, or the same.
INLINE Pair ordered_sum(Doubles large, Doubles small) {
    Doubles high = large + small;
    return pair(high, (large - high) + small);
}

// Cuts x into two halves of 26 bits, so that the product of any two halves is exact.
INLINE Pair split(Doubles x) {
    Doubles shifted = x * (0x1p27 + 1);
    Doubles high = shifted - (shifted - x);
    return pair(high, x - high);
}

INLINE Pair exact_product(Doubles a, Doubles b) {
    Doubles high = a * b;
    if (FMA_IS_FUSED)
        return pair(high, fma_doubles(a, b, -high));
    Pair x = split(a);
    Pair y = split(b);
    return pair(high, x.high * y.high - high + x.high * y.low + x.low * y.high + x.low * y.low);
}

// |x| must be at most 2.
INLINE Pair one_plus(Pair x) {
    Pair sum = ordered_sum(splat_double(1), x.high);
    return pair(sum.high, sum.low + x.low);
}

INLINE Pair plus(Pair a, Pair b) {
    Pair sum = exact_sum(a.high, b.high);
    return pair(sum.high, sum.low + (a.low + b.low));
}

INLINE Pair times(Pair a, Pair b) {
    Pair product = exact_product(a.high, b.high);
    return pair(product.high, fma_doubles(a.low, b.high, fma_doubles(a.high, b.low, product.low)));
}

// A division costs many multiplications, so there is only one.
INLINE Pair over(Pair a, Pair b) {
    Doubles inverse = 1 / b.high;
    Doubles first = a.high * inverse;
    Pair back = exact_product(first, b.high);
    Doubles rest = (a.high - back.high) - back.low + fma_doubles(-first, b.low, a.low);
    return pair(first, rest * inverse);
}

#endif
