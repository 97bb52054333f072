// The planner: picks the blueprint and tactic that the cost model expects to end soonest.
#ifndef TW_PLAN_PLAN_H
#define TW_PLAN_PLAN_H

#include "plan/blueprint.h"

typedef struct {
    Blueprint blueprint;
    Workload work;
    Tactic tactic;
} Plan;

// Fills `plans` with the best *count, at most, and sets *count. It is 1 or more unless this fails.
tw_status plan_best(const Task *task, Plan *plans, int *count, tw_error *error);

#endif
