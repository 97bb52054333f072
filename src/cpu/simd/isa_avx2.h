// What AVX2 does that C's vector extensions cannot say. isa_portable.h explains the functions.
#ifndef TW_CPU_SIMD_ISA_AVX2_H
#define TW_CPU_SIMD_ISA_AVX2_H

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
enum { SIMD_BYTES = 32, TILE_VECTORS = 2, DOT_ROWS = 2, FMA_IS_FUSED = 1 };

#include "cpu/simd/types.h"

// Selectors for _mm256_permute2f128_*.
enum { BOTH_LOW_HALVES = 0x20, BOTH_HIGH_HALVES = 0x31 };

INLINE Floats fma_floats(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Doubles fma_doubles(Doubles a, Doubles b, Doubles c) {
    return _mm256_fmadd_pd(a, b, c);
}

INLINE Floats sqrt_floats(Floats x) {
    return _mm256_sqrt_ps(x);
}

INLINE Doubles sqrt_doubles(Doubles x) {
    return _mm256_sqrt_pd(x);
}

INLINE Doubles at_most(Doubles x, Doubles limit) {
    return _mm256_min_pd(limit, x);
}

INLINE Doubles at_least(Doubles x, Doubles limit) {
    return _mm256_max_pd(limit, x);
}

INLINE __m256i first_lanes(int count) {
    return (__m256i)((Ints){0, 1, 2, 3, 4, 5, 6, 7} < count);
}

INLINE Words load_first_words(const void *from, int count) {
    return (Words)_mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_first_words(void *to, Words x, int count) {
    _mm256_maskstore_ps(to, first_lanes(count), (__m256)x);
}

INLINE Doubles load_widened(const float *from) {
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
}

INLINE void store_narrowed(float *to, Doubles x) {
    _mm_storeu_ps(to, _mm256_cvtpd_ps(x));
}

INLINE Words load_16_bit(const void *from) {
    return (Words)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

// An instruction set with no such conversion leaves this out, and f16 is decoded from its bits.
#define LOADS_F16
INLINE Floats load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE Floats pick(const float *from, Words indices) {
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(from), (__m256i)indices);
}

INLINE Ints load_signed_8_bit(const void *from) {
    return (Ints)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}

// It extends their signs. Only an instruction set with LOADS_F16 needs it.
INLINE Shorts load_bytes_as_shorts(const void *from) {
    return (Shorts)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}

INLINE Words load_8_bit(const void *from) {
    return (Words)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

INLINE __m128i pack_16_bit(Words x) {
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                            _mm256_extracti128_si256((__m256i)x, 1));
}

INLINE void store_16_bit(void *to, Words x) {
    _mm_storeu_si128(to, pack_16_bit(x));
}

INLINE void store_8_bit(void *to, Words x) {
    __m128i halves = pack_16_bit(x);
    _mm_storeu_si64(to, _mm_packus_epi16(halves, halves));
}

INLINE void zip_floats(Floats a, Floats b, Floats *low, Floats *high) {
    Floats first = _mm256_unpacklo_ps(a, b);
    Floats second = _mm256_unpackhi_ps(a, b);
    *low = _mm256_permute2f128_ps(first, second, BOTH_LOW_HALVES);
    *high = _mm256_permute2f128_ps(first, second, BOTH_HIGH_HALVES);
}

INLINE void zip_doubles(Doubles a, Doubles b, Doubles *low, Doubles *high) {
    Doubles first = _mm256_unpacklo_pd(a, b);
    Doubles second = _mm256_unpackhi_pd(a, b);
    *low = _mm256_permute2f128_pd(first, second, BOTH_LOW_HALVES);
    *high = _mm256_permute2f128_pd(first, second, BOTH_HIGH_HALVES);
}

#endif
