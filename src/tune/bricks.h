// Made-up packed weights for the tuner.
#ifndef TW_TUNE_BRICKS_H
#define TW_TUNE_BRICKS_H

#include "problem/problem.h"

// The courses after which made-up weights repeat. No tile is a multiple of so many.
enum { MADE_COURSES = 5 };

// Fills MADE_COURSES courses with weights of about `size`, which is a power of two. With
// `for_checking` they are small multiples of it, whose sums are exact in any order. Returns false
// if it runs out of memory.
bool bricks_make(Coding coding, int64_t k, double size, bool for_checking, uint64_t seed, char *to);

#endif
