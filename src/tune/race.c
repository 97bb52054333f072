// Times kernels against each other. A lap is a graph of many calls, so that the host is not timed,
// on rotating operands, so that they come from DRAM. Runners take turns, so that the drift of a
// chip at its power limit falls on all alike.
#include "tune/race.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS = 96 };

#define LAP_SECONDS 6e-4
#define LEAST_GAIN 0.015
#define LEAST_SHARE_WON 0.75 // of the rounds
#define TIMING "timing the candidates"

static tw_status check(unsigned result, tw_error *error) {
    return cuda_check((int)result, TIMING, error);
}

static tw_status capture(const Track *track, Runner *runner, tw_error *error) {
    const Scratch *scratch = track->scratch;
    TRY(check(cuda.cuStreamBeginCapture_v2(scratch->stream, CAPTURE_MODE_RELAXED), error));
    tw_status status = TW_OK;
    for (int i = 0; i < track->calls && status == TW_OK; i++) {
        const int copy = FIRST_RACING_COPY + i % scratch->racing_copies;
        status = scratch_launch(scratch, &runner->decision, copy, copy, error);
    }
    CudaGraph graph = NULL;
    const unsigned ended = cuda.cuStreamEndCapture(scratch->stream, &graph);
    if (status == TW_OK)
        status = check(ended, error);
    if (status == TW_OK)
        status = check(cuda.cuGraphInstantiateWithFlags(&runner->graph, graph, 0), error);
    if (graph)
        cuda.cuGraphDestroy(graph);
    // The first launch uploads it.
    return status == TW_OK ? check(cuda.cuGraphLaunch(runner->graph, scratch->stream), error)
                           : status;
}

void runner_release(Runner *runner) {
    if (runner->graph)
        cuda.cuGraphExecDestroy(runner->graph);
    runner->graph = NULL;
}

// Each round starts one further on, so that no runner always has the same place in it.
static Runner *runner_of_lap(Runner *const *runners, int count, int lap) {
    return runners[(lap + lap / count) % count];
}

static tw_status time_laps(const Track *track, Runner *const *runners, int count, CudaEvent *events,
                           tw_error *error) {
    CudaStream stream = track->scratch->stream;
    const int laps = count * track->rounds;
    for (int i = 0; i <= laps; i++)
        TRY(check(cuda.cuEventCreate(&events[i], 0), error));
    // One lap ahead of the first event, so that the GPU never waits for the host.
    TRY(check(cuda.cuGraphLaunch(runners[count - 1]->graph, stream), error));
    TRY(check(cuda.cuEventRecord(events[0], stream), error));
    for (int i = 0; i < laps; i++) {
        TRY(check(cuda.cuGraphLaunch(runner_of_lap(runners, count, i)->graph, stream), error));
        TRY(check(cuda.cuEventRecord(events[i + 1], stream), error));
    }
    TRY(scratch_wait(track->scratch, error));
    for (int i = 0; i < laps; i++) {
        float milliseconds = 0;
        TRY(check(cuda.cuEventElapsedTime(&milliseconds, events[i], events[i + 1]), error));
        runner_of_lap(runners, count, i)->laps[i / count] = milliseconds * 1e3 / track->calls;
    }
    return TW_OK;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_of(const double *laps, int count) {
    double sorted[MAX_ROUNDS];
    memcpy(sorted, laps, (size_t)count * sizeof *laps);
    qsort(sorted, (size_t)count, sizeof *sorted, ascending);
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

tw_status race(Track *track, Runner *const *runners, int count, double seconds, int fewest_rounds,
               tw_error *error) {
    const double affordable = seconds / (track->lap_seconds * count);
    track->rounds = affordable < fewest_rounds ? fewest_rounds
                    : affordable > MAX_ROUNDS  ? MAX_ROUNDS
                                               : (int)affordable;
    for (int i = 0; i < count; i++)
        if (!runners[i]->graph)
            TRY(capture(track, runners[i], error));
    const int event_count = count * track->rounds + 1;
    CudaEvent *events = calloc((size_t)event_count, sizeof(CudaEvent));
    if (!events)
        return FAIL_MEMORY(error);
    const tw_status status = time_laps(track, runners, count, events, error);
    for (int i = 0; i < event_count && events[i]; i++)
        cuda.cuEventDestroy_v2(events[i]);
    free(events);
    for (int i = 0; i < count; i++)
        runners[i]->median = median_of(runners[i]->laps, track->rounds);
    return status;
}

tw_status track_measure(Track *track, const Scratch *scratch, Runner *planned, tw_error *error) {
    *track = (Track){.scratch = scratch, .calls = 1, .lap_seconds = LAP_SECONDS};
    const tw_status status = race(track, &planned, 1, 0, 1, error);
    runner_release(planned);
    const double least_call = LAP_SECONDS / MOST_CALLS;
    const double call = planned->median * 1e-6 > least_call ? planned->median * 1e-6 : least_call;
    track->calls = call < LAP_SECONDS ? (int)(LAP_SECONDS / call + 0.5) : 1;
    // A product too slow to visit every copy in a lap is not limited by memory anyway.
    if (track->calls > scratch->racing_copies)
        track->calls -= track->calls % scratch->racing_copies;
    track->lap_seconds = call * track->calls;
    return status;
}

bool race_confirms(const Track *track, const Runner *rival, const Runner *holder) {
    int won = 0;
    for (int i = 0; i < track->rounds; i++)
        won += rival->laps[i] < holder->laps[i];
    return won >= LEAST_SHARE_WON * track->rounds &&
           rival->median < (1 - LEAST_GAIN) * holder->median;
}
