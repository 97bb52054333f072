// Gathers the kernels of one instruction set and one Real, under the name that KERNELS gives.
#ifndef TW_CPU_SIMD_TABLE_H
#define TW_CPU_SIMD_TABLE_H

#include "cpu/simd/blocks.h"
#include "cpu/simd/bricks.h"
#include "cpu/simd/dot.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/totals.h"

const Kernels KERNELS = {
    .real = REAL_DTYPE,
    .lanes = LANES,
    .tile_cols = TILE_COLS,
    .multiply = multiply,
    .multiply_along_k = multiply_along_k,
    .multiply_narrow_row = multiply_narrow_row,
#if REAL_BITS == 32
    .multiply_bricks = multiply_bricks,
    .unpack = unpack_bricks,
#endif
    .load = load_block,
    .store = store_block,
    .apply = apply,
    .reduce_blocks = reduce_blocks,
    .reduce_rows = reduce_rows,
    .reduce_cols = reduce_cols,
    .reduce_line = reduce_line,
    .add_integers = add_integers,
};

#endif
