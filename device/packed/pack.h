// Makes bricks from a caller's codes, scales and zeros, and reads them back.
//
//     pack_column   writes all that belongs to one column
//     stored_part   finds one element's code, scale or zero
//     stored_weight works out that element's value
//
// This runs once for each weight, not in a main loop. So it is plain C, and takes its coding at run
// time: the CPU, every GPU and every export run this same text. Any thread may call it.
#ifndef TW_DEVICE_PACKED_PACK_H
#define TW_DEVICE_PACKED_PACK_H

#include "device/packed/brick.h"

// A caller's codes, scales or zeros. Each element serves 2^k_shift of K in 2^n_shift columns.
typedef struct {
    char *data;       // With none, every element is `value`.
    s64 entry_stride; // All three strides are in bytes.
    s64 k_stride;
    s64 n_stride;
    double value;
    int dtype;
    int k_shift;
    int n_shift;
} Part;

enum { PART_CODES, PART_SCALES, PART_ZEROS, PART_COUNT };

typedef struct {
    Coding coding;
    s64 entries;
    s64 k;
    s64 n;
    char *packed;
    Part parts[PART_COUNT];
    u64 *fault; // Where a GPU reports one.
} PackJob;

DEVICE s64 job_courses(const PackJob *job) {
    return (job->n + BRICK_N - 1) / BRICK_N;
}

DEVICE s64 job_bytes(const PackJob *job) {
    return job->entries * job_courses(job) * course_bytes(job->coding, job->k);
}

DEVICE char *job_course(const PackJob *job, s64 entry, s64 column) {
    return job->packed +
           (entry * job_courses(job) + column / BRICK_N) * course_bytes(job->coding, job->k);
}

DEVICE char *part_at(const Part *part, s64 entry, s64 k, s64 column) {
    return part->data + entry * part->entry_stride + (k >> part->k_shift) * part->k_stride +
           (column >> part->n_shift) * part->n_stride;
}

// ---- Numbers ----

typedef union {
    double value;
    u64 bits;
} DoubleBits;

// The power 1024 gives infinity.
DEVICE double two_to(int power) {
    DoubleBits x;
    x.bits = (u64)(power + 1023) << 52;
    return x.value;
}

DEVICE double not_a_number(void) {
    DoubleBits x;
    x.bits = ~0ULL >> 1;
    return x.value;
}

// The value of a finite float of `width` bits. Subnormals have the spacing of exponent 1.
DEVICE double small_float(u32 bits, int width, int fraction_bits, int bias) {
    const u32 code = bits & ((1U << (width - 1)) - 1);
    const int exponent = greater((int)(code >> fraction_bits), 1);
    const double size =
        (code - ((u32)(exponent - 1) << fraction_bits)) * two_to(exponent - bias - fraction_bits);
    return code == bits ? size : -size;
}

// Reads any dtype. An infinity comes as NaN, since either spoils its whole column.
DEVICE double number_at(const char *at, int dtype) {
    if (dtype == F64 || dtype == F32)
        return dtype == F64 ? *(const double *)at : *(const float *)at;
    if (dtype == S64 || dtype == S32)
        return dtype == S64 ? (double)*(const s64 *)at : *(const int *)at;
    const u32 bits = stored_size(dtype) == 2 ? *(const unsigned short *)at : *at & 0xFFU;
    if (dtype == F16 || dtype == E5M2) {
        const u32 half = dtype == F16 ? bits : bits << 8;
        return (half & 0x7FFF) < 0x7C00 ? small_float(half, 16, 10, 15) : not_a_number();
    }
    if (dtype == BF16)
        return (bits & 0x7FFF) < 0x7F80 ? small_float(bits, 16, 7, 127) : not_a_number();
    if (dtype == E4M3)
        return (bits & 0x7F) < 0x7F ? small_float(bits, 8, 3, 7) : not_a_number();
    if (dtype == E8M0)
        return bits < 0xFF ? two_to((int)bits - 127) : not_a_number();
    return dtype == S8 ? (double)((int)(bits ^ 0x80) - 0x80) : dtype == BOOL ? bits != 0 : bits;
}

