// The kernels for packed weights. A vector loads a column's words of codes, and each shift of it
// brings another field of every word to the bottom. So no code ever moves to another lane.
#ifndef TW_CPU_SIMD_BRICKS_H
#define TW_CPU_SIMD_BRICKS_H

#include "cpu/simd/dot.h"

#if REAL_BITS == 32

enum { SHEET_VECTORS = SHEET_WORDS / LANES, BRICK_NUMBERS = BRICK_N * MOST_BRICK_RUNS };

// The part of a course that a kernel is working on, and its present brick.
typedef struct {
    Coding coding;
    const char *brick;
    int first; // the columns, counted in the course
    int end;
    float lifts[BRICK_N];
    _Alignas(CACHE_LINE) float scales[BRICK_NUMBERS];
    _Alignas(CACHE_LINE) float zeros[BRICK_NUMBERS]; // with the codes' bias
} Course;

// Starts the course that has column `col` of the product's `cols`.
FUNCTION void open_course(Course *course, const Bricks *b, int64_t col, int64_t cols) {
    const int64_t start = (b->col + col) / BRICK_N * BRICK_N;
    course->coding = b->coding;
    course->brick = b->data + start / BRICK_N * b->course + brick_offset(b->coding, b->k / BRICK_K);
    course->first = (int)(b->col + col - start);
    course->end = (int)min64(b->col + cols - start, BRICK_N);
    for (int i = course->first; i < course->end; i++)
        course->lifts[i] = power_of_two(column_lift(b, start + i))[0];
}

FUNCTION void open_brick(Course *course) {
    const Coding c = course->coding;
    const int count = brick_blocks(c);
    char *brick = (char *)course->brick;
    load_rows(course->scales, 0, &(Matrix){brick + scales_offset(c), 0, 1, c.scale_dtype}, 1,
              count);
    if (c.zero_dtype)
        load_rows(course->zeros, 0, &(Matrix){brick + zeros_offset(c), 0, !c.zero, c.zero_dtype}, 1,
                  count);
    for (int i = 0; i < count; i += LANES)
        store(course->zeros + i,
              c.zero_dtype ? load(course->zeros + i) + (float)code_bias(c) : splat((float)c.zero));
}

// A sheet's words go by fours, one lane's after another's, and each four covers the same K. This
// gives each word the number of the run in which its field lies.
INLINE Floats spread(const float *numbers, Coding c, int sheet, int field) {
    Floats x;
    UNROLL
    for (int i = 0; i < LANES; i++)
        x[i] = numbers[field_k(c, 0, 4 * sheet + i % 4, field) >> c.k_shift];
    return x;
}

// Each code is in the low bits of its word.
INLINE Floats code_values(int format, Words codes) {
    if (format == CODES_E4M3)
        return decode(TW_E4M3, codes & UINT8_MAX);
    if (format != CODES_E2M1)
        return __builtin_convertvector((Ints)codes & (format == CODES_U4 ? 15 : UINT8_MAX), Floats);
    // The two subnormal codes would read as 0.5 and 0.75, where they mean 0 and 0.5.
    const Floats normal = (Floats)(((codes & 7) << 22) + (Words)splat(0.5F));
    return (Floats)((Words)CHOOSE(normal < 1, normal + normal - 1, normal) | codes >> 3 << 31);
}

// What turns one column's codes into weights, for some fields of a sheet.
typedef struct {
    Floats scale;
    Floats zero;
    Floats table; // the weight of each 4-bit code, where the whole brick is one run
} Decoder;

INLINE Decoder decoder_for(const Course *course, Coding c, int column, int sheet, int field) {
    const int first = scale_index(c, column, 0);
    Decoder d = {.scale = spread(course->scales + first, c, sheet, field),
                 .zero = spread(course->zeros + first, c, sheet, field)};
    // A block of zero weights may have a scale that lifting would make infinite.
    if (course->lifts[column] != 1) {
        d.scale *= course->lifts[column];
        d.scale = CHOOSE((Floats)((Words)d.scale & F32_MAGNITUDE) > __FLT_MAX__, splat(0), d.scale);
    }
#if defined(LOOKS_UP)
    const Words all = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    d.table = code_values(c.format, all);
    d.table = c.k_shift == BRICK_K_SHIFT ? (d.table - d.zero) * d.scale : d.table;
#endif
    return d;
}

INLINE Floats weights_of(const Decoder *d, Coding c, Words codes) {
#if defined(LOOKS_UP)
    if (code_bits(c) == 4 && c.k_shift == BRICK_K_SHIFT)
        return look_up(d->table, codes);
    if (code_bits(c) == 4)
        return (look_up(d->table, codes) - d->zero) * d->scale;
#endif
    return (code_values(c.format, codes) - d->zero) * d->scale;
}

