// Brings tuning records to the planner.
#include "engine/tuned.h"

#include "engine/ranges.h"
#include "engine/record_key.h"

#include <string.h>

tw_status task_reschedule(const Request *request, const tw_options *options, const char *schedule,
                          Task *task, tw_error *error) {
    tw_options rescheduled = *options;
    rescheduled.schedule = schedule;
    return request_task(request, &rescheduled, task->gpu, task->schedule.limits.workspace, task,
                        error);
}

bool tuned_find(const Request *request, const tw_options *options, const Task *task, Tuned *tuned) {
    tuned->verdict = TUNED_NOT;
    if ((options->schedule && *options->schedule) || request_is_empty(request))
        return false;
    Text key = {0};
    record_key(request, options, task->gpu, &key);
    const bool found = record_read(&key, &tuned->record);
    text_free(&key);
    if (found)
        tuned->verdict = TUNED_CONFIRMED;
    if (!found || !tuned->record.schedule[0])
        return false;

    Task rescheduled = *task;
    tw_error error;
    int count = 1;
    const bool legal =
        task_reschedule(request, options, tuned->record.schedule, &rescheduled, &error) == TW_OK &&
        plan_best(&rescheduled, &tuned->plan, &count, &error) == TW_OK;
    if (!legal)
        log_line("ignoring the tuned schedule %s: %s", tuned->record.schedule, error.message);
    tuned->schedule = rescheduled.schedule;
    tuned->verdict = legal ? TUNED_BETTER : TUNED_INVALID;
    return legal;
}

void tuned_set(const Request *request, const tw_options *options, Task *task) {
    // A lone kernel must take any alignment, which the tuned one need not.
    if (options_have_ranges(options) || options->max_kernels == 1)
        return;
    Request folded = *request;
    problem_fold_batch(&folded.problem);
    Task example = *task;
    example.call = &folded.problem.call;
    shape_log(&folded, options);
    Tuned tuned;
    if (tuned_find(&folded, options, &example, &tuned))
        task->schedule = tuned.schedule;
}

void tuned_report(const Tuned *tuned, bool json, Text *report) {
    if (tuned->verdict == TUNED_NOT || report->failed)
        return;
    if (json) {
        report->size = (size_t)(strrchr(report->data, '}') - report->data);
        text_printf(report, ",\n \"tuned\": %s}\n",
                    tuned->verdict == TUNED_INVALID ? "false" : "true");
    } else if (tuned->verdict == TUNED_INVALID) {
        text_add(report,
                 "tuned       no: the tuning record's schedule is not valid for this call\n");
    } else {
        text_add(report, tuned->verdict == TUNED_BETTER
                             ? "tuned       a tuning record chose this schedule, which took "
                             : "tuned       a tuning record confirms this schedule, which took ");
        text_add_fixed(report, tuned->record.tuned_us, 2);
        text_add(report, " us; the planner's took ");
        text_add_fixed(report, tuned->record.planned_us, 2);
        text_add(report, "\n");
    }
}
