// `run` on random inputs: run once, check against f64, then time.
#include "cli/check.h"
#include "cli/device.h"
#include "cli/json.h"
#include "cli/status.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_SAMPLES = 15, MAX_RUNS_PER_SAMPLE = 200 };
static const double SAMPLE_SECONDS = 0.01;
static const double TIMING_SECONDS = 0.25;

typedef struct {
    Job *job;
    Sizes sizes;
    Formula formula;
    tw_kernels *kernels; // if the request has a range
    Verdict verdict;
    double first_seconds; // of the first call, with whatever it compiled
    int64_t compiles;     // by then too, since each later call counts as a hit
    int64_t cache_hits;
    double seconds;
    int samples;
} Trial;

// ---- Running ----

static void end_job(Trial *trial) {
    job_destroy(trial->job);
    free(trial->formula.steps);
}

static tw_status begin_job(const Request *request, Sizes sizes, Trial *trial, tw_error *error) {
    trial->sizes = sizes;
    TRY(job_create(request, &trial->job, error));
    Job *job = trial->job;
    TRY(job_describe(job, sizes, error));
    TRY(formula_read(job, &trial->formula, error));
    TRY(job_fill_random(job, error));
    return job_bind(job, request->device, error);
}

static tw_status check_run(Trial *trial, tw_error *error) {
    TRY(job_collect(trial->job, error));
    return check_outputs(trial->job, trial->sizes, &trial->formula, &trial->verdict, error);
}

static tw_status check_smallest(const Request *request, Trial *largest, tw_error *error) {
    Trial smallest = {.verdict = largest->verdict};
    tw_status status = begin_job(request, job_smallest_sizes(request), &smallest, error);
    if (status == TW_OK)
        status = job_run(smallest.job, largest->kernels, error);
    if (status == TW_OK)
        status = check_run(&smallest, error);
    largest->verdict = smallest.verdict;
    end_job(&smallest);
    return status;
}

