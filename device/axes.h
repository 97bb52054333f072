// The words in which host and device both describe a product, and its epilogue's tensors.
#ifndef TW_DEVICE_AXES_H
#define TW_DEVICE_AXES_H

enum { MAX_FACTORS = 3 }; // The factors are A, B, and the second B of acc2.

// Which of the result's indices something varies with.
typedef enum { AXES_NONE = 0, AXES_M = 1, AXES_N = 2, AXES_MN = 3 } Axes;

// Which size a grouped product cuts into groups. The rows are RAGGED_M, or RAGGED_N once A and B
// have been swapped.
typedef enum { RAGGED_NONE = 0, RAGGED_M = AXES_M, RAGGED_N = AXES_N, RAGGED_K = 4 } Ragged;

// From REDUCE_FIRST_PAIR on, a reduction keeps two numbers as it goes.
typedef enum {
    REDUCE_NONE,
    REDUCE_SUM,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_LOGSUMEXP,
    REDUCE_ARGMAX,
    REDUCE_COUNT,
    REDUCE_FIRST_PAIR = REDUCE_LOGSUMEXP
} Reduction;

#endif
