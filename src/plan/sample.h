// Stand-ins for the calls that a range of sizes will bring.
#ifndef TW_PLAN_SAMPLE_H
#define TW_PLAN_SAMPLE_H

#include "problem/problem.h"

typedef enum { SIZE_M = DIM_M, SIZE_N = DIM_N, SIZE_K = DIM_K, SIZE_BATCH, SIZE_COUNT } SizeIndex;

// What a set of kernels is compiled for.
typedef struct {
    const Problem *example; // It gives the dtypes and layouts.
    const Signature *signature;
    tw_range ranges[SIZE_COUNT]; // A size that does not vary has a range of one value.
    int64_t align;               // The alignment that the caller promises, in bytes, or 0.
    int max_kernels;             // The most kernels in the set, or 0 for the default.
} Domain;

// The example, with these sizes in the order of SizeIndex.
void sample_resize(const Domain *domain, const int64_t *sizes, Call *call);

// Sample 0 is the largest call, and the rest are spread over the ranges. They are the same on every
// run.
void sample_call(const Domain *domain, int index, Call *call);

// A call in which every size that may vary is odd, which is the worst case for alignment. A kernel
// that can run it can run any call that keeps the promise.
void sample_ragged_call(const Domain *domain, Call *call);

bool domain_varies(const Domain *domain);

// The planner takes no empty call, so this raises an M, N or batch size of 0 to 1.
void stand_in_for_empty(const Call *call, Call *filled);

#endif
