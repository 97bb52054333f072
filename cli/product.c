// The reference product, and the bound on its error.
#include "cli/product.h"

#include "cli/packed.h"
#include "cli/routing.h"
#include "cli/status.h"

#include <math.h>
#include <stdlib.h>

enum { ACROSS_K, ALONG_K };

// A batch entry's part of a factor or a scale, whose rows are A's rows or B's columns.
typedef struct {
    const Array *array; // NULL for a scale that the factor lacks
    int64_t start;
    int64_t strides[2]; // ACROSS_K and ALONG_K
} Matrix;

// A batch entry's part of a factor, seen as lines of K elements: A's rows, or B's columns.
typedef struct {
    Matrix values;
    Matrix scales;
    int64_t block[2];   // ACROSS_K and ALONG_K
    const Array *picks; // for a gathered A, the stored row that each line is
    Span span;          // the entry's lines
    int64_t first_k;
    const Request *packing; // if the values are codes
    Matrix zeros;
} Lines;

static Matrix matrix_of(const Array *array, bool is_a, int64_t entry) {
    if (!array)
        return (Matrix){0};
    const int64_t *strides = &array->strides[array->rank - 2];
    return (Matrix){
        array, array->rank == 3 ? entry * array->strides[0] : 0, {strides[!is_a], strides[is_a]}};
}

static int64_t matrix_offset(const Matrix *matrix, int64_t line, int64_t k) {
    return matrix->start + line * matrix->strides[ACROSS_K] + k * matrix->strides[ALONG_K];
}

static Lines lines_of(const Job *job, int factor, int64_t entry) {
    const bool is_a = factor == 0;
    const Array *array = &job_factor(job, factor)->array;
    const int64_t *sides = job->request->blocks[!is_a].sides;
    return (Lines){
        matrix_of(array, is_a, entry),
        matrix_of(job_extra(job, EXTRA_A_SCALE + factor), is_a, entry),
        {sides[!is_a], sides[is_a]},
        is_a ? job_extra(job, EXTRA_ROWS) : NULL,
        is_a ? routing_span(job, RAGGED_M, entry) : (Span){0, array->shape[array->rank - 1]},
        routing_span(job, RAGGED_K, entry).start,
        !is_a && job->request->packed ? job->request : NULL,
        matrix_of(is_a || !job->zeros[factor - 1].array.dtype ? NULL
                                                              : &job->zeros[factor - 1].array,
                  is_a, entry)};
}

// The error of a sum of k products, as a fraction of the sum of their magnitudes.
static double relative_error(const Job *job, int64_t k) {
    // Tensor cores truncate, so each step may cost a whole last place.
    static const double TF32_ERROR = 2 * 0x1p-10; // both factors lose bits
    static const double FP8_LAST_PLACE = 0x1p-13; // Hopper's short accumulator
    static const double FP8_RUN = 128;            // products between promotions to f32
    static const double DEVIATIONS = 8;

    const tw_options *options = &job->request->options;
    tw_dtype dtype = job->a.array.dtype;
    bool on_gpu = job->request->device != TW_CPU;
    if (number_is_integer(dtype))
        return 0;
    double terms = (double)k;
    // Errors of random sign add up as the square root of their number, not as the number. This is
    // the probabilistic bound of Higham and Mary; the worst case would pass nearly anything.
    double random_walk = fmin(terms, DEVIATIONS * sqrt(terms));
    double each = terms * number_epsilon(dtype == TW_F64 ? TW_F64 : TW_F32);
    if (on_gpu && dtype == TW_F32 && options->precision == TW_PRECISION_TF32)
        each += TF32_ERROR;
    if (on_gpu && number_size(dtype) == 1)
        each += FP8_LAST_PLACE * fmax(fmin(terms, FP8_RUN), options->fast_accum ? random_walk : 0);
    // Each of a term's two scales may cost a rounding, and many terms may share that error.
    const bool is_scaled = job_extra(job, EXTRA_A_SCALE) || job_extra(job, EXTRA_B_SCALE);
    // A GPU rounds a packed weight twice to A's dtype, each time by half of its last place.
    const double unpacking = job->request->packed ? number_epsilon(on_gpu ? dtype : TW_F32) : 0;
    return k == 0
               ? 0
               : each * random_walk / terms + unpacking + (is_scaled ? number_epsilon(TW_F32) : 0);
}

// Decoding is most of the work, so 8- and 16-bit values are looked up.
static const double *table_for(tw_dtype dtype) {
    static double table[UINT16_MAX + 1];
    static tw_dtype table_dtype;
    if (number_size(dtype) > 2)
        return NULL;
    for (unsigned bits = 0; table_dtype != dtype && bits <= UINT16_MAX; bits++) {
        const uint8_t byte = (uint8_t)bits;
        const uint16_t pair = (uint16_t)bits;
        table[bits] = number_load(dtype, number_size(dtype) == 1 ? (const void *)&byte : &pair);
    }
    table_dtype = dtype;
    return table;
}

