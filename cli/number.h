// The dtypes, and single values of them. The check of results rests on this, so it shares no code
// with the library.
#ifndef TW_CLI_NUMBER_H
#define TW_CLI_NUMBER_H

#include "tilewright.h"

#include <stdbool.h>

typedef struct {
    const char *name;
    const char *long_name; // NumPy's and PyTorch's
    int size;
    int fraction_bits; // 0 for an integer
    double largest;
} NumberType;

enum { NUMBER_TYPE_COUNT = TW_S32 + 1 };
extern const NumberType NUMBER_TYPES[NUMBER_TYPE_COUNT];

// Takes either name, in any case. TW_DTYPE_DEFAULT if there is no such dtype.
tw_dtype number_type_find(const char *name, size_t length);

// The distance from 1 to the next value.
double number_epsilon(tw_dtype dtype);

// To nearest even. fp8 and integers saturate, and NaN becomes integer 0.
double number_round(tw_dtype dtype, double value);

void number_store(tw_dtype dtype, void *to, double value);
double number_load(tw_dtype dtype, const void *from);

#endif