// `code` is as it is stored, with its bias.
DEVICE double code_value(Coding c, u32 code) {
    const char byte = (char)code;
    return c.format == CODES_E2M1   ? small_float(code, 4, 1, 1)
           : c.format == CODES_E4M3 ? number_at(&byte, E4M3)
                                    : (double)code - code_bias(c);
}

// ---- Reading ----

DEVICE u32 stored_code(Coding c, const char *brick, int column, int k) {
    const u32 half = *(const unsigned short *)(brick + half_offset(c, column, k));
    const Shifts p = code_shifts(c, k / 8 % word_pairs(c));
    return ((half >> p.low & p.low_bits) | (half >> p.high & ~p.low_bits)) &
           ((1U << code_bits(c)) - 1);
}

// The address of an element's scale or zero.
DEVICE char *stored_part(Coding c, char *brick, int part, int column, int k) {
    return brick + (part == PART_SCALES
                        ? scales_offset(c) + scale_index(c, column, k) * stored_size(c.scale_dtype)
                        : zeros_offset(c) + zero_index(c, column, k) * stored_size(c.zero_dtype));
}

DEVICE float stored_weight(Coding c, char *brick, int column, int k) {
    const double zero = c.zero_dtype
                            ? number_at(stored_part(c, brick, PART_ZEROS, column, k), c.zero_dtype)
                            : c.zero - code_bias(c);
    const double scale = number_at(stored_part(c, brick, PART_SCALES, column, k), c.scale_dtype);
    return (float)(code_value(c, stored_code(c, brick, column, k)) - zero) * (float)scale;
}

// ---- Packing ----

// What can be out of range. A fault's number is this, plus FAULT_KINDS times its column's index.
enum { FAULT_CODE = 1, FAULT_ZERO, FAULT_KINDS };

// What a column has shown so far.
typedef struct {
    double largest; // The magnitude of its largest weight, or infinity if one is not finite.
    int fault;
} Survey;

// Returns the value as it will be stored, and stores it unless `to` is null.
DEVICE double keep_number(const Part *part, const char *from, int dtype, char *to, Survey *survey) {
    const double given = part->data ? number_at(from, part->dtype) : part->value;
    if (dtype == F32) {
        if (to)
            *(float *)to = (float)given;
        return (float)given;
    }
    const int least = dtype == S8 ? -128 : 0;
    const int is_whole = dtype == S8 || dtype == U8;
    if (is_whole && (given < least || given > least + 255))
        survey->fault = FAULT_ZERO;
    else if (is_whole && to)
        *to = (char)(int)given;
    for (int i = 0; !is_whole && to && from && i < stored_size(dtype); i++)
        to[i] = from[i];
    return given;
}

// Past the end of K or N, a brick repeats the last real element. A product multiplies those by 0 or
// drops them, and a copy cannot be an infinity where the real weights have none.
DEVICE s64 inside(s64 index, s64 size) {
    return index < size ? index : size - 1;
}

// `word` has eight whole codes.
DEVICE u32 spread_codes(Coding c, u32 word) {
    u32 spread = 0;
    for (int i = 0; i < 4; i++) {
        const Shifts p = code_shifts(c, i);
        const u32 pair = word >> 4 * i & 0xF * BOTH_HALVES;
        const u32 low = pair & p.low_bits * BOTH_HALVES;
        spread |= low << p.low | (pair - low) << p.high;
    }
    return spread;
}

