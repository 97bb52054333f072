// The kernel for one row of A when B is contiguous along its columns. It is bound by memory, so it
// reads a few rows of B from end to end, as the hardware prefetches best, and keeps its sums in L1.
#ifndef TW_CPU_SIMD_ROW_H
#define TW_CPU_SIMD_ROW_H

#include "cpu/simd/widen.h"

enum { ROW_STREAMS = 8, ROW_LENGTH = (16 << 10) / sizeof(Real) };

INLINE void add_rows(Real *sums, const Product *product, tw_dtype dtype, int64_t k, int64_t col,
                     int64_t cols, int count) {
    const void *b = element_at(dtype, product->b, k * product->b_step + col);
    int64_t b_step = product->b_step;
    Reals a[ROW_STREAMS];
    UNROLL
    for (int i = 0; i < count; i++)
        a[i] = splat(((const Real *)product->a)[(k + i) * product->a_step]);
    int64_t j = 0;
    for (; j + LANES <= cols; j += LANES) {
        Reals sum = load(sums + j);
        UNROLL
        for (int i = 0; i < count; i++)
            sum = multiply_add(a[i], load_b(dtype, b, i * b_step + j, LANES), sum);
        store(sums + j, sum);
    }
    if (j < cols) {
        Reals sum = load(sums + j);
        UNROLL
        for (int i = 0; i < count; i++)
            sum = multiply_add(a[i], load_b(dtype, b, i * b_step + j, (cols - j) % LANES), sum);
        store(sums + j, sum);
    }
}

INLINE void stream_rows(const Product *product, tw_dtype dtype) {
    for (int64_t col = 0; col < product->cols; col += ROW_LENGTH) {
        _Alignas(CACHE_LINE) Real sums[ROW_LENGTH];
        int64_t cols = min64(ROW_LENGTH, product->cols - col);
        for (int64_t j = 0; j < cols; j += LANES)
            store(sums + j, splat(0));
        int64_t k = 0;
        for (; k + ROW_STREAMS <= product->depth; k += ROW_STREAMS)
            add_rows(sums, product, dtype, k, col, cols, ROW_STREAMS);
        for (; k + ROW_STREAMS / 2 <= product->depth; k += ROW_STREAMS / 2)
            add_rows(sums, product, dtype, k, col, cols, ROW_STREAMS / 2);
        for (; k < product->depth; k++)
            add_rows(sums, product, dtype, k, col, cols, 1);
        Real *c = (Real *)product->c + col;
        for (int64_t j = 0; j < cols; j += LANES) {
            int64_t count = min64(LANES, cols - j);
            Reals sum = load(sums + j);
            store_first(c + j, product->add ? sum + load_first(c + j, count) : sum, count);
        }
    }
}

FUNCTION void multiply_one_row(const Product *product) {
    if (product->b_dtype == REAL_DTYPE)
        stream_rows(product, REAL_DTYPE);
    else
        CALL_FOR_NARROW_B(stream_rows, product);
}

enum { CHAINS = 8 };

// Where B's rows are dense and short, one vector holds several. This sums all but the last few of
// them into *sum, and returns how many that was.
INLINE int64_t add_dense_rows(const Product *product, Reals *sum) {
    int64_t k = 0;
#if REAL_BITS == 32
    const int cols = (int)product->cols;
    const int64_t step = LANES / cols;
    if (product->a_step != 1 || product->b_step != cols || cols < 2 || step < 2)
        return 0;
    Words rows;
    Reals sums[CHAINS] = {0};
    for (int i = 0; i < LANES; i++)
        rows[i] = (uint32_t)(i / cols);
    for (; k + CHAINS * step + LANES <= product->depth; k += CHAINS * step) {
        UNROLL
        for (int i = 0; i < CHAINS; i++)
            sums[i] = multiply_add(pick((const Real *)product->a + k + i * step, rows),
                                   load((const Real *)product->b + (k + i * step) * cols), sums[i]);
    }
    UNROLL
    for (int i = 1; i < CHAINS; i++)
        sums[0] += sums[i];
    for (int i = 0; i < step * cols; i++)
        (*sum)[i % cols] += sums[0][i];
#else
    (void)product;
    (void)sum;
#endif
    return k;
}

// A row that fits in one vector would wait for each multiply-add in turn. So each element has
// several chains, which share k among them.
FUNCTION void multiply_narrow_row(const Product *product) {
    const Real *a = product->a;
    const Real *b = product->b;
    int64_t a_step = product->a_step;
    int64_t b_step = product->b_step;
    int64_t cols = product->cols;
    Reals sums[CHAINS];
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        sums[i] = splat(0);
    int64_t k = add_dense_rows(product, &sums[0]);
    for (; k + CHAINS <= product->depth; k += CHAINS) {
        UNROLL
        for (int i = 0; i < CHAINS; i++) {
            Reals row = load_first(b + (k + i) * b_step, cols);
            sums[i] = multiply_add(splat(a[(k + i) * a_step]), row, sums[i]);
        }
    }
    Reals sum = sums[0];
    UNROLL
    for (int i = 1; i < CHAINS; i++)
        sum += sums[i];
    for (; k < product->depth; k++)
        sum = multiply_add(splat(a[k * a_step]), load_first(b + k * b_step, cols), sum);
    store_first(product->c, product->add ? sum + load_first(product->c, cols) : sum, cols);
}

#endif
