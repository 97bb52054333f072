// Times kernels against each other, on the GPU's own clock.
#ifndef TW_TUNE_RACE_H
#define TW_TUNE_RACE_H

#include "tune/scratch.h"

enum { MAX_ROUNDS = 31 };

typedef struct {
    const char *schedule;
    Decision decision;
    CudaGraphInstance graph;
    double laps[MAX_ROUNDS]; // of the last race, in microseconds a call
    double median;
} Runner;

typedef struct {
    const Scratch *scratch;
    int calls;          // in each graph
    double lap_seconds; // roughly what a graph takes
    int rounds;         // of the last race
} Track;

// Times the planner's choice once, to see how many calls make a lap.
tw_status track_measure(Track *track, const Scratch *scratch, Runner *planned, tw_error *error);

// Runs a lap of each in turn, for about `seconds` but at least `fewest_rounds` times.
tw_status race(Track *track, Runner *const *runners, int count, double seconds, int fewest_rounds,
               tw_error *error);

// Whether, in the last race, `rival` beat `holder` by more than noise would.
bool race_confirms(const Track *track, const Runner *rival, const Runner *holder);

void runner_release(Runner *runner);

#endif
