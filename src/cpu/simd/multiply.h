// The register kernel on Reals.
#ifndef TW_CPU_SIMD_MULTIPLY_H
#define TW_CPU_SIMD_MULTIPLY_H

#include "cpu/simd/row.h"
#include "cpu/simd/tile.h"

INLINE Reals broadcast(const Real *from) {
    return splat(*from);
}

INLINE Reals add_products(Reals a, Reals b, Reals sums) {
    return multiply_add(a, b, sums);
}

INLINE Reals add_sums(Reals x, Reals y) {
    return x + y;
}

FUNCTION void multiply(const Product *product) {
    const bool unpacked = product->b_panel == TILE_COLS;
    if (product->b_dtype != REAL_DTYPE ||
        (product->rows == 1 && unpacked && product->cols > TILE_COLS))
        multiply_one_row(product);
    else
        multiply_tiles(product);
}

#endif
