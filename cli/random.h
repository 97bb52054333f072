// Seeded random numbers, and arrays of them.
#ifndef TW_CLI_RANDOM_H
#define TW_CLI_RANDOM_H

#include "cli/array.h"

// The next of a seeded sequence.
uint64_t random_bits(uint64_t *state);

// Floats are standard normal, and integers uniform over s8.
void random_fill(Array *array, uint64_t *state);

#endif
