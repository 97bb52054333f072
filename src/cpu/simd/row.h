// The kernel for one row of A when B is contiguous along its columns. It is bound by memory, so it
// reads a few rows of B from end to end, as the hardware prefetches best, and keeps its sums in L1.
#ifndef TW_CPU_SIMD_ROW_H
#define TW_CPU_SIMD_ROW_H

#include "cpu/simd/vector.h"

enum { ROW_STREAMS = 8, ROW_LENGTH = (16 << 10) / sizeof(Real) };

INLINE void add_rows(Real *sums, const Product *product, int64_t k, int64_t col, int64_t cols,
                     int count) {
    const Real *b = (const Real *)product->b + k * product->b_step + col;
    int64_t b_step = product->b_step;
    Vector a[ROW_STREAMS];
    UNROLL
    for (int i = 0; i < count; i++)
        a[i] = splat(((const Real *)product->a)[(k + i) * product->a_step]);
    int64_t j = 0;
    for (; j + LANES <= cols; j += LANES) {
        Vector sum = load(sums + j);
        UNROLL
        for (int i = 0; i < count; i++)
            sum = multiply_add(a[i], load(b + i * b_step + j), sum);
        store(sums + j, sum);
    }
    if (j < cols) {
        Vector sum = load(sums + j);
        UNROLL
        for (int i = 0; i < count; i++)
            sum = multiply_add(a[i], load_first(b + i * b_step + j, cols - j), sum);
        store(sums + j, sum);
    }
}

FUNCTION void multiply_one_row(const Product *product) {
    for (int64_t col = 0; col < product->cols; col += ROW_LENGTH) {
        _Alignas(CACHE_LINE) Real sums[ROW_LENGTH];
        int64_t cols = smaller(ROW_LENGTH, product->cols - col);
        for (int64_t j = 0; j < cols; j += LANES)
            store(sums + j, splat(0));
        int64_t k = 0;
        for (; k + ROW_STREAMS <= product->depth; k += ROW_STREAMS)
            add_rows(sums, product, k, col, cols, ROW_STREAMS);
        for (; k + ROW_STREAMS / 2 <= product->depth; k += ROW_STREAMS / 2)
            add_rows(sums, product, k, col, cols, ROW_STREAMS / 2);
        for (; k < product->depth; k++)
            add_rows(sums, product, k, col, cols, 1);
        Real *c = (Real *)product->c + col;
        for (int64_t j = 0; j < cols; j += LANES) {
            int64_t count = smaller(LANES, cols - j);
            Vector sum = load(sums + j);
            store_first(c + j, product->add ? sum + load_first(c + j, count) : sum, count);
        }
    }
}

#endif
