// The register kernel: a tile of C stays in registers while, for each k, a row of B is loaded as
// vectors and multiplied by broadcast elements of A. It only moves their bits. The file that
// includes it says what they mean, by defining the three functions below.
#ifndef TW_CPU_SIMD_TILE_H
#define TW_CPU_SIMD_TILE_H

#include "cpu/simd/vector.h"

INLINE Reals broadcast(const Real *from);
INLINE Reals add_products(Reals a, Reals b, Reals sums);
INLINE Reals add_sums(Reals x, Reals y);

// The tile takes most of the registers, and leaves a row of B and some of a column of A.
enum { TILE_COLS = TILE_VECTORS * LANES };
// A tile that is one vector wide needs more rows, to have a sum for each multiply-add in flight.
enum { THIN_TILE_ROWS = 8 };

enum { LEAST_PREFETCHED_DEPTH = 128, STREAM_AHEAD = 8 * LINE_REALS };

typedef struct {
    const Real *a;
    const Real *b;
    Real *c;
    Upcoming *upcoming;
    int64_t last_lanes; // how much of each row's last vector is inside the block
} Tile;

// Constants in each copy of the kernel, so that its loops unroll and its arrays become registers.
typedef struct {
    int rows;
    int vectors;
    bool ragged; // the last vector is not whole
} TileShape;

INLINE bool is_partial(TileShape shape, int64_t vector) {
    return shape.ragged && vector == shape.vectors - 1;
}

INLINE Reals load_tile_vector(const Real *row, int64_t vector, Tile tile, TileShape shape) {
    const Real *from = row + vector * LANES;
    return is_partial(shape, vector) ? load_first(from, tile.last_lanes) : load(from);
}

INLINE void store_tile(const Product *product, Tile tile, TileShape shape,
                       Reals sums[THIN_TILE_ROWS][TILE_VECTORS]) {
    int64_t c_row = product->c_row;
    if (product->add) {
        UNROLL
        for (int i = 0; i < shape.rows; i++) {
            UNROLL
            for (int j = 0; j < shape.vectors; j++)
                sums[i][j] =
                    add_sums(sums[i][j], load_tile_vector(tile.c + i * c_row, j, tile, shape));
        }
    }
    UNROLL
    for (int i = 0; i < shape.rows; i++) {
        UNROLL
        for (int64_t j = 0; j < shape.vectors; j++) {
            Real *to = tile.c + i * c_row + j * LANES;
            if (is_partial(shape, j))
                store_first(to, sums[i][j], tile.last_lanes);
            else
                store(to, sums[i][j]);
        }
    }
}

// Where the next k of A and B are, from the tile's first.
typedef struct {
    int64_t a;
    int64_t b;
    int64_t a_row;
    int64_t a_step;
    int64_t b_step;
} Cursor;

INLINE void multiply_step(Cursor *at, Tile tile, TileShape shape,
                          Reals sums[THIN_TILE_ROWS][TILE_VECTORS]) {
    Reals b[TILE_VECTORS];
    UNROLL
    for (int j = 0; j < shape.vectors; j++)
        b[j] = load_tile_vector(tile.b + at->b, j, tile, shape);
    UNROLL
    for (int i = 0; i < shape.rows; i++) {
        Reals a = broadcast(tile.a + i * at->a_row + at->a);
        UNROLL
        for (int j = 0; j < shape.vectors; j++)
            sums[i][j] = add_products(a, b[j], sums[i][j]);
    }
    at->a += at->a_step;
    at->b += at->b_step;
}

INLINE void multiply_tile(const Product *product, Tile tile, TileShape shape) {
    Reals sums[THIN_TILE_ROWS][TILE_VECTORS];
    UNROLL
    for (int i = 0; i < shape.rows; i++) {
        UNROLL
        for (int j = 0; j < shape.vectors; j++)
            sums[i][j] = splat(0);
    }
    Cursor at = {0, 0, product->a_row, product->a_step, product->b_step};
    // One line is prefetched in each step, which is about as fast as memory can send them.
    int64_t k = 0;
    Upcoming *next = tile.upcoming;
    for (; next->runs > 0 && k + next->lines <= product->depth; next->runs--) {
        uintptr_t line = next->address;
        next->address += (uintptr_t)next->stride;
        for (int64_t end = k + next->lines; k < end; k++, line += CACHE_LINE) {
            prefetch(line);
            multiply_step(&at, tile, shape, sums);
        }
    }
    for (; k < product->depth; k++)
        multiply_step(&at, tile, shape, sums);
    store_tile(product, tile, shape, sums);
}

