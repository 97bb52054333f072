// What AVX-512 does that C's vector extensions cannot say. isa_portable.h explains the functions.
#ifndef TW_CPU_SIMD_ISA_AVX512_H
#define TW_CPU_SIMD_ISA_AVX512_H

#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma")))
enum { SIMD_BYTES = 64, TILE_VECTORS = 4, DOT_ROWS = 4, FMA_IS_FUSED = 1 };

#include "cpu/simd/types.h"

INLINE Floats fma_floats(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Doubles fma_doubles(Doubles a, Doubles b, Doubles c) {
    return _mm512_fmadd_pd(a, b, c);
}

INLINE Floats sqrt_floats(Floats x) {
    return _mm512_sqrt_ps(x);
}

INLINE Doubles sqrt_doubles(Doubles x) {
    return _mm512_sqrt_pd(x);
}

INLINE Doubles at_most(Doubles x, Doubles limit) {
    return _mm512_min_pd(limit, x);
}

INLINE Doubles at_least(Doubles x, Doubles limit) {
    return _mm512_max_pd(limit, x);
}

INLINE __mmask16 first_lanes(int count) {
    return (__mmask16)((1U << count) - 1);
}

INLINE Words load_first_words(const void *from, int count) {
    return (Words)_mm512_maskz_loadu_ps(first_lanes(count), from);
}

INLINE void store_first_words(void *to, Words x, int count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), (__m512)x);
}

INLINE Doubles load_widened(const float *from) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
}

INLINE void store_narrowed(float *to, Doubles x) {
    _mm256_storeu_ps(to, _mm512_cvtpd_ps(x));
}

INLINE Words load_16_bit(const void *from) {
    return (Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

#define LOADS_F16
INLINE Floats load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

// Each lane is the table's lane that the low four bits of its index name.
#define LOOKS_UP
INLINE Floats look_up(Floats table, Words indices) {
    return _mm512_permutexvar_ps((__m512i)indices, table);
}

INLINE Floats pick(const float *from, Words indices) {
    return look_up(_mm512_loadu_ps(from), indices);
}

INLINE Ints load_signed_8_bit(const void *from) {
    return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

INLINE Shorts load_bytes_as_shorts(const void *from) {
    return (Shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

INLINE Words load_8_bit(const void *from) {
    return (Words)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE void store_16_bit(void *to, Words x) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x));
}

INLINE void store_8_bit(void *to, Words x) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x));
}

INLINE void zip_floats(Floats a, Floats b, Floats *low, Floats *high) {
    Ints order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    *low = _mm512_permutex2var_ps(a, (__m512i)order, b);
    *high = _mm512_permutex2var_ps(a, (__m512i)(order + WORD_LANES / 2), b);
}

INLINE void zip_doubles(Doubles a, Doubles b, Doubles *low, Doubles *high) {
    Longs order = {0, 8, 1, 9, 2, 10, 3, 11};
    *low = _mm512_permutex2var_pd(a, (__m512i)order, b);
    *high = _mm512_permutex2var_pd(a, (__m512i)(order + DOUBLE_LANES / 2), b);
}

#endif
