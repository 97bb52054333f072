// Arithmetic in about twice the precision of f64, on pairs of vectors that stand for their sum.
#ifndef TW_CPU_SIMD_PAIR_H
#define TW_CPU_SIMD_PAIR_H

#include "cpu/simd/doubles.h"

// `low` is at most a few ulps of `high`.
typedef struct {
    Doubles high;
    Doubles low;
} Pair;

typedef struct {
    double high;
    double low;
} Constant;

INLINE Pair pair_of(Doubles x) {
    return (Pair){x, splat_double(0)};
}

INLINE Pair splat_pair(Constant x) {
    return (Pair){splat_double(x.high), splat_double(x.low)};
}

INLINE Doubles rounded(Pair x) {
    return x.high + x.low;
}

INLINE Pair choose_pair(Longs mask, Pair a, Pair b) {
    return (Pair){CHOOSE(mask, a.high, b.high), CHOOSE(mask, a.low, b.low)};
}

// By a power of two, or its negative, which is exact.
INLINE Pair scaled(Pair x, Doubles power) {
    return (Pair){x.high * power, x.low * power};
}

INLINE Pair exact_sum(Doubles a, Doubles b) {
    Doubles high = a + b;
    Doubles from_b = high - a;
    return (Pair){high, (a - (high - from_b)) + (b - from_b)};
}

// Two halves of 26 bits, whose products are exact.
INLINE Pair split(Doubles x) {
    Doubles shifted = x * (0x1p27 + 1);
    Doubles high = shifted - (shifted - x);
    return (Pair){high, x - high};
}

INLINE Pair exact_product(Doubles a, Doubles b) {
    Doubles high = a * b;
    if (FMA_IS_FUSED)
        return (Pair){high, fma_doubles(a, b, -high)};
    Pair x = split(a);
    Pair y = split(b);
    return (Pair){high, x.high * y.high - high + x.high * y.low + x.low * y.high + x.low * y.low};
}

INLINE Pair plus(Pair a, Pair b) {
    Pair sum = exact_sum(a.high, b.high);
    return (Pair){sum.high, sum.low + (a.low + b.low)};
}

INLINE Pair times(Pair a, Pair b) {
    Pair product = exact_product(a.high, b.high);
    return (Pair){product.high,
                  fma_doubles(a.low, b.high, fma_doubles(a.high, b.low, product.low))};
}

INLINE Pair over(Pair a, Pair b) {
    Doubles first = a.high / b.high;
    Pair back = exact_product(first, b.high);
    Doubles rest = (a.high - back.high) - back.low + fma_doubles(-first, b.low, a.low);
    return (Pair){first, rest / b.high};
}

#endif
