// The offsets and row indices of a call, which the CPU, unlike a GPU, checks before it starts.
#ifndef TW_CPU_INDICES_H
#define TW_CPU_INDICES_H

#include "cpu/kernels.h"

// Entry `i` down a column of s32 or s64.
static inline int64_t index_at(Matrix indices, int64_t i) {
    const char *at = matrix_from(indices, i, 0).data;
    return indices.dtype == TW_S32 ? *(const int32_t *)at : *(const int64_t *)at;
}

// Where a group starts. With the number of groups, it is where the last one ends.
int64_t group_start(const Call *call, int64_t group);

// Refuses offsets that fall or overrun, an index out of range, and two rows with one target.
tw_status indices_check(const Call *call, tw_error *error);

#endif