// Packs one column's part of the brick that starts at `first_k`.
DEVICE void pack_brick(const PackJob *job, s64 entry, s64 column, s64 first_k, char *brick,
                       Survey *survey) {
    const Coding c = job->coding;
    const Part *codes = &job->parts[PART_CODES];
    const int own = (int)(column % BRICK_N);
    const s64 n = inside(column, job->n);
    float numbers[PART_COUNT][MOST_BRICK_RUNS] = {{0}};
    for (int i = 0; i < 2 * brick_runs(c); i++) {
        const int which = i % 2 ? PART_ZEROS : PART_SCALES;
        const int dtype = i % 2 ? c.zero_dtype : c.scale_dtype;
        const int k = i / 2 << c.k_shift;
        // Of the columns that share a number, the first stores it.
        const int sharers = i % 2 && c.zero ? BRICK_N : 1 << c.n_shift;
        const Part *part = &job->parts[which];
        const char *from = part->data ? part_at(part, entry, inside(first_k + k, job->k), n) : 0;
        char *to = own % sharers == 0 ? stored_part(c, brick, which, own, k) : 0;
        numbers[which][i / 2] =
            (float)(dtype ? keep_number(part, from, dtype, to, survey) : part->value);
    }
    for (int i = 0; i < 4 * code_bits(c); i++) {
        u32 word = 0;
        for (int field = 0; field < 2 * word_pairs(c); field++) {
            const int k = field_k(c, i % 4, i / 4, field);
            const u32 given = *part_at(codes, entry, inside(first_k + k, job->k), n) & 0xFFU;
            const u32 code = (given ^ (u32)code_bias(c)) & ((1U << code_bits(c)) - 1);
            const double weight = (code_value(c, code) - numbers[PART_ZEROS][k >> c.k_shift]) *
                                  numbers[PART_SCALES][k >> c.k_shift];
            const double size = weight < 0 ? -weight : weight;
            if (!(size <= survey->largest))
                survey->largest = size < two_to(1024) ? size : two_to(1024);
            if (given >> code_bits(c) != 0)
                survey->fault = FAULT_CODE;
            word |= code << field * code_bits(c);
        }
        *(u32 *)(brick + word_offset(own, i % 4, i / 4)) =
            c.format == CODES_E2M1 ? spread_codes(c, word) : word;
    }
}

// Returns a fault's number, or 0. `index` counts the columns of all the job's courses, those past N
// too. The packed memory must start as zeros.
DEVICE u64 pack_column(const PackJob *job, s64 index) {
    const s64 entry = index / BRICK_N / job_courses(job);
    const s64 column = index - entry * job_courses(job) * BRICK_N;
    char *course = job_course(job, entry, column);
    Survey survey = {0, 0};
    for (s64 k = 0; k < job->k; k += BRICK_K)
        pack_brick(job, entry, column, k, course + brick_offset(job->coding, k / BRICK_K), &survey);
    DoubleBits largest;
    largest.value = survey.largest;
    const int exponent = greater((int)(largest.bits >> 52) - 1022, LEAST_EXPONENT);
    ((short *)course)[column % BRICK_N] =
        (short)(survey.largest < two_to(1024) ? smaller(exponent, MOST_EXPONENT)
                                              : EXPONENT_NOT_FINITE);
    return survey.fault && column < job->n ? (u64)(index * FAULT_KINDS + survey.fault) : 0;
}

// ---- Unpacking ----

// What one of unpack_element's calls reads: a part, or the weights themselves.
enum { PART_WEIGHTS = PART_COUNT, UNPACK_THREADS = 256 };

typedef struct {
    PackJob from; // Its parts are not used.
    int part;
    Part to;
    s64 rows; // The elements of `to` along K, and along N.
    s64 columns;
} UnpackJob;

// Finds the element of `to` with this index. It copies a code, a scale or a zero there, and returns
// null. For a weight it sets *weight and returns the address, since rounding is the caller's job.
DEVICE char *unpack_element(const UnpackJob *job, s64 index, float *weight) {
    const Coding c = job->from.coding;
    // Neighbouring indices are neighbours in memory.
    const int along_k = job->to.k_stride < job->to.n_stride;
    const s64 inner = index % (along_k ? job->rows : job->columns);
    const s64 outer = index / (along_k ? job->rows : job->columns);
    const s64 entry = outer / (along_k ? job->columns : job->rows);
    const s64 k = (along_k ? inner : outer - entry * job->rows) << job->to.k_shift;
    const s64 n = (along_k ? outer - entry * job->columns : inner) << job->to.n_shift;
    char *brick = job_course(&job->from, entry, n) + brick_offset(c, k / BRICK_K);
    char *to = part_at(&job->to, entry, k, n);
    const int own_k = (int)(k % BRICK_K);
    const int own = (int)(n % BRICK_N);
    if (job->part == PART_WEIGHTS) {
        *weight = stored_weight(c, brick, own, own_k);
        return to;
    }
    if (job->part == PART_CODES)
        *to = (char)(stored_code(c, brick, own, own_k) ^ (u32)code_bias(c));
    for (int i = 0; job->part != PART_CODES && i < stored_size(job->to.dtype); i++)
        to[i] = stored_part(c, brick, job->part, own, own_k)[i];
    return 0;
}

#endif
