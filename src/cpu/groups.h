// On the CPU each group is a dense product of its own, which is planned for its own size.
#ifndef TW_CPU_GROUPS_H
#define TW_CPU_GROUPS_H

#include "problem/problem.h"

// A view of the whole call's, from one group on. `start` is where the group starts.
View group_view(const Call *whole, const View *view, int64_t group, int64_t start);

// The dense problem of the group from `start` up to `end`.
void group_problem(const Problem *whole, int64_t group, int64_t start, int64_t end, Problem *part);

// Zeroes the rows from `end` on, in each output that was allocated for the call.
void groups_clear_rest(const Call *call, int64_t end);

// The same two for a part of B, which starts at the column `start`. The first has the index 0.
View part_view(const View *view, int64_t start);
void part_problem(const Problem *whole, int index, Problem *part);

#endif
