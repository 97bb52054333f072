// Moves blocks between tensors of any dtype and strides and dense rows of Reals. This is both the
// packing of A and B and the epilogue's loads and stores.
#ifndef TW_CPU_SIMD_COPY_H
#define TW_CPU_SIMD_COPY_H

#include "cpu/simd/convert.h"

// Room for one vector's elements in any dtype.
typedef union {
    char bytes[LANES * sizeof(double)];
    Reals aligned;
} Staging;

INLINE void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step,
                          int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step * (int64_t)size, from + i * from_step * (int64_t)size, size);
}

INLINE void copy_strided(char *to, int64_t to_step, const char *from, int64_t from_step,
                         int64_t count, int64_t size) {
    if (size == 1)
        copy_elements(to, to_step, from, from_step, count, 1);
    else if (size == 2)
        copy_elements(to, to_step, from, from_step, count, 2);
    else if (size == 4)
        copy_elements(to, to_step, from, from_step, count, 4);
    else
        copy_elements(to, to_step, from, from_step, count, 8);
}

// Up to a vector of elements, `step` apart.
FUNCTION Reals gather(tw_dtype dtype, const char *from, int64_t step, int64_t count) {
    Staging staging = {{0}};
    copy_strided(staging.bytes, 1, from, step, step == 0 ? 1 : count, dtype_size(dtype));
    Reals x = load_as(dtype, staging.bytes);
    return step == 0 ? splat(x[0]) : x;
}

FUNCTION void scatter(tw_dtype dtype, char *to, int64_t step, int64_t count, Reals x) {
    Staging staging = {{0}};
    store_as(dtype, staging.bytes, x);
    copy_strided(to, step, staging.bytes, 1, count, dtype_size(dtype));
}

INLINE void load_rows_as(tw_dtype dtype, Real *to, int64_t to_row, Matrix from, int64_t rows,
                         int64_t cols) {
    int64_t size = dtype == REAL_DTYPE ? (int64_t)sizeof(Real) : dtype_size(dtype);
    int64_t adjacent = from.col == 1 ? cols / LANES * LANES : 0;
    for (int64_t i = 0; i < rows; i++) {
        const char *row = from.data + i * from.row * size;
        for (int64_t j = 0; j < adjacent; j += LANES) {
            // Converting is slow enough to hide the wait for the next row.
            if (dtype != REAL_DTYPE)
                prefetch((uintptr_t)(row + j * size) + (uintptr_t)(from.row * size));
            store(to + i * to_row + j, load_as(dtype, row + j * size));
        }
        for (int64_t j = adjacent; j < cols; j += LANES) {
            const char *rest = row + j * from.col * size;
            int64_t count = min64(LANES, cols - j);
            if (dtype == REAL_DTYPE && from.col == 1)
                store(to + i * to_row + j, load_first((const Real *)rest, count));
            else if (dtype == REAL_DTYPE && from.col == 0)
                store(to + i * to_row + j, splat(*(const Real *)rest));
            else
                store(to + i * to_row + j, gather(dtype, rest, from.col, count));
        }
    }
}

INLINE void store_rows_as(tw_dtype dtype, Matrix to, const Real *from, int64_t from_row,
                          int64_t rows, int64_t cols) {
    int64_t size = dtype_size(dtype);
    int64_t adjacent = to.col == 1 ? cols / LANES * LANES : 0;
    for (int64_t i = 0; i < rows; i++) {
        char *row = to.data + i * to.row * size;
        for (int64_t j = 0; j < adjacent; j += LANES)
            store_as(dtype, row + j * size, load(from + i * from_row + j));
        for (int64_t j = adjacent; j < cols; j += LANES) {
            char *rest = row + j * to.col * size;
            int64_t count = min64(LANES, cols - j);
            if (dtype == REAL_DTYPE && to.col == 1)
                store_first((Real *)rest, load(from + i * from_row + j), count);
            else
                scatter(dtype, rest, to.col, count, load(from + i * from_row + j));
        }
    }
}

// These two pick a loop that is specialised for the dtype, where that is a common one.
FUNCTION void load_rows(Real *to, int64_t to_row, const Matrix *from, int64_t rows, int64_t cols) {
    if (from->dtype == REAL_DTYPE)
        load_rows_as(REAL_DTYPE, to, to_row, *from, rows, cols);
    else if (from->dtype == TW_BF16)
        load_rows_as(TW_BF16, to, to_row, *from, rows, cols);
    else if (from->dtype == TW_F16)
        load_rows_as(TW_F16, to, to_row, *from, rows, cols);
    else
        load_rows_as(from->dtype, to, to_row, *from, rows, cols);
}

