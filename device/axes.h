// The words in which host and device both describe an epilogue's inputs and outputs.
#ifndef TW_DEVICE_AXES_H
#define TW_DEVICE_AXES_H

enum { MAX_FACTORS = 3 }; // The factors are A, B, and the second B of acc2.

// Which of the result's indices something varies with.
typedef enum { AXES_NONE = 0, AXES_M = 1, AXES_N = 2, AXES_MN = 3 } Axes;

typedef enum { REDUCE_NONE, REDUCE_SUM, REDUCE_MAX } Reduction;

#endif
