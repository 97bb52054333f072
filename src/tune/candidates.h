// Chooses what to race: the planner's best plans, and the best of each kind that it ranks lower.
#ifndef TW_TUNE_CANDIDATES_H
#define TW_TUNE_CANDIDATES_H

#include "engine/tuned.h"

// Plans that differ only in their tactic share a binary, and cost no further compile.
enum { MAX_CANDIDATES = 40, MAX_BINARIES = 16 };

typedef struct {
    char schedule[RECORD_SCHEDULE_SIZE]; // leads the planner to this very plan
    Plan plan;
    int binary; // candidates with equal blueprints have the same, counted from 0
} Candidate;

typedef struct {
    int count;
    int binaries;
    Candidate all[MAX_CANDIDATES]; // the first is the planner's own choice; the likeliest follow
} Candidates;

// `task` has no schedule. All but the planner's choice and the `incumbent` schedule, which may be
// empty, keep to options->schedule.
tw_status candidates_choose(const Request *request, const tw_options *options, const Task *task,
                            const char *incumbent, Candidates *candidates, tw_error *error);

#endif
