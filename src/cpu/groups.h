// On the CPU each group, or each part of B, is a plain product that is planned for its own size.
#ifndef TW_CPU_GROUPS_H
#define TW_CPU_GROUPS_H

#include "problem/problem.h"

// A view of the whole call's, from one group on. `start` is where the group starts.
View group_view(const Call *whole, const View *view, int64_t group, int64_t start);

// The dense problem of the group from `start` up to `end`.
void group_problem(const Problem *whole, int64_t group, int64_t start, int64_t end, Problem *part);

// Zeroes the rows from `end` on, in each output that was allocated for the call.
void groups_clear_rest(const Call *call, int64_t end);

// A view of the whole call's, from the column `start` on.
View part_view(const View *view, int64_t start);

// The problem of one part of B. The first part has the index 0.
void part_problem(const Problem *whole, int index, Problem *part);

#endif
