// The kernel for a few rows of A when B is contiguous along k: tiles of dot products, which read B
// where it lies, once, and need no transposition.
#ifndef TW_CPU_SIMD_DOT_H
#define TW_CPU_SIMD_DOT_H

#include "cpu/simd/widen.h"

enum { DOT_COLS = 4 };
enum { DOT_SUMS = DOT_ROWS * DOT_COLS, SHORT_DEPTH = 4 * LANES };
_Static_assert(DOT_SUMS % LANES == 0, "a tile's sums fill whole vectors");

// Lane i of the result is the sum of the lanes of x[i].
INLINE Reals sum_each(Reals x[LANES]) {
    UNROLL
    for (int round = 1; round <= __builtin_ctz(LANES); round++) {
        int count = LANES >> round;
        UNROLL
        for (int i = 0; i < count; i++) {
            Reals low;
            Reals high;
            zip(x[i], x[i + count], &low, &high);
            x[i] = low + high;
        }
    }
    return x[0];
}

// The same for one vector, in the same order. Every lane has the sum.
INLINE Reals sum_lanes(Reals x) {
    UNROLL
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        Reals low;
        Reals high;
        zip(x, x, &low, &high);
        x = low + high;
    }
    return x;
}

// Sum number i * cols + j is of a[i] and b[j].
typedef struct {
    const Real *a[DOT_ROWS];
    const void *b[DOT_SUMS];
} DotTile;

// Constants in each copy of the kernel.
typedef struct {
    tw_dtype b_dtype;
    int rows;
    int cols;
} DotShape;

INLINE void dot_step(const DotTile *tile, DotShape shape, int64_t k, int64_t lanes,
                     Reals sums[DOT_SUMS]) {
    Reals b[DOT_SUMS];
    UNROLL
    for (int j = 0; j < shape.cols; j++)
        b[j] = load_b(shape.b_dtype, tile->b[j], k, lanes);
    UNROLL
    for (int i = 0; i < shape.rows; i++) {
        Reals a = load_some(tile->a[i] + k, lanes);
        UNROLL
        for (int j = 0; j < shape.cols; j++)
            sums[i * shape.cols + j] = multiply_add(a, b[j], sums[i * shape.cols + j]);
    }
}

INLINE void dot_tile(const Product *product, tw_dtype dtype, int64_t row, int64_t col, int rows,
                     int cols) {
    // Columns past the edge repeat the last one, and are not stored.
    int64_t inside = min64(cols, product->cols - col);
    DotTile tile;
    const DotShape shape = {dtype, rows, cols};
    UNROLL
    for (int i = 0; i < rows; i++)
        tile.a[i] = (const Real *)product->a + (row + i) * product->a_row;
    UNROLL
    for (int j = 0; j < cols; j++)
        tile.b[j] = element_at(dtype, product->b, (col + min64(j, inside - 1)) * product->b_panel);

    Reals sums[DOT_SUMS];
    UNROLL
    for (int i = 0; i < DOT_SUMS; i++)
        sums[i] = splat(0);
    // Columns that are read side by side make poor streams for the hardware to prefetch. So each
    // line that is read asks for the same line of a later column.
    const int size = KNOWN_DTYPES[dtype].bits / 8;
    const int64_t depth = product->depth;
    const uintptr_t ahead = (uintptr_t)(product->cols_ahead * product->b_panel * size);
    int64_t k = 0;
    for (; ahead && row == 0 && k + CACHE_LINE / size <= depth; k += CACHE_LINE / size) {
        UNROLL
        for (int j = 0; j < cols; j++)
            prefetch_far((uintptr_t)element_at(dtype, tile.b[j], k) + ahead);
        for (int i = 0; i < CACHE_LINE / size; i += LANES)
            dot_step(&tile, shape, k + i, LANES, sums);
    }
    UNROLL
    for (int j = 0; j < cols; j++)
        if (ahead && row == 0)
            prefetch_far((uintptr_t)element_at(dtype, tile.b[j], k) + ahead);
    for (; k + LANES <= depth; k += LANES)
        dot_step(&tile, shape, k, LANES, sums);
    if (k < product->depth)
        dot_step(&tile, shape, k, (product->depth - k) % LANES, sums);

    Real totals[DOT_SUMS];
    UNROLL
    for (int i = 0; i < rows * cols; i += LANES)
        store(totals + i, rows * cols == 1 ? sum_lanes(sums[0]) : sum_each(sums + i));
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        Real *c = (Real *)product->c + (row + i) * product->c_row + col;
        if (inside == cols && !product->add) {
            memcpy(c, totals + i * cols, (size_t)cols * sizeof *c);
            continue;
        }
        for (int64_t j = 0; j < inside; j++)
            c[j] = product->add ? c[j] + totals[i * cols + j] : totals[i * cols + j];
    }
}

