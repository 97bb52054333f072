// block_sum and block_max over a chunk, which starts where a block of columns does.
#ifndef TW_CPU_SIMD_BLOCKS_H
#define TW_CPU_SIMD_BLOCKS_H

#include "cpu/simd/operators.h"

// Folds a block's upper half into its lower, again and again. That order is the same whatever the
// vectors' width. In the last folds the upper lanes hold rubbish, which never reaches lane 0.
INLINE Real fold_block(bool adds, Real *terms, int width) {
    for (int half = width / 2; half > 0; half /= 2) {
        for (int j = 0; j < half; j += LANES) {
            const Reals low = load(terms + j);
            const Reals high = load(terms + j + half);
            store(terms + j, adds ? low + high : maximum(low, high));
        }
    }
    return terms[0];
}

FUNCTION void reduce_blocks(const Node *node, const Value *to, const Value *from, int64_t rows,
                            int64_t cols) {
    const bool adds = node->op == OP_BLOCK_SUM;
    const int width = 1 << node->index;
    Real terms[(1 << MOST_BLOCK_SHIFT) + 2 * LANES] = {0};
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t first = 0; first < cols; first += width) {
            const int count = (int)min64(width, cols - first);
            if (from->col)
                memcpy(terms, value_at(*from, i, first), (size_t)count * sizeof *terms);
            for (int j = from->col ? count : 0; j < width; j++)
                terms[j] = j < count ? *value_at(*from, i, 0) : adds ? 0 : (Real)-INFINITY;
            const Real total = fold_block(adds, terms, width);
            Real *results = value_at(*to, i, first);
            for (int j = 0; j < count; j++)
                results[j] = total;
        }
    }
}

#endif
