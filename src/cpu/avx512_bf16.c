// The register kernel on pairs of bf16.
#include "cpu/kernels.h"

#if defined(HAS_WORD_KERNELS)
#include "cpu/simd/words.h"

#include "cpu/simd/tile.h"

INLINE Reals broadcast(const Real *from) {
    return broadcast_word(from);
}

INLINE Reals add_products(Reals a, Reals b, Reals sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(b), "v"(a));
    return sums;
}

INLINE Reals add_sums(Reals x, Reals y) {
    return x + y;
}

FUNCTION void pack(void *to, int64_t step, const Matrix *from, int64_t count, int64_t depth,
                   bool as_panels) {
    pack_words(to, step, (Source){*from, count, depth, 2}, as_panels, 0);
}

FUNCTION void multiply(const Product *product) {
    multiply_tiles(product);
}

const WordKernel AVX512_BF16 = {"vdpbf16ps", TILE_ROWS, TILE_COLS, 0.5, pack, multiply};
#endif
