// Random numbers that have no state, so that the tuner's operands are the same on every run.
#ifndef TW_TUNE_UNIFORM_H
#define TW_TUNE_UNIFORM_H

#include "base/hash.h"

#include <math.h>

// Above 0, and 1 at most.
static inline double uniform_at(uint64_t index, uint64_t seed) {
    const int bits = 53;
    return ldexp((double)(hash_bytes(&index, sizeof index, seed) >> (64 - bits)) + 1, -bits);
}

#endif
