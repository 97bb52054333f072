// The contract between the portable loops and the code that is compiled for each instruction set.
// "Real" is the type that a table computes in: float or double. All strides are in elements.
#ifndef TW_CPU_KERNELS_H
#define TW_CPU_KERNELS_H

#include "cpu/total.h"
#include "expr/expr.h"

enum {
    TILE_ROWS = 6,  // of a tile in vector registers
    CACHE_LINE = 64 // bytes; no vector is longer
};

// Part of a caller's tensor, from its first element on.
typedef struct {
    char *data;
    int64_t row;
    int64_t col;
    tw_dtype dtype;
} Matrix;

// Memory that will be needed soon, as `runs` runs of `lines` cache lines, `stride` bytes apart.
typedef struct {
    uintptr_t address;
    int64_t stride;
    int64_t lines;
    int64_t runs;
} Upcoming;

// C = A B, or C += A B, on Reals. Nothing outside the three blocks is read or written, and none of
// them need be aligned. Each element's sum starts from 0 and is added to C at the end.
typedef struct {
    int64_t rows;
    int64_t cols;
    int64_t depth;
    const void *a; // A(i, k) is a[i * a_row + k * a_step]
    int64_t a_row;
    int64_t a_step;
    const void *b; // B(k, j) is b[j / width * b_panel + k * b_step + j % width]
    int64_t b_panel;
    int64_t b_step;
    tw_dtype b_dtype; // Real's, or for a few rows a narrower one, which is widened in registers
    void *c;          // C(i, j) is c[i * c_row + j]
    int64_t c_row;
    bool add;
    bool dense_columns; // along k: one row, and B is dense columns of at least 2 elements
    // Hints, which change no result.
    bool b_streams;     // B is unpacked and not in cache
    bool c_streams;     // waiting for C would take longer than the sums
    int64_t cols_ahead; // along k: how far ahead to fetch B, or 0
    Upcoming *upcoming; // what the kernel should use up by prefetching as it goes; not NULL
} Product;

// Part of a packed weight, from a column and from the start of a brick on. Its kernels take each
// brick's elements in the order in which vectors find them, which brick_order gives. A's elements
// must be put in that order too.
typedef struct {
    Coding coding;
    const char *data; // the first course of the whole matrix
    int64_t course;   // the bytes from one course to the next
    int64_t col;
    int64_t k;
} Bricks;

enum { SHEET_WORDS = SHEET_PITCH / 4, MOST_BRICK_ROWS = 4 };

// The element of K that comes at this place. A vector has one field of each of a sheet's words.
static inline int brick_order(Coding c, int place) {
    const int fields = 2 * word_pairs(c);
    const int word = place / SHEET_WORDS / fields * 4 + place % 4;
    return field_k(c, place % SHEET_WORDS / 4, word, place / SHEET_WORDS % fields);
}

static inline int column_exponent(const Bricks *bricks, int64_t col) {
    return ((const short *)(bricks->data + col / BRICK_N * bricks->course))[col % BRICK_N];
}

// A column whose weights are near the ends of f32's range is unpacked 2^lift times too large.
static inline int column_lift(const Bricks *bricks, int64_t col) {
    const int exponent = column_exponent(bricks, col);
    return greater(smaller(greater(exponent, -64), 64) - exponent, -126);
}

// A node's Reals over a chunk, in rows of whole vectors. If it is the same down a column, `row` is
// 0. If it is the same along a row, `col` is 0 and not 1, and one vector holds copies of it.
typedef struct {
    void *data;
    int64_t row;
    int64_t col;
} Value;

