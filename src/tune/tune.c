// The autotuner: compile, check, race, race the winner again, and write a record.
#include "tune/tune.h"

#include "base/clock.h"
#include "engine/builds.h"
#include "engine/ranges.h"
#include "engine/record_key.h"
#include "tune/candidates.h"
#include "tune/check.h"
#include "tune/race.h"

#include <stdio.h>
#include <stdlib.h>

// The best of many flatters itself, so only the last race, of two, decides.
enum { FINALISTS = 4, HEAT_ROUNDS = 1, SEMIFINAL_ROUNDS = 3, FINAL_ROUNDS = 8 }; // the fewest
#define HEAT_SECONDS 0.15
#define SEMIFINAL_SECONDS 0.06
#define FINAL_SECONDS 0.1

// The shares of a budget by which no more compiles, and then no more checks, start.
#define COMPILING_SHARE 0.5
#define CHECKING_SHARE 0.8

typedef struct {
    const tw_options *options;
    tw_tuning *tuning;
    double start;
    bool stopped;
    Request request;
    Gpu gpu;
    Task task;
    Text key;
    Candidates candidates;
    Build builds[MAX_BINARIES];
    Scratch scratch;
    Checker checker;
    Track track;
    Runner runners[MAX_CANDIDATES]; // those that passed the check; the planner's is the first
    int count;
} Tuner;

static bool within_budget(const Tuner *t, double share) {
    return t->tuning->seconds == 0 || clock_seconds() - t->start < share * t->tuning->seconds;
}

// False once the caller has asked to stop.
static bool report(Tuner *t, const char *stage, int done, int total) {
    const tw_tuning *tuning = t->tuning;
    if (tuning->progress && !t->stopped)
        t->stopped = tuning->progress(tuning->progress_context, stage, done, total) != 0;
    return !t->stopped;
}

// ---- Compiling and checking ----

static bool watch_builds(void *context, int finished, int count) {
    return report(context, "compiling", finished, count) && within_budget(context, COMPILING_SHARE);
}

static tw_status compile(Tuner *t, tw_error *error) {
    const Candidates *candidates = &t->candidates;
    for (const Candidate *c = candidates->all; c < candidates->all + candidates->count; c++)
        t->builds[c->binary].blueprint = &c->plan.blueprint;
    builds_run(t->builds, candidates->binaries, t->request.epilogue, t->gpu.arch, watch_builds, t);
    const Build *planned = &t->builds[0];
    return planned->status == TW_OK ? TW_OK
                                    : FAIL(error, planned->status, "%s", planned->error.message);
}

static void reject(Tuner *t, const char *schedule, const char *reason) {
    log_line("rejected %s: %s", schedule, reason);
    t->tuning->rejected++;
}

static tw_status check_all(Tuner *t, tw_error *error) {
    const Candidates *candidates = &t->candidates;
    for (int i = 0; i < candidates->count && report(t, "checking", i, candidates->count); i++) {
        const Candidate *candidate = &candidates->all[i];
        const Build *build = &t->builds[candidate->binary];
        if (build->status != TW_OK)
            reject(t, candidate->schedule, build->error.message);
        // The planner's choice and the incumbent always run.
        if (!build->kernel || (i > 1 && !within_budget(t, CHECKING_SHARE)))
            continue;
        const Decision decision = {.kernel = build->kernel, .tactic = candidate->plan.tactic};
        bool right = true;
        TRY(i == 0 ? check_prepare(&t->checker, &decision, error)
                   : check_candidate(&t->checker, &decision, false, &right, error));
        if (right)
            t->runners[t->count++] =
                (Runner){.schedule = candidate->schedule, .decision = decision};
        else
            reject(t, candidate->schedule, "its result is wrong");
    }
    return TW_OK;
}

// ---- Racing ----

static int quickest_first(const void *left, const void *right) {
    const double a = (*(Runner *const *)left)->median;
    const double b = (*(Runner *const *)right)->median;
    return (a > b) - (a < b);
}

static tw_status rank(Tuner *t, Runner **field, int count, double seconds, int rounds,
                      tw_error *error) {
    TRY(race(&t->track, field, count, seconds, rounds, error));
    qsort(field, (size_t)count, sizeof(Runner *), quickest_first);
    for (int i = 0; i < count; i++)
        log_line("%9.0f ns  %s", field[i]->median * 1e3,
                 field[i] == t->runners ? "the planner's choice" : field[i]->schedule);
    return TW_OK;
}

static tw_status find_winner(Tuner *t, const Runner **winner, tw_error *error) {
    enum { RACES = 3 };
    Runner *planned = &t->runners[0];
    Runner *field[MAX_CANDIDATES] = {planned};
    for (int i = 1; i < t->count; i++)
        field[i] = &t->runners[i];
    *winner = planned;
    TRY(track_measure(&t->track, &t->scratch, planned, error));
    if (t->count > FINALISTS && report(t, "racing", 0, RACES))
        TRY(rank(t, field, t->count, HEAT_SECONDS, HEAT_ROUNDS, error));
    if (report(t, "racing", 1, RACES))
        TRY(rank(t, field, (int)min64(t->count, FINALISTS), SEMIFINAL_SECONDS, SEMIFINAL_ROUNDS,
                 error));
    Runner *rival = field[0];
    if (!report(t, "racing", 2, RACES) || rival == planned)
        return TW_OK;

    Runner *pair[] = {planned, rival};
    TRY(rank(t, pair, 2, FINAL_SECONDS, FINAL_ROUNDS, error));
    if (!race_confirms(&t->track, rival, planned))
        return TW_OK;
    bool right = false;
    TRY(check_candidate(&t->checker, &rival->decision, true, &right, error));
    if (right)
        *winner = rival;
    else
        reject(t, rival->schedule, "its result is wrong");
    return TW_OK;
}

