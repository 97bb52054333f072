// Plans a small set of kernels that serves a whole range of sizes.
#ifndef TW_PLAN_SET_H
#define TW_PLAN_SET_H

#include "plan/plan.h"
#include "plan/sample.h"

enum { MAX_SET_SIZE = 32 };

typedef struct {
    int count;
    // How many of the blueprints keep to the user's schedule. One more may follow, for the calls
    // that those cannot run.
    int scheduled;
    Blueprint blueprints[MAX_SET_SIZE];
    int64_t workspace; // Bytes enough for any call in range that is laid out like the example.
    double efficiency; // The predicted speed, over that of planning each size alone.
} SetPlan;

// The calls come from `domain`, so task->call is not used.
tw_status plan_set(const Task *task, const Domain *domain, SetPlan *set, tw_error *error);

#endif
