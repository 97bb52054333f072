// Seeded random numbers, and arrays of them.
#ifndef TW_CLI_RANDOM_H
#define TW_CLI_RANDOM_H

#include "cli/array.h"

// The next of a seeded sequence.
uint64_t random_bits(uint64_t *state);

// From 0 up to, but not including, 1.
double random_uniform(uint64_t *state);

// Floats are standard normal. Integers are uniform over s8, or over all of u8 or bool.
void random_fill(Array *array, uint64_t *state);

// From 1/4 to 2, so that a block which took its neighbour's scale would show.
void random_fill_scales(Array *array, uint64_t *state);

#endif
