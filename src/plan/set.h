// Plans a small set of kernels that serves a whole range of sizes.
#ifndef TW_PLAN_SET_H
#define TW_PLAN_SET_H

#include "plan/plan.h"
#include "plan/sample.h"
#include "runtime/choice.h"

enum { MAX_SET_SIZE = 32 };

typedef struct {
    int count;
    Blueprint blueprints[MAX_SET_SIZE];
    SetRules rules;
    int64_t workspace; // Bytes enough for any call in range that is laid out like the example.
    double efficiency; // The predicted speed, over that of planning each size alone.
} SetPlan;

// Settles the plan for one call in the domain, in a set that starts as zeros. `limits` led to that
// plan. It does nothing if the set has no room.
void set_pin(SetPlan *set, const Domain *domain, const Call *call, const Plan *plan,
             const Limits *limits);

// Completes a set that has only its pins. The calls come from `domain`, so task->call is not used.
tw_status plan_set(const Task *task, const Domain *domain, SetPlan *set, tw_error *error);

#endif