typedef struct {
    tw_dtype real;
    int lanes;
    int tile_cols;

    // The register kernel: width is tile_cols. An element is one chain of multiply-adds in order of
    // k, so its bits depend on nothing but its own row of A and column of B. A narrow B must be
    // unpacked, and A one row.
    void (*multiply)(const Product *product);
    // The same product with vectors along k, for few rows: width, a_step and b_step are 1.
    void (*multiply_along_k)(const Product *product);
    // And for one row of at most `lanes` columns, with each element summed in several chains.
    void (*multiply_narrow_row)(const Product *product);

    // For f32 alone. The first is multiply_along_k for up to MOST_BRICK_ROWS rows, with B in
    // bricks. The second makes rows of B from them. Depths are whole bricks.
    void (*multiply_bricks)(const Product *product, const Bricks *b);
    void (*unpack)(float *to, int64_t to_row, const Bricks *from, int64_t cols, int64_t depth);

    // Convert between a tensor and rows of Reals that are padded to whole vectors.
    void (*load)(void *to, int64_t to_row, const Matrix *from, int64_t rows, int64_t cols);
    void (*store)(const Matrix *to, const void *from, int64_t from_row, int64_t rows, int64_t cols);

    // Evaluates a node from OP_CAST on, or copies args[0] for OP_INPUT. There are always 3 args.
    void (*apply)(const Node *node, const Value *to, const Value *args, int64_t rows, int64_t cols);
    // Evaluates a block_sum or a block_max.
    void (*reduce_blocks)(const Node *node, const Value *to, const Value *from, int64_t rows,
                          int64_t cols);
    // Folds a value, whose `col` is 1, into one total for each row, or one for each column.
    void (*reduce_rows)(Reduction how, double *totals, const Value *from, int64_t rows,
                        int64_t cols);
    void (*reduce_cols)(Reduction how, double *totals, const Value *from, int64_t rows,
                        int64_t cols);
    // The total of a reduction that keeps a pair, over Reals that are `step` apart.
    Total (*reduce_line)(Reduction how, const void *terms, int64_t step, int64_t count);
    // sums = whole, or sums += whole, in whole vectors, where `whole` has floats that are integers.
    void (*add_integers)(int32_t *sums, const void *whole, int64_t count, bool add);
} Kernels;

// Some instructions multiply narrow elements as they are, and add several products to each 32-bit
// sum. Such a kernel takes the same Product, with a word in place of each Real of A and B: two bf16
// or four s8 that are adjacent along k. The depth and the strides then count words. A is contiguous
// along k, and the depth is whole cache lines. A sum may go on from C, and not start from 0.
typedef struct {
    const char *instruction;
    int tile_rows;
    int tile_cols;
    double cycles; // for one vector of sums to take one word of k
    // Makes words of `count` rows of k, with zeros up to a whole cache line of them. Either each
    // row is `step` words after the one before, or they make panels that are `step` wide.
    void (*pack)(void *to, int64_t step, const Matrix *from, int64_t count, int64_t depth,
                 bool as_panels);
    void (*multiply)(const Product *product);
} WordKernel;

enum { WORD_BYTES = 4 };

static inline int64_t words_of(int64_t depth, tw_dtype dtype) {
    return round_up(depth * dtype_size(dtype), CACHE_LINE) / WORD_BYTES;
}

// Older compilers come with assemblers that lack these instructions.
#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define HAS_WORD_KERNELS
extern const WordKernel VNNI_S8;
extern const WordKernel AVX512_BF16;
extern const WordKernel AMX_S8;
extern const WordKernel AMX_BF16;
#endif

extern const Kernels PORTABLE_F32;
extern const Kernels PORTABLE_F64;
#if defined(__x86_64__)
extern const Kernels AVX2_F32;
extern const Kernels AVX2_F64;
extern const Kernels AVX512_F32;
extern const Kernels AVX512_F64;
#endif

static inline Matrix matrix_from(Matrix matrix, int64_t row, int64_t col) {
    matrix.data += (row * matrix.row + col * matrix.col) * dtype_size(matrix.dtype);
    return matrix;
}

static inline Matrix matrix_transposed(Matrix matrix) {
    return (Matrix){matrix.data, matrix.col, matrix.row, matrix.dtype};
}

#endif