// ---- One row, and dense columns of at most half a vector ----

enum { RIFFLE_COLS = 2 * LANES, MOST_RIFFLE_DEPTH = LANES / 2 };

// A riffle of n elements moves the one at i to 2i mod (n - 1). So log2(RIFFLE_COLS) of them
// transpose that many columns of any depth, after which each lane has a sum of its own.
INLINE void riffle_tile(const Real *a, const Real *b, Real *c, bool add, int depth) {
    Reals x[2 * MOST_RIFFLE_DEPTH];
    UNROLL
    for (int64_t i = 0; i < depth + depth; i++)
        x[i] = load(b + i * LANES);
    UNROLL
    for (int round = 0; round < __builtin_ctz(RIFFLE_COLS); round++) {
        Reals riffled[2 * MOST_RIFFLE_DEPTH];
        UNROLL
        for (int64_t i = 0; i < depth; i++)
            zip(x[i], x[i + depth], &riffled[2 * i], &riffled[2 * i + 1]);
        UNROLL
        for (int i = 0; i < 2 * depth; i++)
            x[i] = riffled[i];
    }
    UNROLL
    for (int64_t half = 0; half < 2; half++) {
        Reals sum = splat(0);
        UNROLL
        for (int64_t k = 0; k < depth; k++)
            sum = multiply_add(splat(a[k]), x[2 * k + half], sum);
        store(c + half * LANES, add ? sum + load(c + half * LANES) : sum);
    }
}

// The last columns go through padded copies, so that they are summed as the others are.
INLINE void riffle_row(const Product *product, int depth) {
    const Real *b = product->b;
    Real *c = product->c;
    int64_t cols = product->cols;
    for (; cols >= RIFFLE_COLS; cols -= RIFFLE_COLS) {
        riffle_tile(product->a, b, c, product->add, depth);
        b += (int64_t)RIFFLE_COLS * depth;
        c += RIFFLE_COLS;
    }
    if (cols == 0)
        return;
    Real last_b[RIFFLE_COLS * MOST_RIFFLE_DEPTH] = {0};
    Real last_c[RIFFLE_COLS];
    memcpy(last_b, b, (size_t)(cols * depth) * sizeof *b);
    riffle_tile(product->a, last_b, last_c, false, depth);
    for (int64_t j = 0; j < cols; j++)
        c[j] = product->add ? c[j] + last_c[j] : last_c[j];
}

FUNCTION void multiply_short_columns(const Product *product) {
    UNROLL
    for (int depth = 2; depth <= MOST_RIFFLE_DEPTH; depth++) {
        if (product->depth == depth)
            riffle_row(product, depth);
    }
}

INLINE void dot_columns(const Product *product, tw_dtype dtype) {
    int64_t col = 0;
    // Short sums spend their time adding up lanes, which costs least for a full set of them.
    if (dtype == REAL_DTYPE && product->rows == 1 && product->depth <= SHORT_DEPTH) {
        for (; col + DOT_SUMS <= product->cols; col += DOT_SUMS)
            dot_tile(product, dtype, 0, col, 1, DOT_SUMS);
    }
    for (; col < product->cols; col += DOT_COLS) {
        for (int64_t row = 0; row < product->rows; row += DOT_ROWS) {
            int64_t rows = product->rows - row;
            if (rows >= DOT_ROWS)
                dot_tile(product, dtype, row, col, DOT_ROWS, DOT_COLS);
            else if (rows == 3 && DOT_ROWS > 3)
                dot_tile(product, dtype, row, col, 3, DOT_COLS);
            else if (rows == 2 && DOT_ROWS > 2)
                dot_tile(product, dtype, row, col, 2, DOT_COLS);
            else if (col + 1 < product->cols)
                dot_tile(product, dtype, row, col, 1, DOT_COLS);
            else
                dot_tile(product, dtype, row, col, 1, 1);
        }
    }
}

FUNCTION void dot_narrow_columns(const Product *product) {
    CALL_FOR_NARROW_B(dot_columns, product);
}

FUNCTION void dot_real_columns(const Product *product) {
    dot_columns(product, REAL_DTYPE);
}

// A batch may have a million single dot products, which should not pay for entering the long loops.
FUNCTION void multiply_along_k(const Product *product) {
    if (product->b_dtype != REAL_DTYPE)
        dot_narrow_columns(product);
    else if (product->rows == 1 && product->cols == 1)
        dot_tile(product, REAL_DTYPE, 0, 0, 1, 1);
    else if (product->dense_columns && product->depth <= MOST_RIFFLE_DEPTH)
        multiply_short_columns(product);
    else
        dot_real_columns(product);
}

#endif
