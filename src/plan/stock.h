// Stock kernels. A program whose sizes are arbitrary would compile a new kernel for every third
// shape, at a second each, to save a fraction of a microsecond on a call. So such calls share a
// short list of kernels, unless another is predicted to be much quicker.
#ifndef TW_PLAN_STOCK_H
#define TW_PLAN_STOCK_H

#include "plan/blueprint.h"

// A stock kernel is chosen if its predicted time is at most this many times the best.
#define STOCK_SLACK 1.35

// The choices that the planner makes about a binary. The call's layouts and epilogue do the rest.
typedef struct {
    int family;
    int fixup;
    int swapped;
    int rows;
    int columns;
    int step_k;
    int cluster_m;
    int cluster_n;
    int teams;
    int ctas; // It is 0 where the planner simply takes as many as fit.
    int warps;
    int groups;
} Stock;

Stock stock_of(const Variant *v);

bool is_in_stock(const Variant *v);

// Whether the call is a plain 16-bit product of modest size, whose N or K is no multiple of 8. The
// layers of models are not, and get the quickest kernel. All blueprints for such a call also assume
// less about its alignment than they could, so that they serve more calls.
bool has_odd_sizes(const Task *task);

#endif
