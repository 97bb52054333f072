// Brings tuning records to the planner.
#include "engine/tuned.h"

#include "engine/record_key.h"
#include "plan/stock.h"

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
    if (options_have_schedule(options) || request_is_empty(request))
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

typedef struct {
    const Request *request;
    const tw_options *options;
    const Task *task;
    const Domain *domain;
    SetPlan *set;
} Pinning;

static void pin_sizes(const Pinning *p, const int64_t *sizes, const char *gpu_name) {
    Request request = *p->request;
    sample_resize(p->domain, sizes, &request.problem.call);
    if (pin_for(&p->set->rules, &request.problem.call))
        return;
    Gpu gpu = *p->task->gpu;
    gpu.name = gpu_name;
    Task task = *p->task;
    task.gpu = &gpu;
    task.call = &request.problem.call;
    Tuned tuned;
    if (!tuned_find(&request, p->options, &task, &tuned)) {
        // A set takes the quickest of its kernels, which a stock kernel need not be.
        const bool is_lone_stock = !domain_varies(p->domain) && has_odd_sizes(&task) &&
                                   !task.schedule.is_given && !request_is_empty(&request);
        int count = 1;
        tuned.schedule = task.schedule;
        if ((tuned.verdict != TUNED_CONFIRMED && !is_lone_stock) ||
            plan_best(&task, &tuned.plan, &count, NULL) != TW_OK)
            return;
    }
    set_pin(p->set, p->domain, task.call, &tuned.plan, &tuned.schedule.limits);
}

// A record only suggests sizes here. Whether it is for this problem shows when they are looked up.
static void pin_record(void *context, const char *key) {
    const Pinning *p = context;
    Text gpu_name = {0};
    int64_t sizes[SIZE_COUNT];
    bool is_in_range = record_key_read(key, &gpu_name, sizes);
    for (int i = 0; i < SIZE_COUNT && is_in_range; i++) {
        const tw_range range = p->domain->ranges[i];
        // A batch that was folded into M shows in the record's M.
        sizes[i] = range.min == range.max ? range.max : sizes[i];
        is_in_range = sizes[i] >= max64(range.min, 1) && sizes[i] <= range.max;
    }
    // An arch names no GPU in particular, so any of that arch with as many SMs will do.
    if (is_in_range)
        pin_sizes(p, sizes, p->options->arch ? gpu_name.data : p->task->gpu->name);
    text_free(&gpu_name);
}

tw_status tuned_set(const Request *request, const tw_options *options, const Task *task,
                    const Domain *domain, SetPlan *set, tw_error *error) {
    Pinning pinning = {request, options, task, domain, set};
    memset(set, 0, sizeof *set);
    if (domain_varies(domain) || options->arch)
        records_visit(pin_record, &pinning);
    if (!domain_varies(domain)) {
        int64_t sizes[SIZE_COUNT];
        for (int i = 0; i < SIZE_COUNT; i++)
            sizes[i] = domain->ranges[i].max;
        pin_sizes(&pinning, sizes, task->gpu->name);
    }
    return plan_set(task, domain, set, error);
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