// Unpacks one column of the brick. With `rows` of 0 its weights go to `to`. Otherwise they are
// multiplied by that many rows of A, and added to as many vectors at `to`.
INLINE void use_column(const Course *course, Coding c, int column, const float *a, int64_t a_row,
                       int rows, float *to) {
    const int fields = 2 * word_pairs(c);
    Floats sums[MOST_BRICK_ROWS];
    UNROLL
    for (int i = 0; i < rows; i++)
        sums[i] = load(to + i * LANES);
    UNROLL
    for (int part = 0; part < code_bits(c) / 4 * SHEET_VECTORS; part++) {
        const int sheet = part / SHEET_VECTORS;
        const int word = part % SHEET_VECTORS * LANES;
        const Words words = (Words)load(course->brick + word_offset(column, word / 4, 4 * sheet));
        // Only the shortest runs can differ within a word, between its pairs.
        const Decoder decoders[] = {decoder_for(course, c, column, sheet, 0),
                                    decoder_for(course, c, column, sheet, fields - 1)};
        UNROLL
        for (int field = 0; field < fields; field++) {
            const int place = (sheet * fields + field) * SHEET_WORDS + word;
            const Floats weights =
                weights_of(&decoders[c.k_shift == LEAST_RUN_SHIFT && field % 4 >= 2], c,
                           words >> field * code_bits(c));
            if (rows == 0)
                store(to + place, weights);
            UNROLL
            for (int i = 0; i < rows; i++)
                sums[i] = multiply_add(load(a + i * a_row + place), weights, sums[i]);
        }
    }
    UNROLL
    for (int i = 0; i < rows; i++)
        store(to + i * LANES, sums[i]);
}

// Each column's `to` lies `pitch` floats after the one before.
typedef struct {
    const float *a;
    int64_t a_row;
    int rows;
    float *to;
    int64_t pitch;
} BrickUse;

INLINE void use_columns(const Course *course, Coding c, const BrickUse *use, int rows) {
    for (int i = course->first; i < course->end; i++) {
        prefetch((uintptr_t)course->brick + (uintptr_t)(brick_bytes(c) + i * SHEET_PITCH));
        use_column(course, c, i, use->a, use->a_row, rows,
                   use->to + (i - course->first) * use->pitch);
    }
}

INLINE void use_brick_as(const Course *course, Coding c, const BrickUse *use) {
    if (use->rows == 0)
        use_columns(course, c, use, 0);
    else if (use->rows == 1)
        use_columns(course, c, use, 1);
    else
        use_columns(course, c, use, MOST_BRICK_ROWS);
}

// Each format gets loops of its own, and so does the usual case of one run in a brick.
FUNCTION void use_brick(Course *course, const BrickUse *use) {
    open_brick(course);
    Coding c = course->coding;
    UNROLL
    for (int format = 0; format < CODES_COUNT; format++) {
        if (course->coding.format != format)
            continue;
        c.format = format;
        if (c.k_shift == BRICK_K_SHIFT)
            use_brick_as(
                course,
                (Coding){format, c.scale_dtype, c.zero_dtype, BRICK_K_SHIFT, c.n_shift, c.zero},
                use);
        else
            use_brick_as(course, c, use);
    }
    course->brick += brick_bytes(c);
}

FUNCTION void unpack_bricks(float *to, int64_t to_row, const Bricks *from, int64_t cols,
                            int64_t depth) {
    Course course;
    for (int64_t col = 0; col < cols; col += course.end - course.first) {
        open_course(&course, from, col, cols);
        for (int64_t k = 0; k < depth; k += BRICK_K)
            use_brick(&course, &(BrickUse){.to = to + col * to_row + k, .pitch = to_row});
    }
}

// A course is read from end to end, as the hardware prefetches best. Meanwhile each of its columns
// keeps a vector of sums for each row in L1. A must have room for MOST_BRICK_ROWS rows.
FUNCTION void multiply_bricks(const Product *product, const Bricks *b) {
    const int rows = product->rows == 1 ? 1 : MOST_BRICK_ROWS;
    Course course;
    for (int64_t col = 0; col < product->cols; col += course.end - course.first) {
        Floats sums[BRICK_N * MOST_BRICK_ROWS];
        open_course(&course, b, col, product->cols);
        const int count = course.end - course.first;
        memset(sums, 0, (size_t)(round_up(count, LANES) * rows) * sizeof *sums);
        for (int64_t k = 0; k < product->depth; k += BRICK_K)
            use_brick(&course, &(BrickUse){(const float *)product->a + k, product->a_row, rows,
                                           (float *)sums, (int64_t)rows * LANES});
        for (int first = 0; first < count * rows; first += LANES) {
            const Floats totals = sum_each(sums + first);
            for (int i = first; i < first + LANES && i < count * rows; i++) {
                if (i % rows >= product->rows)
                    continue;
                float *c = (float *)product->c + i % rows * product->c_row + col + i / rows;
                *c = product->add ? *c + totals[i - first] : totals[i - first];
            }
        }
    }
}

#endif

#endif
