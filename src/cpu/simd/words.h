// Packs bf16 or s8 as words, for the kernels that multiply them without widening. AVX-512 only.
#ifndef TW_CPU_SIMD_WORDS_H
#define TW_CPU_SIMD_WORDS_H

#define REAL_BITS 32
#include "cpu/simd/isa_avx512.h"
#include "cpu/simd/vector.h"

enum { WORDS_AHEAD = 2 };

// The rows of k to pack. Whatever lies outside them reads as 0.
typedef struct {
    Matrix from;
    int64_t count;
    int64_t depth;
    int size; // of an element
} Source;

INLINE Reals load_words_along_k(Source s, int64_t row, int64_t word) {
    if (row >= s.count)
        return splat(0);
    const int64_t bytes = min64(s.depth * s.size - word * WORD_BYTES, SIMD_BYTES);
    const char *from = s.from.data + row * s.from.row * s.size + word * WORD_BYTES;
    return (Reals)_mm512_maskz_loadu_epi8(UINT64_MAX >> (SIMD_BYTES - bytes), from);
}

// Up to a vector of elements that are `step` apart, each at the bottom of its lane.
INLINE Words load_elements(const char *from, int64_t step, int count, int size) {
    if (step == 1 && size == 1)
        return (Words)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), from));
    if (step == 1)
        return (Words)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), from));
    uint32_t lanes[LANES] = {0};
    for (int i = 0; i < count; i++)
        memcpy(&lanes[i], from + i * step * size, (size_t)size);
    return (Words)load(lanes);
}

INLINE Reals load_words_across_k(Source s, int64_t row, int64_t word) {
    const int count = (int)min64(s.count - row, LANES);
    Words words = {0};
    UNROLL
    for (int i = 0; i < WORD_BYTES / s.size; i++) {
        const int64_t k = word * (WORD_BYTES / s.size) + i;
        if (k < s.depth)
            words |= load_elements(s.from.data + (row * s.from.row + k * s.from.col) * s.size,
                                   s.from.row, count, s.size)
                     << 8 * s.size * i;
    }
    return (Reals)words;
}

// Vectors are loaded the way that the source is contiguous. A row wants them along k, and a panel
// across it, so if the two ways differ, they are transposed a square at a time.
INLINE void pack_rows(Real *to, int64_t step, Source s, int64_t words) {
    for (int64_t row = 0; s.from.col == 1 && row < s.count; row++)
        for (int64_t word = 0; word < words; word += LANES)
            store(to + row * step + word, load_words_along_k(s, row, word));
    for (int64_t word = 0; s.from.col != 1 && word < words; word += LANES) {
        for (int64_t row = 0; row < s.count; row += LANES) {
            Reals square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = load_words_across_k(s, row, word + i);
            transpose_square(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                if (row + i < s.count)
                    store(to + (row + i) * step + word, square[i]);
        }
    }
}

// Each k of a panel is a short run on a page of its own, which the hardware cannot foresee.
INLINE void prefetch_across_k(Source s, int64_t word) {
    for (int64_t i = 0; i < WORD_BYTES && s.from.row == 1; i += s.size)
        for (int64_t j = 0; j <= s.count * s.size; j += CACHE_LINE)
            prefetch((uintptr_t)s.from.data +
                     (uintptr_t)((word * WORD_BYTES + i) * s.from.col + j));
}

INLINE void pack_panels(Real *to, int64_t width, Source s, int64_t words, uint32_t flip) {
    for (int64_t word = 0; s.from.col != 1 && word < words; word++) {
        prefetch_across_k(s, word + WORDS_AHEAD);
        for (int64_t panel = 0; panel < s.count; panel += width)
            for (int64_t j = 0; j < min64(width, s.count - panel); j += LANES)
                store(to + panel * words + word * width + j,
                      (Reals)((Words)load_words_across_k(s, panel + j, word) ^ flip));
    }
    for (int64_t row = 0; s.from.col == 1 && row < s.count; row += LANES) {
        Real *column = to + row / width * width * words + row % width;
        for (int64_t word = 0; word < words; word += LANES) {
            Reals square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = load_words_along_k(s, row + i, word);
            transpose_square(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                store(column + (word + i) * width, (Reals)((Words)square[i] ^ flip));
        }
    }
}

// Does a WordKernel's packing. The bits in `flip` are inverted in each word of a panel.
INLINE void pack_words(void *to, int64_t step, Source s, bool as_panels, uint32_t flip) {
    const int64_t words = words_of(s.depth, s.from.dtype);
    if (as_panels)
        pack_panels(to, step, s, words, flip);
    else
        pack_rows(to, step, s, words);
}

INLINE Reals broadcast_word(const void *from) {
    uint32_t word = 0;
    memcpy(&word, from, sizeof word);
    return (Reals)splat_word(word);
}

#endif
