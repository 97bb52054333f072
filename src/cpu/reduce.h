// Reductions. Each block sums its own part in f64, and the blocks add their parts to the totals in
// the order of their tasks, so that the threads' timing cannot change a result.
#ifndef TW_CPU_REDUCE_H
#define TW_CPU_REDUCE_H

#include "cpu/arena.h"
#include "cpu/plan.h"

#include <stdatomic.h>

// Where one reduction's running totals are: in f64 beside the output, or in the output itself.
typedef struct {
    View view;
    double *owned;
} Totals;

// Shared by a call's threads.
typedef struct {
    Totals totals[MAX_OUTPUTS];
    bool ordered;            // some total has parts from more than one block
    _Atomic int64_t commits; // tasks that have added theirs
} Reductions;

// One thread's parts, for its present block.
typedef struct {
    double *parts[MAX_OUTPUTS];
} Partials;

// These two take empty problems too. If the first fails, it has written nothing.
tw_status reductions_begin(Reductions *reductions, const Problem *problem, const Program *program,
                           tw_error *error);
void reductions_end(Reductions *reductions, const Problem *problem, const Program *program);

bool reductions_need_order(const Plan *plan);

void partials_place(Partials *partials, const Plan *plan, Arena *arena);
void partials_clear(const Partials *partials, const Plan *plan, const Block *block);
// `chunk` is measured from the block's corner.
void partials_add(const Partials *partials, const Plan *plan, int output, const Value *value,
                  const Block *chunk);
void partials_commit(const Partials *partials, const Plan *plan, const Block *block, int64_t task,
                     Reductions *reductions);

#endif
