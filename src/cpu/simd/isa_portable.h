// The functions that each instruction set supplies, in plain C on 16-byte vectors. The compiler
// turns them into NEON on Arm and SSE2 on x86.
#ifndef TW_CPU_SIMD_ISA_PORTABLE_H
#define TW_CPU_SIMD_ISA_PORTABLE_H

#define TARGET
#if defined(__aarch64__)
enum { SIMD_BYTES = 16, TILE_VECTORS = 3, DOT_ROWS = 4, FMA_IS_FUSED = 1 };
#else
enum { SIMD_BYTES = 16, TILE_VECTORS = 2, DOT_ROWS = 2, FMA_IS_FUSED = 0 };
#endif

#include "cpu/simd/types.h"

#if defined(__aarch64__)
#include <arm_neon.h>

INLINE Floats fma_floats(Floats a, Floats b, Floats c) {
    return vfmaq_f32(c, a, b);
}

INLINE Doubles fma_doubles(Doubles a, Doubles b, Doubles c) {
    return vfmaq_f64(c, a, b);
}
#else
// a * b + c, rounded twice: fusing in software would be many times slower.
INLINE Floats fma_floats(Floats a, Floats b, Floats c) {
    return a * b + c;
}

INLINE Doubles fma_doubles(Doubles a, Doubles b, Doubles c) {
    return a * b + c;
}
#endif

INLINE Floats sqrt_floats(Floats x) {
    return (Floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE Doubles sqrt_doubles(Doubles x) {
    return (Doubles){sqrt(x[0]), sqrt(x[1])};
}

// These two keep a NaN in x.
INLINE Doubles at_most(Doubles x, Doubles limit) {
    Longs over = (Longs)(x > limit);
    return (Doubles)((over & (Longs)limit) | (~over & (Longs)x));
}

INLINE Doubles at_least(Doubles x, Doubles limit) {
    return -at_most(-x, -limit);
}

// These two touch only `count` words, from 1 to all. The other lanes load as 0.
INLINE Words load_first_words(const void *from, int count) {
    uint32_t words[WORD_LANES] = {0};
    UNROLL
    for (int64_t i = 0; i < WORD_LANES; i++) {
        if (i < count)
            memcpy(&words[i], (const uint32_t *)from + i, sizeof words[i]);
    }
    return (Words){words[0], words[1], words[2], words[3]};
}

INLINE void store_first_words(void *to, Words x, int count) {
    UNROLL
    for (int64_t i = 0; i < WORD_LANES; i++) {
        uint32_t word = x[i];
        if (i < count)
            memcpy((uint32_t *)to + i, &word, sizeof word);
    }
}

INLINE Doubles load_widened(const float *from) {
    return (Doubles){from[0], from[1]};
}

INLINE void store_narrowed(float *to, Doubles x) {
    to[0] = (float)x[0];
    to[1] = (float)x[1];
}

// These three widen one element into each word.
INLINE Words load_16_bit(const void *from) {
    uint16_t x[WORD_LANES];
    memcpy(x, from, sizeof x);
    return (Words){x[0], x[1], x[2], x[3]};
}

INLINE Words load_8_bit(const void *from) {
    const uint8_t *x = from;
    return (Words){x[0], x[1], x[2], x[3]};
}

INLINE Ints load_signed_8_bit(const void *from) {
    const int8_t *x = from;
    return (Ints){x[0], x[1], x[2], x[3]};
}

// Each index is under 8. A whole vector may be read.
INLINE Floats pick(const float *from, Words indices) {
    return (Floats){from[indices[0]], from[indices[1]], from[indices[2]], from[indices[3]]};
}

// These two narrow each word to an unsigned element, which it must fit.
INLINE void store_16_bit(void *to, Words x) {
    uint16_t elements[] = {(uint16_t)x[0], (uint16_t)x[1], (uint16_t)x[2], (uint16_t)x[3]};
    memcpy(to, elements, sizeof elements);
}

INLINE void store_8_bit(void *to, Words x) {
    uint8_t elements[] = {(uint8_t)x[0], (uint8_t)x[1], (uint8_t)x[2], (uint8_t)x[3]};
    memcpy(to, elements, sizeof elements);
}

// These two interleave the lanes of a and b.
INLINE void zip_floats(Floats a, Floats b, Floats *low, Floats *high) {
    *low = (Floats){a[0], b[0], a[1], b[1]};
    *high = (Floats){a[2], b[2], a[3], b[3]};
}

INLINE void zip_doubles(Doubles a, Doubles b, Doubles *low, Doubles *high) {
    *low = (Doubles){a[0], b[0]};
    *high = (Doubles){a[1], b[1]};
}

#endif
