// The kernel for a few rows of A when B is contiguous along k: tiles of dot products, which read B
// where it lies, once, and need no transposition.
#ifndef TW_CPU_SIMD_DOT_H
#define TW_CPU_SIMD_DOT_H

#include "cpu/simd/vector.h"

enum { DOT_COLS = 4, DOT_ROWS = VECTOR_REGISTERS / 8 };
enum { DOT_SUMS = DOT_ROWS * DOT_COLS };
_Static_assert(DOT_SUMS % LANES == 0, "a tile's sums fill whole vectors");

// Lane i of the result is the sum of the lanes of x[i].
INLINE Vector sum_each(Vector x[LANES]) {
    UNROLL
    for (int round = 1; round <= __builtin_ctz(LANES); round++) {
        int count = LANES >> round;
        UNROLL
        for (int i = 0; i < count; i++) {
            Vector low;
            Vector high;
            zip(x[i], x[i + count], &low, &high);
            x[i] = low + high;
        }
    }
    return x[0];
}

INLINE void dot_step(const Real *a, int64_t a_row, const Real *b[DOT_COLS], int64_t k, int rows,
                     int64_t lanes, Vector sums[DOT_SUMS]) {
    Vector columns[DOT_COLS];
    UNROLL
    for (int j = 0; j < DOT_COLS; j++)
        columns[j] = lanes == LANES ? load(b[j] + k) : load_first(b[j] + k, lanes);
    UNROLL
    for (int i = 0; i < rows; i++) {
        const Real *from = a + i * a_row + k;
        Vector row = lanes == LANES ? load(from) : load_first(from, lanes);
        UNROLL
        for (int j = 0; j < DOT_COLS; j++)
            sums[i * DOT_COLS + j] = multiply_add(row, columns[j], sums[i * DOT_COLS + j]);
    }
}

INLINE void dot_tile(const Product *product, int64_t row, int64_t col, int rows) {
    // Columns past the edge repeat the last one, and are not stored.
    int64_t cols = smaller(DOT_COLS, product->cols - col);
    const Real *a = (const Real *)product->a + row * product->a_row;
    const Real *b[DOT_COLS];
    UNROLL
    for (int j = 0; j < DOT_COLS; j++)
        b[j] = (const Real *)product->b + (col + smaller(j, cols - 1)) * product->b_panel;

    Vector sums[DOT_SUMS];
    UNROLL
    for (int i = 0; i < DOT_SUMS; i++)
        sums[i] = splat(0);
    int64_t k = 0;
    for (; k + LANES <= product->depth; k += LANES)
        dot_step(a, product->a_row, b, k, rows, LANES, sums);
    if (k < product->depth)
        dot_step(a, product->a_row, b, k, rows, (product->depth - k) % LANES, sums);

    Real totals[DOT_SUMS];
    UNROLL
    for (int i = 0; i < rows * DOT_COLS; i += LANES)
        store(totals + i, sum_each(sums + i));
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        Real *c = (Real *)product->c + (row + i) * product->c_row + col;
        for (int64_t j = 0; j < cols; j++)
            c[j] = product->add ? c[j] + totals[i * DOT_COLS + j] : totals[i * DOT_COLS + j];
    }
}

FUNCTION void multiply_along_k(const Product *product) {
    for (int64_t col = 0; col < product->cols; col += DOT_COLS) {
        for (int64_t row = 0; row < product->rows; row += DOT_ROWS) {
            int64_t rows = product->rows - row;
            if (rows >= DOT_ROWS)
                dot_tile(product, row, col, DOT_ROWS);
            else if (rows == 3 && DOT_ROWS > 3)
                dot_tile(product, row, col, 3);
            else if (rows == 2 && DOT_ROWS > 2)
                dot_tile(product, row, col, 2);
            else
                dot_tile(product, row, col, 1);
        }
    }
}

#endif
