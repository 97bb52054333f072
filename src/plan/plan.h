// The planner: picks the blueprint and tactic that the cost model expects to end soonest.
#ifndef TW_PLAN_PLAN_H
#define TW_PLAN_PLAN_H

#include "plan/blueprint.h"

typedef struct {
    Blueprint blueprint;
    Workload work;
    Tactic tactic;
} Plan;

// Puts the planner's choice in `plans`, and after it the best other plans, quickest first. The
// choice is the quickest of all, unless it is a stock kernel. *count is the room there on entry,
// and the number of plans on return, which is at least 1 unless this fails.
tw_status plan_best(const Task *task, Plan *plans, int *count, tw_error *error);

#endif
