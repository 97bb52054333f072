// The dtypes, and single values of them. The check of results rests on this, so it shares no
// arithmetic with the library.
#ifndef TW_CLI_NUMBER_H
#define TW_CLI_NUMBER_H

#include "device/dtypes.h"
#include "tilewright.h"

#include <stdbool.h>

extern const DtypeInfo NUMBER_TYPES[DTYPE_COUNT];

// In bytes.
static inline int number_size(tw_dtype dtype) {
    return NUMBER_TYPES[dtype].bits / 8;
}

static inline bool number_is_integer(tw_dtype dtype) {
    return NUMBER_TYPES[dtype].format.fraction_bits == 0 && NUMBER_TYPES[dtype].format.bias == 0;
}

// Takes either name, in any case. TW_DTYPE_DEFAULT if there is no such dtype.
tw_dtype number_type_find(const char *name, size_t length);

// The distance from 1 to the next value.
double number_epsilon(tw_dtype dtype);

// To nearest even. fp8 and integers saturate, and NaN becomes integer 0. A bool is 1 for all but 0.
double number_round(tw_dtype dtype, double value);

void number_store(tw_dtype dtype, void *to, double value);
double number_load(tw_dtype dtype, const void *from);

#endif