// ---- The whole ----

static void fill_results(const Record *record, tw_tuning *tuning) {
    snprintf(tuning->schedule, sizeof tuning->schedule, "%s", record->schedule);
    tuning->tuned_us = record->tuned_us;
    tuning->planned_us = record->planned_us;
}

static tw_status keep(Tuner *t, const Runner *winner, tw_error *error) {
    Record record = {
        .tuned_us = winner->median,
        .planned_us = t->runners[0].median,
        .complete = t->count + t->tuning->rejected >= t->candidates.count &&
                    !options_have_schedule(t->options),
    };
    snprintf(record.schedule, sizeof record.schedule, "%s", winner->schedule);
    t->tuning->raced = t->count;
    fill_results(&record, t->tuning);
    TRY(record_write(&t->key, &record, error));
    memo_clear();
    return TW_OK;
}

static tw_status run_races(Tuner *t, const CudaScope *scope, tw_error *error) {
    int64_t workspace = 0;
    for (int i = 0; i < t->candidates.count; i++)
        workspace = max64(workspace, t->candidates.all[i].plan.tactic.workspace);
    TRY(scratch_open(&t->scratch, scope, &t->request, workspace, error));
    t->checker = (Checker){&t->scratch, t->task.batch_invariant};
    TRY(check_all(t, error));
    // A budget that left no rival has shown nothing.
    if (t->stopped || (t->count + t->tuning->rejected == 1 && t->candidates.count > 1))
        return TW_OK;
    const Runner *winner = NULL;
    TRY(find_winner(t, &winner, error));
    return t->stopped ? TW_OK : keep(t, winner, error);
}

static tw_status search(Tuner *t, const char *incumbent, tw_error *error) {
    TRY(candidates_choose(&t->request, t->options, &t->task, incumbent, &t->candidates, error));
    if (report(t, "compiling", 0, t->candidates.binaries))
        TRY(compile(t, error));
    if (t->stopped)
        return TW_OK;
    CudaScope scope;
    TRY(cuda_enter(t->request.problem.device - TW_CUDA(0), &scope, error));
    const unsigned mode = cuda_relax_capture_mode();
    const tw_status status = run_races(t, &scope, error);
    for (int i = 0; i < t->count; i++)
        runner_release(&t->runners[i]);
    scratch_close(&t->scratch);
    cuda_restore_capture_mode(mode);
    cuda_leave(&scope);
    return status;
}

static tw_status tune(Tuner *t, const tw_call *call, tw_error *error) {
    const tw_options *options = t->options;
    Request *request = &t->request;
    if (options_have_ranges(options) || options->arch)
        return FAIL(error, TW_ERROR_VALUE,
                    "tuning takes neither ranges nor an arch: it times one problem on its own GPU");
    TRY(request_bind(call, NULL, BIND_TO_DESCRIBE, options->align, request, error));
    problem_fold_batch(&request->problem);
    TRY(request_task(request, options, &t->gpu,
                     workspace_at_hand(NULL, options, UNLIMITED_WORKSPACE), &t->task, error));
    if (request->problem.device == TW_CPU || request_is_empty(request))
        return TW_OK;
    TRY(request_gpu(request, NULL, &t->gpu, error));
    TRY(task_reschedule(request, options, NULL, &t->task, error));
    record_key(request, options, &t->gpu, &t->key);

    tw_options plain = *options;
    plain.schedule = NULL;
    Tuned tuned;
    tuned_find(request, &plain, &t->task, &tuned);
    const bool has_record = tuned.verdict == TUNED_BETTER || tuned.verdict == TUNED_CONFIRMED;
    const bool asks_for_more = t->tuning->retune || options_have_schedule(options);
    if (has_record && tuned.record.complete && !asks_for_more) {
        fill_results(&tuned.record, t->tuning);
        return TW_OK;
    }
    return search(t, has_record ? tuned.record.schedule : "", error);
}

tw_status tune_call(const tw_call *call, const tw_options *options, tw_tuning *tuning,
                    tw_error *error) {
    tuning->raced = tuning->rejected = 0;
    fill_results(&(Record){0}, tuning);
    if (!(tuning->seconds >= 0))
        return FAIL(error, TW_ERROR_VALUE, "the budget must be a number of seconds, 0 or more");
    Tuner *t = calloc(1, sizeof *t);
    if (!t)
        return FAIL_MEMORY(error);
    t->options = options;
    t->tuning = tuning;
    t->start = clock_seconds();
    const tw_status status = tune(t, call, error);
    epilogue_release(t->request.epilogue);
    text_free(&t->key);
    free(t);
    return status;
}
