// The register kernel for AMX, whose eight registers are each a matrix of 16 by 16 words. One
// instruction multiplies two of them, and adds to a third. So a tile of 32 by 32 sums takes four,
// and leaves two for A and two for B:
//
//              tmm6  tmm7
//        tmm4  tmm0  tmm1
//        tmm5  tmm2  tmm3
#include "cpu/kernels.h"

#if defined(HAS_WORD_KERNELS)
#include "cpu/simd/words.h"

enum { SIDE = 16, TILE_SIDE = 2 * SIDE };

#define MOVE(code, address, words) \
    __asm__ volatile(code::"r"(address), "r"((int64_t)(words)*WORD_BYTES) : "memory")
#define LOAD(tmm, from, words) MOVE("tileloadd (%0,%1), %%" #tmm, from, words)
#define STORE(tmm, to, words) MOVE("tilestored %%" #tmm ", (%0,%1)", to, words)
// This load hints that its lines are not needed again soon, so they push fewer others out of L1.
#define STREAM(tmm, from, words) MOVE("tileloaddt1 (%0,%1), %%" #tmm, from, words)
#define EITHER(condition, this, that) \
    do {                              \
        if (condition)                \
            this;                     \
        else                          \
            that;                     \
    } while (0)
#define START(tmm, from, words) \
    EITHER(product->add, STREAM(tmm, from, words), __asm__ volatile("tilezero %" #tmm))
#define ADD_PRODUCTS(sums, a, b)                                                             \
    EITHER(product->b_dtype == TW_S8, __asm__ volatile("tdpbssd %" #b ", %" #a ", %" #sums), \
           __asm__ volatile("tdpbf16ps %" #b ", %" #a ", %" #sums))

// Registers have no masks. At a block's edge, they are made smaller.
INLINE void shape_registers(int64_t rows, int64_t cols) {
    struct {
        uint8_t palette[16];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = {1}};
    const int64_t heights[] = {min64(rows, SIDE), max64(rows - SIDE, 1)};
    const int64_t widths[] = {min64(cols, SIDE), max64(cols - SIDE, 1)};
    for (int i = 0; i < 8; i++) {
        shapes.rows[i] = (uint8_t)(i < 4 ? heights[i / 2] : i < 6 ? heights[i % 2] : SIDE);
        shapes.row_bytes[i] = (uint16_t)(WORD_BYTES * (i / 2 == 2 ? SIDE : widths[i % 2]));
    }
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

// A step along k takes about 64 cycles, and whatever is not in L2 by then stalls it. So each step
// fetches its share of the next rows of A, and of the next tile of C.
INLINE void fetch_ahead(const Product *product, int64_t row, int64_t col, int64_t k) {
    const int64_t tiles = ceil_div(product->cols, TILE_SIDE);
    for (int64_t i = col / tiles; i < (col + TILE_SIDE) / tiles; i++)
        prefetch_far(address_of(product->a, (row + TILE_SIDE + i) * product->a_row + k));
    const bool wraps = col + TILE_SIDE >= product->cols;
    const int64_t first = (wraps ? row + TILE_SIDE : row) + k / SIDE * 2;
    for (int i = 0; i < 4 && k < SIDE * SIDE; i++)
        prefetch_far(address_of(product->c, (first + i / 2) * product->c_row +
                                                (wraps ? 0 : col + TILE_SIDE) + i % 2 * SIDE));
}

INLINE void multiply_tile(const Product *product, int64_t row, int64_t col, bool is_tall,
                          bool is_wide) {
    const int64_t a_row = product->a_row;
    const int64_t b_step = product->b_step;
    const int64_t c_row = product->c_row;
    const Real *a = (const Real *)product->a + row * a_row;
    const Real *b = (const Real *)product->b + col / TILE_SIDE * product->b_panel;
    Real *c = (Real *)product->c + row * c_row + col;
    START(tmm0, c, c_row);
    if (is_wide)
        START(tmm1, c + SIDE, c_row);
    if (is_tall)
        START(tmm2, c + SIDE * c_row, c_row);
    if (is_tall && is_wide)
        START(tmm3, c + SIDE * c_row + SIDE, c_row);
    for (int64_t k = 0; k < product->depth; k += SIDE) {
        LOAD(tmm4, a + k, a_row);
        STREAM(tmm6, b + k * b_step, b_step);
        ADD_PRODUCTS(tmm0, tmm4, tmm6);
        if (is_wide) {
            STREAM(tmm7, b + k * b_step + SIDE, b_step);
            ADD_PRODUCTS(tmm1, tmm4, tmm7);
        }
        if (is_tall) {
            LOAD(tmm5, a + SIDE * a_row + k, a_row);
            ADD_PRODUCTS(tmm2, tmm5, tmm6);
        }
        if (is_tall && is_wide)
            ADD_PRODUCTS(tmm3, tmm5, tmm7);
        fetch_ahead(product, row, col, k);
    }
    STORE(tmm0, c, c_row);
    if (is_wide)
        STORE(tmm1, c + SIDE, c_row);
    if (is_tall)
        STORE(tmm2, c + SIDE * c_row, c_row);
    if (is_tall && is_wide)
        STORE(tmm3, c + SIDE * c_row + SIDE, c_row);
}

FUNCTION void multiply(const Product *given) {
    // For all the compiler knows, each load and store changes what `given` points to.
    const Product product = *given;
    int64_t shape = 0;
    for (int64_t row = 0; row < product.rows; row += TILE_SIDE) {
        for (int64_t col = 0; col < product.cols; col += TILE_SIDE) {
            const int64_t rows = min64(TILE_SIDE, product.rows - row);
            const int64_t cols = min64(TILE_SIDE, product.cols - col);
            if (shape != rows * TILE_SIDE + cols)
                shape_registers(rows, cols);
            shape = rows * TILE_SIDE + cols;
            multiply_tile(&product, row, col, rows > SIDE, cols > SIDE);
        }
    }
    // Registers that are in use make each switch of threads save 8 KiB more.
    __asm__ volatile("tilerelease");
}

FUNCTION void pack(void *to, int64_t step, const Matrix *from, int64_t count, int64_t depth,
                   bool as_panels) {
    if (from->dtype == TW_S8)
        pack_words(to, step, (Source){*from, count, depth, 1}, as_panels, 0);
    else
        pack_words(to, step, (Source){*from, count, depth, 2}, as_panels, 0);
}

const WordKernel AMX_S8 = {"tdpbssd", TILE_SIDE, TILE_SIDE, 0.15, pack, multiply};
const WordKernel AMX_BF16 = {"tdpbf16ps", TILE_SIDE, TILE_SIDE, 0.15, pack, multiply};
#endif
