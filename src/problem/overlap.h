// Whether strided tensors share memory. The answer is exact, or else OVERLAP_UNKNOWN.
#ifndef TW_PROBLEM_OVERLAP_H
#define TW_PROBLEM_OVERLAP_H

#include "problem/tensor.h"

// The question is NP-hard, so the search is bounded. Only contrived strides exhaust it.
typedef enum { OVERLAP_NO, OVERLAP_YES, OVERLAP_UNKNOWN } Overlap;

// False settles it, and nearly always does.
static inline bool extents_meet(Extent a, Extent b) {
    return a.start < b.end && b.start < a.end && !extent_is_empty(a) && !extent_is_empty(b);
}

// Whether some byte belongs to both.
Overlap overlap_between(const tw_tensor *a, Extent a_extent, const tw_tensor *b, Extent b_extent);

// Whether two elements of a tensor that is not empty have one address.
Overlap overlap_within(const tw_tensor *tensor);

#endif