FUNCTION void store_rows(const Matrix *to, const Real *from, int64_t from_row, int64_t rows,
                         int64_t cols) {
    if (to->dtype == REAL_DTYPE)
        store_rows_as(REAL_DTYPE, *to, from, from_row, rows, cols);
    else if (to->dtype == TW_BF16)
        store_rows_as(TW_BF16, *to, from, from_row, rows, cols);
    else
        store_rows_as(to->dtype, *to, from, from_row, rows, cols);
}

// Writes `cols` whole vectors, from `rows` rows of `cols` Reals. Neither count is over the constant
// `most`, and a smaller one lets the compiler drop the shuffles whose results are not needed.
INLINE void transpose_tile(Real *to, int64_t to_row, const Real *from, int64_t from_row,
                           int64_t rows, int64_t cols, int most) {
    Reals square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) {
        square[i] = splat(0);
        if (i < most && i < rows)
            square[i] = load_some(from + i * from_row, cols);
    }
    transpose_square(square);
    UNROLL
    for (int j = 0; j < most; j++) {
        if (j < cols)
            store(to + j * to_row, square[j]);
    }
}

FUNCTION void transpose_edge(Real *to, int64_t to_row, const Real *from, int64_t from_row,
                             int64_t rows, int64_t cols) {
    if (rows <= LANES / 2 && cols <= LANES / 2)
        transpose_tile(to, to_row, from, from_row, rows, cols % LANES, LANES / 2);
    else if (cols == LANES)
        transpose_tile(to, to_row, from, from_row, rows, LANES, LANES);
    else
        transpose_tile(to, to_row, from, from_row, rows, cols % LANES, LANES);
}

// The same for any number of columns.
FUNCTION void transpose_band(Real *to, int64_t to_row, const Real *from, int64_t from_row,
                             int64_t rows, int64_t cols) {
    int64_t j = 0;
    for (; rows == LANES && j + LANES <= cols; j += LANES)
        transpose_tile(to + j * to_row, to_row, from + j, from_row, LANES, LANES, LANES);
    for (; j < cols; j += LANES)
        transpose_edge(to + j * to_row, to_row, from + j, from_row, rows, min64(LANES, cols - j));
}

// Whether a block is better moved down its columns, which are contiguous, and transposed.
INLINE bool runs_down_columns(const Matrix *matrix, int64_t rows) {
    return matrix->row == 1 && matrix->col != 1 && matrix->col != 0 && rows > 1;
}

enum { BAND_LENGTH = 128 };

FUNCTION void load_block(void *block, int64_t to_row, const Matrix *from, int64_t rows,
                         int64_t cols) {
    Real *to = block;
    if (!runs_down_columns(from, rows)) {
        load_rows(to, to_row, from, rows, cols);
        return;
    }
    for (int64_t j = 0; j < cols; j += LANES) {
        int64_t count = min64(LANES, cols - j);
        if (from->dtype == REAL_DTYPE) {
            const Real *columns = (const Real *)from->data + j * from->col;
            transpose_band(to + j, to_row, columns, from->col, count, rows);
            continue;
        }
        for (int64_t i = 0; i < rows; i += BAND_LENGTH) {
            _Alignas(CACHE_LINE) Real band[LANES * BAND_LENGTH];
            int64_t length = min64(BAND_LENGTH, rows - i);
            Matrix part = matrix_transposed(matrix_from(*from, i, j));
            load_rows(band, BAND_LENGTH, &part, count, length);
            transpose_band(to + i * to_row + j, to_row, band, BAND_LENGTH, count, length);
        }
    }
}

FUNCTION void store_block(const Matrix *to, const void *block, int64_t from_row, int64_t rows,
                          int64_t cols) {
    const Real *from = block;
    if (!runs_down_columns(to, rows)) {
        store_rows(to, from, from_row, rows, cols);
        return;
    }
    for (int64_t j = 0; j < cols; j += LANES) {
        for (int64_t i = 0; i < rows; i += BAND_LENGTH) {
            _Alignas(CACHE_LINE) Real band[LANES * BAND_LENGTH];
            int64_t count = min64(LANES, cols - j);
            int64_t length = min64(BAND_LENGTH, rows - i);
            for (int64_t at = 0; at < length; at += LANES)
                transpose_band(band + at, BAND_LENGTH, from + (i + at) * from_row + j, from_row,
                               min64(LANES, length - at), count);
            Matrix part = matrix_transposed(matrix_from(*to, i, j));
            store_rows(&part, band, BAND_LENGTH, count, length);
        }
    }
}

#endif
