// The table of dtypes, and conversions of single values.
#ifndef TW_PROBLEM_DTYPE_H
#define TW_PROBLEM_DTYPE_H

#include "device/dtypes.h"
#include "tilewright.h"

#include <stdbool.h>

extern const DtypeInfo DTYPES[DTYPE_COUNT];

// In bytes.
static inline int dtype_size(tw_dtype dtype) {
    return DTYPES[dtype].bits / 8;
}

static inline bool dtype_is_integer(tw_dtype dtype) {
    return DTYPES[dtype].format.fraction_bits == 0 && DTYPES[dtype].format.bias == 0;
}

static inline bool dtype_is_written(tw_dtype dtype) {
    return DTYPES[dtype].oldest_gpu > 0;
}

static inline bool dtype_is_multiplied(tw_dtype dtype) {
    return DTYPES[dtype].accumulator != 0;
}

static inline bool dtype_is_fp8(tw_dtype dtype) {
    return DTYPES[dtype].bits == 8 && DTYPES[dtype].accumulator == TW_F32;
}

// What the epilogue computes in, for inputs of this dtype.
static inline tw_dtype dtype_arithmetic(tw_dtype input) {
    return input == TW_F64 ? TW_F64 : TW_F32;
}

// 0 if there is none of that name.
tw_dtype dtype_find(const char *name, size_t length);

double dtype_load(tw_dtype dtype, const void *from);
// Rounds once, to nearest even. fp8 and integers saturate, and NaN becomes integer 0.
void dtype_store(tw_dtype dtype, void *to, double value);
double dtype_round(tw_dtype dtype, double value);

#endif
