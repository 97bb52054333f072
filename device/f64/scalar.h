// The files in this folder serve both the CPU and the GPU. They work on the type Doubles, which is
// a vector on the CPU. This file defines it for a GPU, as one double in each lane, with the few
// operations that they need. Each is exact or rounded as IEEE 754 says, so that every GPU gives the
// bits that the emulator gives.
#ifndef TW_DEVICE_F64_SCALAR_H
#define TW_DEVICE_F64_SCALAR_H

#include "device/ptx/base.h"
#include "device/ptx/number.h"

typedef double Doubles;
typedef u64 Longs;

enum { FMA_IS_FUSED = 1 };

#define INLINE DEVICE
#define CHOOSE(comparison, a, b) ((comparison) ? (a) : (b))
#define INFINITY f64_from_bits(0x7FF0000000000000ULL)
#define NAN f64_from_bits(0x7FF8000000000000ULL)

INLINE Doubles splat_double(double x) {
    return x;
}

INLINE Longs bits_of(Doubles x) {
    return f64_bits(x);
}

INLINE Doubles from_bits(Longs bits) {
    return f64_from_bits(bits);
}

INLINE Doubles fma_doubles(Doubles a, Doubles b, Doubles c) {
    return fma(a, b, c);
}

INLINE Doubles sqrt_doubles(Doubles x) {
    return sqrt(x);
}

// These two keep a NaN in x.
INLINE Doubles at_most(Doubles x, Doubles limit) {
    return x > limit ? limit : x;
}

INLINE Doubles at_least(Doubles x, Doubles limit) {
    return x < limit ? limit : x;
}

#endif
