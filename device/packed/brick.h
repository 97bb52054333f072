// How packed weights lie in memory. The layout is the same on the CPU and on every GPU, and the
// host includes this file too. It is only arithmetic, which any thread may call.
//
// When a model decodes, nearly all its time goes to reading weights, so they should be one long
// stream with nothing to look up elsewhere. A brick holds all that is needed for 64 columns by 128
// elements of K. A course is the bricks of 64 columns, and a matrix is one course after another:
//
//     course   | 64 exponents | brick | brick | ...
//     brick    | 1 or 2 sheets of codes | scales | zeros |
//     sheet    | 64 bytes of column 0 | of column 1 | ...
//
// A column's exponent says how large its largest weight is. unpack.h explains its use.
#ifndef TW_DEVICE_PACKED_BRICK_H
#define TW_DEVICE_PACKED_BRICK_H

#include "device/types.h"

enum {
    BRICK_N_SHIFT = 6,
    BRICK_K_SHIFT = 7,
    LEAST_RUN_SHIFT = 4,
    BRICK_N = 1 << BRICK_N_SHIFT,
    BRICK_K = 1 << BRICK_K_SHIFT,
    MOST_BRICK_RUNS = BRICK_K >> LEAST_RUN_SHIFT,
    SHEET_PITCH = 64, // The bytes of one column in a sheet.
    SHEET_BYTES = BRICK_N * SHEET_PITCH,
    EXPONENT_BYTES = 2,
    EXPONENTS_BYTES = BRICK_N * EXPONENT_BYTES
};

// A column's weights are all under 2^exponent, unless one of them is NaN or infinite.
enum { LEAST_EXPONENT = -160, MOST_EXPONENT = 240, EXPONENT_NOT_FINITE };

typedef enum { CODES_U4, CODES_E2M1, CODES_S8, CODES_E4M3, CODES_COUNT } CodeFormat;

// All that says how a weight is packed. Scales and zeros keep the dtype that they came in.
typedef struct {
    int format; // A CodeFormat.
    int scale_dtype;
    int zero_dtype; // It is 0 if no zeros are stored.
    // A scale serves 2^k_shift elements of K, a run, in 2^n_shift columns. A block that is larger
    // than a brick has its scale in each brick.
    int k_shift;
    int n_shift;
    // With no stored zeros, this is every block's, as a biased code. Otherwise it is 1 if a brick
    // has a single zero, and 0 if it has one for each scale.
    int zero;
} Coding;

// A coding travels as one number, which is the dtype of a packed tensor. None is 0.
enum { CODING_MARK = 1 << 30 };

DEVICE int coding_number(Coding c) {
    return CODING_MARK | c.format | c.scale_dtype << 2 | c.zero_dtype << 7 | c.k_shift << 12 |
           c.n_shift << 15 | c.zero << 18;
}

DEVICE Coding coding_from(int number) {
    const Coding c = {number & 3,       number >> 2 & 31, number >> 7 & 31,
                      number >> 12 & 7, number >> 15 & 7, number >> 18 & 255};
    return c;
}

DEVICE int code_bits(Coding c) {
    return c.format < CODES_S8 ? 4 : 8;
}

DEVICE int codes_are_whole(Coding c) {
    return c.format == CODES_U4 || c.format == CODES_S8;
}

// This is added to a signed code before it is stored, which makes it quicker to unpack.
DEVICE int code_bias(Coding c) {
    return c.format == CODES_S8 ? 128 : 0;
}

// The bytes of a stored scale or zero.
DEVICE int stored_size(int dtype) {
    return dtype == F32 ? 4 : dtype == F16 || dtype == BF16 ? 2 : 1;
}

DEVICE int brick_runs(Coding c) {
    return BRICK_K >> c.k_shift;
}

DEVICE int brick_blocks(Coding c) {
    return (BRICK_N >> c.n_shift) * brick_runs(c);
}

// Which of a brick's scales belongs to this column and element of K, both counted in the brick.
DEVICE int scale_index(Coding c, int column, int k) {
    return (column >> c.n_shift) * brick_runs(c) + (k >> c.k_shift);
}

DEVICE int zero_index(Coding c, int column, int k) {
    return c.zero ? 0 : scale_index(c, column, k);
}

DEVICE int whole_vectors(int bytes) {
    return (bytes + VECTOR_BYTES - 1) & -VECTOR_BYTES;
}

DEVICE int scales_offset(Coding c) {
    return code_bits(c) / 4 * SHEET_BYTES;
}

DEVICE int zeros_offset(Coding c) {
    return scales_offset(c) + whole_vectors(brick_blocks(c) * stored_size(c.scale_dtype));
}

DEVICE int brick_bytes(Coding c) {
    const int zeros = c.zero_dtype == 0 ? 0 : c.zero ? 1 : brick_blocks(c);
    return (zeros_offset(c) + zeros * stored_size(c.zero_dtype) + SECTOR_BYTES - 1) & -SECTOR_BYTES;
}

// A product takes a step even if K is 0, so a course has at least one brick.
DEVICE s64 course_bricks(s64 k) {
    return k > BRICK_K ? (k + BRICK_K - 1) / BRICK_K : 1;
}

// Where a course's brick with this index starts.
DEVICE s64 brick_offset(Coding c, s64 index) {
    return EXPONENTS_BYTES + index * brick_bytes(c);
}

DEVICE s64 course_bytes(Coding c, s64 k) {
    return brick_offset(c, course_bricks(k));
}

// The tensor cores share a column's elements among four lanes: lane t gets k = 2t and 2t + 1, then
// that pair plus 8, and so on. So the codes are sorted by lane, and one load gives a lane 16 bytes
// of its own. A pair's two codes lie in the two halves of a word, where a single mask finds both.
DEVICE int word_pairs(Coding c) {
    return 16 / code_bits(c);
}

// Where one of a lane's words lies in a brick.
DEVICE int word_offset(int column, int lane, int word) {
    return word / 4 * SHEET_BYTES + column * SHEET_PITCH + lane * VECTOR_BYTES + word % 4 * 4;
}

// The element of K whose code is a field of such a word. Fields count up from bit 0.
DEVICE int field_k(Coding c, int lane, int word, int field) {
    return (word * word_pairs(c) + field % word_pairs(c)) * 8 + 2 * lane + field / word_pairs(c);
}

// The reverse: where the half of a word lies that has this element's code.
DEVICE int half_offset(Coding c, int column, int k) {
    return word_offset(column, k / 2 % 4, k / 8 / word_pairs(c)) + k % 2 * 2;
}

enum { BOTH_HALVES = 0x10001 }; // Times this, a half's bits are in both.

// A code's low bits and its other bits are each shifted up by their own count.
typedef struct {
    u32 low_bits;
    int low;
    int high;
} Shifts;

// Most codes stay whole, one after another. But a bf16 wants an e2m1's sign seven bits above its
// magnitude, and moving it there would take time at every use. So three codes are stored that way
// already, and the fourth fills the gaps. This half has codes A to D, with their signs in lower
// case:
//
//     a D D b d D c A A A B B B C C C
DEVICE Shifts code_shifts(Coding c, int index) {
    const Shifts whole = {0xFF, index * code_bits(c), index * code_bits(c)};
    const Shifts apart = {7, 6 - 3 * index, 12 - 3 * index};
    const Shifts last = {3, 13, 8};
    return c.format != CODES_E2M1 ? whole : index < 3 ? apart : last;
}

#endif
