// The register kernel on fours of s8. Its instruction takes one factor as unsigned. So B is packed
// with each top bit flipped, which adds 128, and 128 times each row of A is taken off afterwards.
// The sums wrap, so the result is exact.
#include "cpu/kernels.h"

#if defined(HAS_WORD_KERNELS)
#include "cpu/simd/words.h"

#include "cpu/simd/tile.h"

static const uint32_t TOP_BITS = 0x80808080;

INLINE Reals broadcast(const Real *from) {
    return broadcast_word(from);
}

INLINE Reals add_products(Reals a, Reals b, Reals sums) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(b), "v"(a));
    return sums;
}

INLINE Reals add_sums(Reals x, Reals y) {
    return (Reals)((Words)x + (Words)y);
}

FUNCTION void pack(void *to, int64_t step, const Matrix *from, int64_t count, int64_t depth,
                   bool as_panels) {
    pack_words(to, step, (Source){*from, count, depth, 1}, as_panels, TOP_BITS);
}

FUNCTION void multiply(const Product *product) {
    multiply_tiles(product);
    for (int64_t i = 0; i < product->rows; i++) {
        const Real *a = (const Real *)product->a + i * product->a_row;
        Real *c = (Real *)product->c + i * product->c_row;
        Reals parts = splat(0);
        for (int64_t word = 0; word < product->depth; word += LANES)
            parts = add_products(load(a + word), (Reals)splat_word(TOP_BITS), parts);
        const uint32_t excess = (uint32_t)_mm512_reduce_add_epi32((__m512i)parts);
        for (int64_t j = 0; j < product->cols; j += LANES) {
            const int64_t count = min64(LANES, product->cols - j);
            store_first(c + j, (Reals)((Words)load_first(c + j, count) - excess), count);
        }
    }
}

const WordKernel VNNI_S8 = {"vpdpbusd", TILE_ROWS, TILE_COLS, 0.5, pack, multiply};
#endif