// The `count` elements from `offset` on, `stride` apart.
static void decode_run(const Array *array, int64_t offset, int64_t stride, int64_t count,
                       double *values) {
    const double *table = table_for(array->dtype);
    int size = number_size(array->dtype);
    for (int64_t i = 0; i < count; i++, offset += stride) {
        if (size == 1)
            values[i] = table[((const uint8_t *)array->data)[offset]];
        else if (size == 2)
            values[i] = table[((const uint16_t *)array->data)[offset]];
        else
            values[i] = array_get(array, offset);
    }
}

// The scaled values of `count` elements, from the entry's `k` in `line` on, going in `direction`.
static void read_run(const Lines *lines, int64_t line, int64_t k, int direction, int64_t count,
                     double *values) {
    // Blocks count from the start of the stored factor, whatever the groups and the gather.
    int64_t at[] = {lines->picks ? (int64_t)array_get(lines->picks, line) : line,
                    lines->first_k + k};
    decode_run(lines->values.array, matrix_offset(&lines->values, at[ACROSS_K], at[ALONG_K]),
               lines->values.strides[direction], count, values);
    const int64_t *block = lines->block;
    for (int64_t i = 0; lines->scales.array && i < count;) {
        const int64_t line_block = at[ACROSS_K] / block[ACROSS_K];
        const int64_t k_block = at[ALONG_K] / block[ALONG_K];
        const double scale =
            array_get(lines->scales.array, matrix_offset(&lines->scales, line_block, k_block));
        double zero = 0;
        if (lines->packing && !packed_zero_is_number(lines->packing, &zero))
            zero = array_get(lines->zeros.array, matrix_offset(&lines->zeros, line_block, k_block));
        const int64_t left = block[direction] - at[direction] % block[direction];
        for (const int64_t end = i + left; i < end && i < count; i++)
            values[i] =
                scale *
                (lines->packing ? packed_code_value(lines->packing, values[i]) - zero : values[i]);
        at[direction] += left;
    }
}

typedef struct {
    double sum;
    double magnitude;
} Total;

static void add_term(Total *total, double term) {
    total->sum += term;
    total->magnitude += fabs(term);
}

// Adds the dot product of `vector` with each of the lines, in memory's order if it can.
static void multiply(const double *vector, int64_t k, Lines lines, double *run, Total *totals) {
    int64_t first = lines.span.start;
    int64_t count = lines.span.end - first;
    if (lines.values.strides[ALONG_K] == 1 || lines.picks) {
        for (int64_t line = 0; line < count; line++) {
            read_run(&lines, first + line, 0, ALONG_K, k, run);
            for (int64_t i = 0; i < k; i++)
                add_term(&totals[line], vector[i] * run[i]);
        }
        return;
    }
    for (int64_t i = 0; i < k; i++) {
        read_run(&lines, first, i, ACROSS_K, count, run);
        for (int64_t line = 0; line < count; line++)
            add_term(&totals[line], vector[i] * run[line]);
    }
}

static Interval bound(Total total, double relative) {
    // An integer sum is exact until an epilogue takes it as f32.
    static const double EXACT_IN_F32 = 0x1p24;
    if (relative == 0 && fabs(total.sum) > EXACT_IN_F32)
        return interval_around(total.sum, fabs(total.sum) / EXACT_IN_F32);
    return interval_around(total.sum, relative * total.magnitude);
}

tw_status product_line(const Job *job, int b_index, Line line, Interval *sums, tw_error *error) {
    Lines rows = lines_of(job, 0, line.entry);
    Lines columns = lines_of(job, 1 + b_index, line.entry);
    Lines own = line.is_column ? columns : rows;
    Lines others = line.is_column ? rows : columns;
    Span depth = routing_span(job, RAGGED_K, line.entry);
    int64_t k = depth.end - depth.start;
    int64_t count = others.span.end - others.span.start;

    double *vector = calloc((size_t)k + 1, sizeof *vector);
    double *run = calloc((size_t)(k + count) + 1, sizeof *run);
    Total *totals = calloc((size_t)count + 1, sizeof *totals);
    bool allocated = vector && run && totals;
    if (allocated) {
        read_run(&own, line.index, 0, ALONG_K, k, vector);
        multiply(vector, k, others, run, totals);
        double relative = relative_error(job, k);
        for (int64_t i = 0; i < count; i++)
            sums[others.span.start + i] = bound(totals[i], relative);
    }
    free(vector);
    free(run);
    free(totals);
    return allocated ? TW_OK : FAIL(error, TW_ERROR_MEMORY, "out of memory for the check");
}
