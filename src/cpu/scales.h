// Block scales on the CPU. A scaled factor is always copied, and the copy is multiplied by them.
#ifndef TW_CPU_SCALES_H
#define TW_CPU_SCALES_H

#include "cpu/plan.h"

// Part of a factor that has been packed as floats: `rows` rows by `depth` of K, from `row` and `k`
// on. It is contiguous along one of the two, and `stride` apart along the other.
typedef struct {
    float *data;
    int64_t stride;
    bool along_k;
    int64_t entry;
    int64_t row;
    int64_t k;
    int64_t rows;
    int64_t depth;
} Packing;

void scales_apply(const Plan *plan, const View *scale, const Packing *part);

#endif
