// Checks a candidate's outputs against those of the planner's own choice.
#ifndef TW_TUNE_CHECK_H
#define TW_TUNE_CHECK_H

#include "tune/scratch.h"

typedef struct {
    const Scratch *scratch;
    bool invariant; // every bit must be the same, on any inputs
} Checker;

// Runs the planner's choice, to have something to compare with.
tw_status check_prepare(const Checker *checker, const Decision *planned, tw_error *error);

// Unless `whole`, it samples a large output. A kernel that the driver will not launch is not right.
tw_status check_candidate(const Checker *checker, const Decision *candidate, bool whole,
                          bool *right, tw_error *error);

#endif
