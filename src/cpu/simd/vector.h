// Vectors of Reals, whichever the instruction set and the Real.
#ifndef TW_CPU_SIMD_VECTOR_H
#define TW_CPU_SIMD_VECTOR_H

#include "cpu/simd/types.h"

#if REAL_BITS == 32
#define multiply_add fma_floats
#define square_root sqrt_floats
#define zip zip_floats
#else
#define multiply_add fma_doubles
#define square_root sqrt_doubles
#define zip zip_doubles
#endif

enum { WORDS_PER_REAL = WORD_LANES / LANES, LINE_REALS = CACHE_LINE / sizeof(Real) };

// Lanes of a where the comparison holds, and of b elsewhere.
#define CHOOSE(comparison, a, b) \
    ((__typeof__(a))choose_words((Words)(comparison), (Words)(a), (Words)(b)))

INLINE Words choose_words(Words mask, Words a, Words b) {
    return (mask & a) | (~mask & b);
}

// Subtracting 0 changes no value, not even -0, so these two compile to a broadcast.
INLINE Reals splat(Real x) {
    return x - (Reals){0};
}

INLINE Doubles splat_double(double x) {
    return x - (Doubles){0};
}

INLINE Words splat_word(uint32_t x) {
    return x + (Words){0};
}

INLINE Longs bits_of(Doubles x) {
    return (Longs)x;
}

INLINE Doubles from_bits(Longs bits) {
    return (Doubles)bits;
}

// Only a NaN fails to be at most infinity.
#define IS_NAN(x) (~((x) <= INFINITY))

INLINE Reals load(const void *from) {
    Reals x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(void *to, Reals x) {
    memcpy(to, &x, sizeof x);
}

INLINE Reals load_first(const Real *from, int64_t count) {
    return (Reals)load_first_words(from, (int)count * WORDS_PER_REAL);
}

INLINE Reals load_some(const Real *from, int64_t lanes) {
    return lanes == LANES ? load(from) : load_first(from, lanes);
}

INLINE void store_first(Real *to, Reals x, int64_t count) {
    store_first_words(to, (Words)x, (int)count * WORDS_PER_REAL);
}

// DOUBLE_LANES Reals, as doubles.
INLINE Doubles load_doubles(const Real *from) {
#if REAL_BITS == 32
    return load_widened(from);
#else
    return load(from);
#endif
}

INLINE void store_doubles(Real *to, Doubles x) {
#if REAL_BITS == 32
    store_narrowed(to, x);
#else
    store(to, x);
#endif
}

// For a prefetch, which is harmless outside an operand, where a pointer would be undefined.
INLINE uintptr_t address_of(const Real *from, int64_t offset) {
    return (uintptr_t)from + (uintptr_t)offset * sizeof(Real);
}

INLINE void prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address);
}

// This leaves the line in L2.
INLINE void prefetch_far(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2);
}

// A perfect shuffle rotates the bits of each element's index by one place, so log2(LANES) of them
// exchange the row's bits with the column's.
INLINE void transpose_square(Reals rows[LANES]) {
    UNROLL
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        Reals next[LANES];
        UNROLL
        for (int64_t i = 0; i < LANES / 2; i++)
            zip(rows[i], rows[i + LANES / 2], &next[2 * i], &next[2 * i + 1]);
        UNROLL
        for (int i = 0; i < LANES; i++)
            rows[i] = next[i];
    }
}

#endif