static tw_status time_runs(const Trial *trial, int runs, double *seconds, tw_error *error) {
    TRY(device_start_timer(error));
    for (int i = 0; i < runs; i++)
        TRY(job_run(trial->job, trial->kernels, error));
    return device_stop_timer(seconds, error);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The median of several samples, each of which is enough runs back to back to fill a queue.
static tw_status measure(Trial *trial, tw_error *error) {
    double samples[MAX_SAMPLES];
    TRY(time_runs(trial, 1, &samples[0], error));
    int runs = (int)fmin(MAX_RUNS_PER_SAMPLE, 1 + SAMPLE_SECONDS / samples[0]);
    double spent = samples[0];
    for (trial->samples = 1; trial->samples < MAX_SAMPLES && spent < TIMING_SECONDS;
         trial->samples++) {
        double seconds = 0;
        TRY(time_runs(trial, runs, &seconds, error));
        samples[trial->samples] = seconds / runs;
        spent += seconds;
    }
    qsort(samples, (size_t)trial->samples, sizeof *samples, by_value);
    trial->seconds = samples[trial->samples / 2];
    return TW_OK;
}

// ---- The report ----

// Groups share out M or K, so together they are one product's work.
static int64_t batch_of(const Trial *trial) {
    return trial->sizes.batch == UNSET || request_ragged(trial->job->request) ? 1
                                                                              : trial->sizes.batch;
}

static double flops_of(const Trial *trial) {
    Sizes sizes = trial->sizes;
    double products = (double)batch_of(trial) * trial->job->b_count;
    return 2 * products * (double)sizes.m * (double)sizes.n * (double)sizes.k;
}

static const char *result_dtype(const Job *job) {
    return job->first_output > 0 ? "none" : NUMBER_TYPES[job->outputs[0].array.dtype].name;
}

static void report_json(const Trial *trial) {
    const Job *job = trial->job;
    const Request *request = job->request;
    const Verdict *verdict = &trial->verdict;
    printf("{\"ok\": %s", verdict->wrong ? "false" : "true");
    json_add_string("device", request->device == TW_CPU ? "cpu" : "cuda");
    json_add_string("device_name", device_name());
    json_add_number("m", (double)trial->sizes.m);
    json_add_number("n", (double)trial->sizes.n);
    json_add_number("k", (double)trial->sizes.k);
    json_add_number("batch", (double)batch_of(trial));
    if (request_ragged(request)) {
        json_add_number("groups", (double)trial->sizes.batch);
        json_add_string("ragged", request_ragged(request) == RAGGED_K ? "k" : "m");
    }
    if (request->gather != UNSET)
        json_add_number("gather", (double)request->gather);
    if (request->scatter != UNSET)
        json_add_number("scatter", (double)request->scatter);
    for (int i = 0; i < 2; i++)
        if (request->blocks[i].text)
            json_add_string(i == 0 ? "a_block" : "b_block", request->blocks[i].text);
    if (request->packed)
        json_add_string("packed", request->packed);
    for (Extra extra = EXTRA_A_SCALE; extra < EXTRA_COUNT; extra++)
        if (job_extra(job, extra))
            json_add_string(EXTRA_NAMES[extra], NUMBER_TYPES[job_extra(job, extra)->dtype].name);
    json_add_string("dtype", NUMBER_TYPES[job->a.array.dtype].name);
    json_add_string("out_dtype", result_dtype(job));
    json_add_string("layout", request->layout);
    json_add_string("epilogue", request->epilogue ? request->epilogue : "acc");
    json_add_number("elements", (double)verdict->total);
    json_add_number("checked", (double)verdict->checked);
    json_add_number("wrong", (double)verdict->wrong);
    json_add_number("max_error", verdict->max_error);
    json_add_number("first_call_ms", trial->first_seconds * 1e3);
    json_add_number("compiles", (double)trial->compiles);
    json_add_number("cache_hits", (double)trial->cache_hits);
    json_add_number("time_us", verdict->wrong ? NAN : trial->seconds * 1e6);
    json_add_number("tflops", verdict->wrong ? NAN : flops_of(trial) / trial->seconds * 1e-12);
    printf("}\n");
}

static void report_problem(const Trial *trial) {
    const Job *job = trial->job;
    printf("problem   ");
    request_print_sizes(job->request, " x ");
    printf(", %s", NUMBER_TYPES[job->a.array.dtype].name);
    if (job->b[0].array.dtype != job->a.array.dtype && !job->request->packed)
        printf(" by %s", NUMBER_TYPES[job->b[0].array.dtype].name);
    printf(" to %s, %s", result_dtype(job), job->request->layout);
    request_print_blocks(job->request);
    printf("\n");
    if (job->request->epilogue)
        printf("epilogue  %s\n", job->request->epilogue);
    printf("device    %s\n", device_name());
}

static void report_text(const Trial *trial) {
    const Verdict *verdict = &trial->verdict;
    report_problem(trial);
    if (trial->job->request->device != TW_CPU)
        printf("kernels   %" PRId64 " compiled, %" PRId64
               " from the cache; the first call took %.0f ms\n",
               trial->compiles, trial->cache_hits, trial->first_seconds * 1e3);
    printf("check     %s: %" PRId64 " of %" PRId64 " elements against f64%s, largest error %.3g\n",
           verdict->wrong ? "FAILED" : "ok", verdict->checked, verdict->total,
           trial->kernels ? " at both ends of the range" : "", verdict->max_error);
    if (verdict->unchecked_outputs)
        printf(
            "          a reduction of the whole matrix cannot be sampled, and was not checked\n");
    if (verdict->wrong)
        return;
    bool is_long = trial->seconds >= 1e-3;
    double gflops = trial->seconds > 0 ? flops_of(trial) / trial->seconds * 1e-9 : 0;
    bool is_fast = gflops >= 1e3;
    printf("time      %.2f %s, %.1f %s (median of %d)\n", trial->seconds * (is_long ? 1e3 : 1e6),
           is_long ? "ms" : "us", is_fast ? gflops * 1e-3 : gflops, is_fast ? "TFLOP/s" : "GFLOP/s",
           trial->samples);
}

// A range is compiled once, and checked at both ends. The upper end is the one that is timed.
static tw_status run_trial(const Request *request, Trial *trial, tw_error *error) {
    TRY(device_open(request->device, error));
    TRY(begin_job(request, job_largest_sizes(request), trial, error));
    TRY(device_start_timer(error));
    if (request_is_for_a_set(request))
        TRY(tw_compile(&trial->job->call, &request->options, &trial->kernels, error));
    TRY(job_run(trial->job, trial->kernels, error));
    TRY(device_stop_timer(&trial->first_seconds, error));
    trial->compiles = tw_stat("compiles");
    trial->cache_hits = tw_stat("cache_hits");
    TRY(check_run(trial, error));
    if (trial->kernels && !trial->verdict.wrong)
        TRY(check_smallest(request, trial, error));
    if (!trial->verdict.wrong)
        TRY(measure(trial, error));
    if (request->json)
        report_json(trial);
    else
        report_text(trial);
    if (trial->verdict.wrong)
        return FAIL(error, TW_ERROR_CUDA, "%" PRId64 " elements are wrong; %.900s",
                    trial->verdict.wrong, trial->verdict.first_wrong.message);
    return TW_OK;
}

tw_status run_random(const Request *request, tw_error *error) {
    Trial trial = {0};
    tw_status status = run_trial(request, &trial, error);
    tw_release(trial.kernels);
    end_job(&trial);
    return status;
}
