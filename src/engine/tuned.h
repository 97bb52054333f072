// Brings tuning records to the planner. A record is only a schedule, and is held to the same rules
// as a user's.
#ifndef TW_ENGINE_TUNED_H
#define TW_ENGINE_TUNED_H

#include "cache/record.h"
#include "engine/request.h"

typedef enum {
    TUNED_NOT,       // there is no record, or the caller gave a schedule
    TUNED_INVALID,   // the record's schedule is not legal for this call
    TUNED_CONFIRMED, // nothing beat the planner's choice
    TUNED_BETTER
} Verdict;

typedef struct {
    Verdict verdict;
    Record record;
    Schedule schedule; // these two are for TUNED_BETTER
    Plan plan;
} Tuned;

// `task` with another schedule, under the same options. The request is the task's.
tw_status task_reschedule(const Request *request, const tw_options *options, const char *schedule,
                          Task *task, tw_error *error);

// The request's batch has been folded. Returns whether the verdict is TUNED_BETTER.
bool tuned_find(const Request *request, const tw_options *options, const Task *task, Tuned *tuned);

// Adds the verdict to a finished report of `explain`.
void tuned_report(const Tuned *tuned, bool json, Text *report);

// Plans a set, in which each size that has a record runs as it does in tw_matmul.
tw_status tuned_set(const Request *request, const tw_options *options, const Task *task,
                    const Domain *domain, SetPlan *set, tw_error *error);

#endif
