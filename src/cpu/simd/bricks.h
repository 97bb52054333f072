// The kernels for packed weights. A vector loads a column's words of codes, and each shift of it
// brings another field of every word to the bottom. So no code ever moves to another lane.
#ifndef TW_CPU_SIMD_BRICKS_H
#define TW_CPU_SIMD_BRICKS_H

#include "cpu/simd/dot.h"

#if REAL_BITS == 32

enum { SHEET_VECTORS = SHEET_WORDS / LANES, BRICK_NUMBERS = BRICK_N * MOST_BRICK_RUNS };

// The hardware stops prefetching at the end of each page.
enum { BYTES_AHEAD = 2 * SHEET_BYTES };

// The part of a course that a kernel is working on, and its present brick.
typedef struct {
    _Alignas(CACHE_LINE) float scales[BRICK_NUMBERS + LANES];
    float zeros[BRICK_NUMBERS + LANES]; // with the codes' bias
    // For each sheet, the run in which each word of a vector starts, and that in which it ends.
    Words runs[2][2];
    float lifts[BRICK_N];
    const char *brick;
    Coding coding;
    int first; // the columns, counted in the course
    int end;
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
    // A sheet's words go by fours, one lane's after another's, and each four covers the same K.
    const Coding c = b->coding;
    for (int i = 0; i < 4 * LANES && c.k_shift < BRICK_K_SHIFT; i++) {
        const int sheet = i / LANES / 2 % (code_bits(c) / 4);
        const int field = i / LANES % 2 * (2 * word_pairs(c) - 1);
        course->runs[i / LANES / 2][i / LANES % 2][i % LANES] =
            (uint32_t)field_k(c, 0, 4 * sheet + i % 4, field) >> c.k_shift;
    }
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
    for (int i = 0; i < count && c.zero_dtype; i += LANES)
        store(course->zeros + i, load(course->zeros + i) + (float)code_bias(c));
}

// Brings one field of every word to the bottom, and leaves other bits above it.
INLINE Words field_of(int format, Words words, int field) {
    const Coding c = {.format = format};
    const Shifts p = code_shifts(c, field % word_pairs(c));
    const uint32_t low_bits = p.low_bits * BOTH_HALVES;
    const Words pair = (words >> p.low & low_bits) | (words >> p.high & ~low_bits);
    return pair >> field / word_pairs(c) * 16;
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

// Constants in each copy of the loops.
typedef struct {
    int format;
    bool has_one_run; // in a brick
    bool has_zeros;   // for each block, or else one for all
    int rows;         // of A, or 0 to store the weights
} Form;

// What turns one column's codes into weights, for some fields of a sheet.
typedef struct {
    Floats scale;
    Floats zero;
    Floats table; // of each 4-bit code, with all applied that is the same in every lane
} Decoder;

// `first` is the column's first scale, and `zero` is the one for all.
INLINE Decoder decoder_for(const Course *course, Form form, int column, int first, Words runs,
                           Floats zero) {
    const float *scales = course->scales + first;
    const float *zeros = course->zeros + first;
    Decoder d = {.scale = form.has_one_run ? splat(*scales) : pick(scales, runs), .zero = zero};
    if (form.has_zeros)
        d.zero = form.has_one_run ? splat(*zeros) : pick(zeros, runs);
    // A block of zero weights may have a scale that lifting would make infinite.
    if (__builtin_expect(course->lifts[column] != 1, 0)) {
        d.scale *= course->lifts[column];
        d.scale = CHOOSE((Floats)((Words)d.scale & F32_MAGNITUDE) > __FLT_MAX__, splat(0), d.scale);
    }
#if defined(LOOKS_UP)
    const Words all = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    d.table = code_values(form.format, all);
    d.table = form.has_one_run || !form.has_zeros ? d.table - d.zero : d.table;
    d.table = form.has_one_run ? d.table * d.scale : d.table;
#endif
    return d;
}

INLINE Floats weights_of(const Decoder *d, Form form, Words codes) {
#if defined(LOOKS_UP)
    if (form.format < CODES_S8) {
        const Floats found = look_up(d->table, codes);
        return form.has_one_run ? found : (form.has_zeros ? found - d->zero : found) * d->scale;
    }
#endif
    return (code_values(form.format, codes) - d->zero) * d->scale;
}

// Each column's `to` lies `pitch` floats after the one before.
typedef struct {
    const float *a;
    int64_t a_row;
    int rows;
    float *to;
    int64_t pitch;
} BrickUse;

// Unpacks one column of the brick. With no rows its weights go to `use.to`. Otherwise they are
// multiplied by the rows of A, and added to as many vectors there.
INLINE void use_column(const Course *course, Form form, const char *brick, int column, int first,
                       Floats zero, BrickUse use) {
    const int bits = code_bits((Coding){.format = form.format});
    const int fields = 32 / bits;
    Floats sums[MOST_BRICK_ROWS];
    UNROLL
    for (int i = 0; i < form.rows; i++)
        sums[i] = load(use.to + i * LANES);
    UNROLL
    for (int part = 0; part < bits / 4 * SHEET_VECTORS; part++) {
        const int sheet = part / SHEET_VECTORS;
        const int word = part % SHEET_VECTORS * LANES;
        const char *from = brick + word_offset(column, word / 4, 4 * sheet);
        if (word == 0)
            prefetch((uintptr_t)from + BYTES_AHEAD);
        const Words words = (Words)load(from);
        // Only the shortest runs of the narrowest codes can differ within a word, between its
        // pairs.
        const Decoder decoders[] = {
            decoder_for(course, form, column, first, course->runs[sheet][0], zero),
            decoder_for(course, form, column, first, course->runs[sheet][1], zero)};
        UNROLL
        for (int field = 0; field < fields; field++) {
            const int place = (sheet * fields + field) * SHEET_WORDS + word;
            const Floats weights =
                weights_of(&decoders[bits == 4 && !form.has_one_run && field % 4 >= 2], form,
                           field_of(form.format, words, field));
            if (form.rows == 0)
                store(use.to + place, weights);
            UNROLL
            for (int i = 0; i < form.rows; i++)
                sums[i] = multiply_add(load(use.a + i * use.a_row + place), weights, sums[i]);
        }
    }
    UNROLL
    for (int i = 0; i < form.rows; i++)
        store(use.to + i * LANES, sums[i]);
}

// For all the compiler knows, a store could change the course, so the loop works from copies.
INLINE void use_columns(const Course *course, Form form, BrickUse use) {
    const Coding c = course->coding;
    const char *brick = course->brick;
    const Floats zero = splat((float)c.zero);
    const int runs = form.has_one_run ? 1 : brick_runs(c);
    for (int i = course->first, end = course->end; i < end; i++, use.to += use.pitch)
        use_column(course, form, brick, i, (i >> c.n_shift) * runs, zero, use);
}

FUNCTION void use_brick(Course *course, const BrickUse *use) {
    const Coding c = course->coding;
    const int kind = (c.k_shift == BRICK_K_SHIFT) + 2 * (c.zero_dtype != 0);
    open_brick(course);
    UNROLL
    for (int i = 0; i < 4 * CODES_COUNT; i++) {
        if (i != 4 * c.format + kind)
            continue;
        if (use->rows == 0)
            use_columns(course, (Form){i / 4, i & 1, i & 2, 0}, *use);
        else if (use->rows == 1)
            use_columns(course, (Form){i / 4, i & 1, i & 2, 1}, *use);
        else
            use_columns(course, (Form){i / 4, i & 1, i & 2, MOST_BRICK_ROWS}, *use);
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
