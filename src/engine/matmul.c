// The one-call path: plans a call the first time that its like is seen, and launches it.
#include "base/hash.h"
#include "engine/dispatch.h"
#include "engine/engine.h"
#include "engine/ranges.h"
#include "engine/shape_log.h"
#include "engine/stats.h"
#include "engine/tuned.h"

#include <string.h>

static uint64_t hash_settings(const tw_options *options, int64_t workspace) {
    const int64_t words[] = {workspace, options->precision, options->batch_invariant,
                             options->fast_accum, options->max_sms};
    const char *schedule = options->schedule;
    return hash_bytes(words, sizeof words,
                      schedule ? hash_bytes(schedule, strlen(schedule), 0) : 0);
}

static void log_plan(const Request *request, const Plan *plan) {
    const Call *call = &request->problem.call;
    Text schedule = {0};
    schedule_print(&plan->blueprint.variant, &plan->tactic, &schedule);
    if (!schedule.failed)
        log_line("planned %lld x %lld x %lld, batch %lld: %s", (long long)call->m,
                 (long long)call->n, (long long)call->k, (long long)call_batches(call),
                 schedule.data);
    text_free(&schedule);
}

static tw_status decide(const Request *request, const tw_options *options, int64_t workspace,
                        Decision *decision, tw_error *error) {
    Gpu gpu;
    Task task;
    Plan plan;
    Call filled;
    int count = 1;
    TRY(request_gpu(request, NULL, &gpu, error));
    TRY(request_task(request, options, &gpu, workspace, &task, error));
    if (request_is_empty(request)) {
        // Only the kernel that finishes reductions will run, and any variant has that.
        stand_in_for_empty(task.call, &filled);
        task.call = &filled;
        task.schedule = (Schedule){.limits.workspace = UNLIMITED_WORKSPACE};
    }
    Tuned tuned;
    if (tuned_find(request, options, &task, &tuned))
        plan = tuned.plan;
    else
        TRY(plan_best(&task, &plan, &count, error));
    shape_log(request, options);
    log_plan(request, &plan);
    *decision = (Decision){.tactic = plan.tactic};
    return kernel_get(&plan.blueprint, request->epilogue, gpu.arch, &decision->kernel, error);
}

static tw_status recall_or_decide(const Request *request, const tw_options *options,
                                  int64_t workspace, Decision *decision, tw_error *error) {
    // Only a kept epilogue's address can never come to be another's.
    const Epilogue *kept = NULL;
    TRY(epilogue_keep(request->epilogue, &kept, error));
    const MemoKey key =
        memo_key((uintptr_t)kept, &request->problem, hash_settings(options, workspace));
    if (memo_find(&key, decision)) {
        stat_add(STAT_CACHE_HITS);
        return TW_OK;
    }
    TRY(decide(request, options, workspace, decision, error));
    memo_store(&key, decision);
    return TW_OK;
}

static tw_status run_on_gpu(const CudaScope *scope, const Request *request, const tw_call *call,
                            const tw_options *options, tw_error *error) {
    Decision decision;
    TRY(recall_or_decide(request, options, workspace_at_hand(call, options, UNLIMITED_WORKSPACE),
                         &decision, error));
    if (dispatch_borrows(&decision, request, call) && cuda_lacks_pools(scope)) {
        const int64_t wanted = decision.tactic.workspace;
        const tw_status status = recall_or_decide(request, options, 0, &decision, error);
        if (status == TW_ERROR_VALUE)
            return FAIL(error, status,
                        "workspace: this call needs one, and the driver has no memory pools to "
                        "lend it from; give a workspace of %lld bytes, or an allocator",
                        (long long)wanted);
        TRY(status);
    }
    return dispatch(scope, &decision, request, call, error);
}

static tw_status bind_and_run(Request *request, const tw_call *call, const tw_options *options,
                              tw_error *error) {
    TRY(request_bind(call, NULL, BIND_TO_RUN, options->align, request, error));
    problem_fold_batch(&request->problem);
    if (request->problem.device == TW_CPU || !needs_dispatch(request)) {
        // A schedule means nothing here, but a mistake in one should not wait for a GPU to show.
        Schedule schedule;
        if (options->schedule)
            TRY(schedule_parse(options->schedule, &schedule, error));
        return dispatch_to_cpu(request, options, error);
    }
    CudaScope scope;
    TRY(cuda_enter(request->problem.device - TW_CUDA(0), &scope, error));
    const tw_status status = run_on_gpu(&scope, request, call, options, error);
    cuda_leave(&scope);
    return status;
}

tw_status engine_matmul(const tw_call *call, const tw_options *options, tw_error *error) {
    if (options->arch || options_have_ranges(options))
        return FAIL(error, TW_ERROR_VALUE,
                    "tw_matmul takes neither ranges nor an arch: it runs one problem on its own "
                    "device");
    Request request;
    const tw_status status = bind_and_run(&request, call, options, error);
    epilogue_release(request.epilogue);
    return status;
}