INLINE void multiply_tile_of_rows(const Product *product, Tile tile, int64_t rows, int vectors,
                                  bool ragged) {
    if (rows == THIN_TILE_ROWS && vectors == 1)
        multiply_tile(product, tile, (TileShape){THIN_TILE_ROWS, vectors, ragged});
    else if (rows == TILE_ROWS)
        multiply_tile(product, tile, (TileShape){TILE_ROWS, vectors, ragged});
    else if (rows == 5)
        multiply_tile(product, tile, (TileShape){5, vectors, ragged});
    else if (rows == 4)
        multiply_tile(product, tile, (TileShape){4, vectors, ragged});
    else if (rows == 3)
        multiply_tile(product, tile, (TileShape){3, vectors, ragged});
    else if (rows == 2)
        multiply_tile(product, tile, (TileShape){2, vectors, ragged});
    else
        multiply_tile(product, tile, (TileShape){1, vectors, ragged});
}

INLINE void multiply_tile_of_size(const Product *product, Tile tile, int64_t rows, int64_t vectors,
                                  bool ragged) {
    if (vectors == TILE_VECTORS)
        multiply_tile_of_rows(product, tile, rows, TILE_VECTORS, ragged);
    else if (vectors == 3 && TILE_VECTORS > 3)
        multiply_tile_of_rows(product, tile, rows, 3, ragged);
    else if (vectors == 2 && TILE_VECTORS > 2)
        multiply_tile_of_rows(product, tile, rows, 2, ragged);
    else
        multiply_tile_of_rows(product, tile, rows, 1, ragged);
}

FUNCTION void multiply_whole_vectors(const Product *product, const Tile *tile, int64_t rows,
                                     int64_t vectors) {
    multiply_tile_of_size(product, *tile, rows, vectors, false);
}

FUNCTION void multiply_ragged(const Product *product, const Tile *tile, int64_t rows,
                              int64_t vectors) {
    multiply_tile_of_size(product, *tile, rows, vectors, true);
}

// For the tile below, where rows of A are long enough to be worth it.
INLINE Upcoming next_rows(const Product *product, const Real *a) {
    if (product->a_step != 1 || product->depth < LEAST_PREFETCHED_DEPTH)
        return (Upcoming){0};
    return (Upcoming){address_of(a, TILE_ROWS * product->a_row),
                      product->a_row * (int64_t)sizeof(Real), product->depth / LINE_REALS + 1,
                      TILE_ROWS};
}

INLINE void prefetch_panel(const Product *product, const Real *b) {
    for (int64_t k = 0; k < product->depth; k++) {
        UNROLL
        for (int j = 0; j < TILE_COLS; j += LINE_REALS)
            prefetch(address_of(b, k * product->b_step + STREAM_AHEAD + j));
    }
}

INLINE void prefetch_tile_below(const Product *product, const Real *c) {
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) {
        UNROLL
        for (int j = 0; j < TILE_COLS; j += LINE_REALS)
            prefetch(address_of(c, (TILE_ROWS + i) * product->c_row + j));
    }
}

// A few rows of A stay in L1 while the panels of B stream past them from L2.
INLINE void multiply_tiles(const Product *product) {
    for (int64_t row = 0, rows = 0; row < product->rows; row += rows) {
        const bool is_thin = product->cols <= LANES && product->rows - row >= THIN_TILE_ROWS;
        rows = is_thin ? THIN_TILE_ROWS : min64(TILE_ROWS, product->rows - row);
        Tile tile = {.a = (const Real *)product->a + row * product->a_row};
        Upcoming below = next_rows(product, tile.a);
        for (int64_t col = 0; col < product->cols; col += TILE_COLS) {
            int64_t cols = min64(TILE_COLS, product->cols - col);
            tile.b = (const Real *)product->b + col / TILE_COLS * product->b_panel;
            tile.c = (Real *)product->c + row * product->c_row + col;
            tile.last_lanes = cols % LANES;
            tile.upcoming = product->upcoming->runs > 0 ? product->upcoming : &below;
            if (product->b_streams && row == 0)
                prefetch_panel(product, tile.b);
            if (product->c_streams)
                prefetch_tile_below(product, tile.c);
            if (tile.last_lanes == 0)
                multiply_whole_vectors(product, &tile, rows, cols / LANES);
            else
                multiply_ragged(product, &tile, rows, cols / LANES + 1);
        }
    }
}

#endif
