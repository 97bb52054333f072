// Plans a small set of kernels that serves a whole range of sizes.
#ifndef TW_PLAN_SET_H
#define TW_PLAN_SET_H

#include "plan/plan.h"
#include "plan/sample.h"

enum { MAX_SET_SIZE = 32 };

typedef struct {
    int count;
    int scheduled; // how many keep to the user's schedule; one more is there for what they refuse
    Blueprint blueprints[MAX_SET_SIZE];
    int64_t workspace; // enough for any call in range that is laid out like the example
    double efficiency; // predicted, over planning each size alone
} SetPlan;

// task->call is not used.
tw_status plan_set(const Task *task, const Domain *domain, SetPlan *set, tw_error *error);

#endif
