// Plans a call as the engine would, and shows the result in place of running it.
#include "cpu/cpu.h"
#include "emit/report.h"
#include "engine/engine.h"
#include "engine/kernel.h"
#include "engine/ranges.h"
#include "engine/tuned.h"

#include <stdlib.h>
#include <string.h>

enum { CANDIDATES = 64 };

typedef struct {
    Request request;
    Gpu gpu;
    Task task;
    Domain domain;
    Call call;
    SetPlan set;
    Plan plans[CANDIDATES];
} Study;

static bool is_report(tw_format format) {
    return format == TW_FORMAT_TEXT || format == TW_FORMAT_JSON;
}

static tw_status explain_cpu(Study *study, const tw_options *options, tw_format format, Text *text,
                             tw_error *error) {
    if (!is_report(format))
        return FAIL(error, TW_ERROR_VALUE,
                    "the CPU back end generates no kernel; name an arch, such as sm_90a");
    const bool json = format == TW_FORMAT_JSON;
    problem_fold_batch(&study->request.problem);
    text_add(text, json ? "{" : "");
    cpu_explain(&study->request.problem, study->task.programs[0], options, json, text);
    text_add(text, json ? "}\n" : "");
    return TW_OK;
}

// Of a set, the kernel or the picture is that for the largest sizes.
static tw_status plan_largest(Study *study, tw_error *error) {
    Call transposed;
    Plan *best = &study->plans[0];
    sample_call(&study->domain, 0, &study->call);
    call_transpose(&study->call, &transposed);
    best->tactic.clusters = 0;
    for (const Blueprint *b = study->set.blueprints;
         b < study->set.blueprints + study->set.rules.scheduled; b++) {
        Plan plan = {.blueprint = *b};
        if (workload_measure(&b->variant, b->variant.swapped ? &transposed : &study->call,
                             &plan.work) &&
            tactic_choose(&study->gpu, &b->variant, &plan.work, &study->task.schedule.limits,
                          &plan.tactic) &&
            (best->tactic.clusters == 0 || plan.tactic.clocks < best->tactic.clocks))
            *best = plan;
    }
    return best->tactic.clusters > 0
               ? TW_OK
               : FAIL(error, TW_ERROR_UNSUPPORTED, "no kernel of the set takes the largest sizes");
}

static tw_status explain_gpu(Study *study, const tw_options *options, tw_format format, Text *text,
                             tw_error *error) {
    Request *request = &study->request;
    const bool json = format == TW_FORMAT_JSON;
    if (options_have_ranges(options)) {
        TRY(tuned_set(request, options, &study->task, &study->domain, &study->set, error));
        if (is_report(format))
            report_set(&study->task, &study->domain, &study->set, json, text);
        else
            TRY(plan_largest(study, error));
    } else if (request_is_empty(request) && is_report(format)) {
        text_add(text, json ? "{\"device\": \"cuda\", \"workspace\": 0, \"candidates\": []}\n"
                            : "The result is empty, so no product is launched.\n");
    } else {
        int count = is_report(format) ? CANDIDATES : 1;
        problem_fold_batch(&request->problem);
        stand_in_for_empty(&request->problem.call, &study->call);
        study->task.call = &study->call;
        TRY(plan_best(&study->task, study->plans, &count, error));
        Tuned tuned;
        if (tuned_find(request, options, &study->task, &tuned)) {
            memmove(study->plans + 1, study->plans, (size_t)(count - 1) * sizeof(Plan));
            study->plans[0] = tuned.plan;
        }
        if (is_report(format)) {
            report_plans(&study->task, study->plans, count, json, text);
            tuned_report(&tuned, json, text);
        }
    }
    if (format == TW_FORMAT_SVG)
        report_svg(&study->plans[0], text);
    else if (!is_report(format))
        TRY(kernel_text(&study->plans[0].blueprint, request->epilogue, study->gpu.arch, format,
                        text, error));
    return TW_OK;
}

static tw_status explain(Study *study, const tw_call *call, const tw_options *options,
                         tw_format format, Text *text, tw_error *error) {
    Request *request = &study->request;
    TRY(request_bind(call, NULL, BIND_TO_DESCRIBE, options->align, request, error));
    TRY(request_domain(request, options, &study->domain, error));
    TRY(request_task(request, options, &study->gpu,
                     workspace_at_hand(call, options, UNLIMITED_WORKSPACE), &study->task, error));
    const bool on_cpu = request->problem.device == TW_CPU && !options->arch;
    if (!on_cpu)
        TRY(request_gpu(request, options->arch, &study->gpu, error));
    if (format == TW_FORMAT_IR) {
        expr_print(study->task.programs[0], text);
        return TW_OK;
    }
    return on_cpu ? explain_cpu(study, options, format, text, error)
                  : explain_gpu(study, options, format, text, error);
}

tw_status engine_explain(const tw_call *call, const tw_options *options, tw_format format,
                         Text *text, tw_error *error) {
    Study *study = malloc(sizeof *study);
    if (!study)
        return FAIL_MEMORY(error);
    const tw_status status = explain(study, call, options, format, text, error);
    epilogue_release(study->request.epilogue);
    free(study);
    return status;
}
