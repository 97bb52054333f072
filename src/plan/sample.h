// Stand-ins for the calls that a range of sizes will bring.
#ifndef TW_PLAN_SAMPLE_H
#define TW_PLAN_SAMPLE_H

#include "problem/problem.h"

typedef enum { SIZE_M = DIM_M, SIZE_N = DIM_N, SIZE_K = DIM_K, SIZE_BATCH, SIZE_COUNT } SizeIndex;

// What a set of kernels is compiled for.
typedef struct {
    const Problem *example;
    const Signature *signature;
    tw_range ranges[SIZE_COUNT];
    int64_t align; // the caller's promise, or 0
    int max_kernels;
} Domain;

// Sample 0 is the largest call, and the rest are spread over the ranges. The same on every run.
void sample_call(const Domain *domain, int index, Call *call);

// A call whose sizes are all odd, where they may vary. What takes it takes any aligned one.
void sample_ragged_call(const Domain *domain, Call *call);

bool domain_varies(const Domain *domain);

// The planner takes no empty call. This is the nearest that it does take.
void stand_in_for_empty(const Call *call, Call *filled);

#endif
