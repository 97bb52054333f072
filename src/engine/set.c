// Sets of kernels: compiled once for ranges of sizes, then launched without ever compiling again.
#include "engine/builds.h"
#include "engine/dispatch.h"
#include "engine/engine.h"
#include "engine/tuned.h"
#include "runtime/choice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct tw_kernels {
    uint64_t id; // odd, unlike an epilogue's address, and never reused
    const Epilogue *epilogue;
    Dtypes dtypes;
    int device;
    tw_options options; // without its strings
    tw_range ranges[SIZE_COUNT];
    Gpu gpu;
    Limits limits;
    int64_t workspace;
    int count;
    int scheduled;
    Variant variants[MAX_SET_SIZE];
    Kernel *kernels[MAX_SET_SIZE];
};

// ---- Compiling ----

static tw_status build_all(tw_kernels *set, const SetPlan *plan, tw_error *error) {
    for (int i = 0; i < plan->count; i++)
        set->variants[i] = plan->blueprints[i].variant;
    set->count = plan->count;
    set->scheduled = plan->scheduled;
    set->workspace = plan->workspace;
    return builds_of_set(plan, set->epilogue, set->gpu.arch, set->kernels, error);
}

static tw_status load_all(const tw_kernels *set, tw_error *error) {
    CudaScope scope;
    TRY(cuda_enter(set->device - TW_CUDA(0), &scope, error));
    tw_status status = TW_OK;
    void *const *functions = NULL;
    for (int i = 0; i < set->count && status == TW_OK; i++)
        status = kernel_functions(set->kernels[i], &scope, &functions, error);
    cuda_leave(&scope);
    return status;
}

static tw_status fill(tw_kernels *set, const tw_call *example, const tw_options *options,
                      tw_error *error) {
    Request request;
    Domain domain;
    Task task;
    TRY(request_bind(example, NULL, BIND_TO_DESCRIBE, options->align, &request, error));
    TRY(request_domain(&request, options, &domain, error));
    TRY(request_task(&request, options, &set->gpu,
                     workspace_at_hand(NULL, options, UNLIMITED_WORKSPACE), &task, error));
    set->epilogue = request.epilogue;
    set->dtypes = request.problem.dtypes;
    set->device = request.problem.device;
    set->options = *options;
    set->options.schedule = set->options.arch = NULL;
    set->limits = task.schedule.limits;
    memcpy(set->ranges, domain.ranges, sizeof set->ranges);
    if (set->device == TW_CPU)
        return TW_OK;

    TRY(request_gpu(&request, NULL, &set->gpu, error));
    tuned_set(&request, options, &task);
    set->limits = task.schedule.limits;
    SetPlan *plan = malloc(sizeof *plan);
    tw_status status = plan ? plan_set(&task, &domain, plan, error) : FAIL_MEMORY(error);
    if (status == TW_OK)
        status = build_all(set, plan, error);
    free(plan);
    return status == TW_OK ? load_all(set, error) : status;
}

tw_status engine_compile(const tw_call *example, const tw_options *options, tw_kernels **kernels,
                         tw_error *error) {
    static _Atomic uint64_t made;
    tw_kernels *set = calloc(1, sizeof *set);
    if (!set)
        return FAIL_MEMORY(error);
    set->id = 2 * atomic_fetch_add(&made, 1) + 1;
    const tw_status status = fill(set, example, options, error);
    if (status == TW_OK)
        *kernels = set;
    else
        free(set);
    return status;
}

// The kernels themselves stay in the process's cache, so launches in flight are safe.
void engine_release(tw_kernels *kernels) {
    free(kernels);
}

// ---- Launching ----

static tw_status check_dtype(const char *name, int dtype, int compiled, tw_error *error) {
    if (dtype == compiled)
        return TW_OK;
    return FAIL(error, TW_ERROR_TYPE, "'%s' is %s, but the kernels were compiled for %s",
                strcmp(name, TW_RESULT) == 0 ? "out" : name,
                dtype ? DTYPES[dtype].name : "a number",
                compiled ? DTYPES[compiled].name : "a number");
}

static tw_status check_dtypes(const Request *request, const Dtypes *compiled, tw_error *error) {
    const Dtypes *dtypes = &request->problem.dtypes;
    const Signature *signature = request->signature;
    TRY(check_dtype("a", dtypes->a, compiled->a, error));
    TRY(check_dtype("b", dtypes->b, compiled->b, error));
    for (int i = 0; i < signature->input_count; i++)
        TRY(check_dtype(signature->inputs[i].name, dtypes->inputs[i], compiled->inputs[i], error));
    for (int i = 0; i < signature->output_count; i++)
        TRY(check_dtype(signature->outputs[i].name, dtypes->outputs[i], compiled->outputs[i],
                        error));
    return TW_OK;
}

static tw_status bind(const tw_kernels *set, const tw_call *call, BindMode mode, Request *request,
                      tw_error *error) {
    if (call->epilogue && strcmp(call->epilogue, set->epilogue->text) != 0)
        return FAIL(error, TW_ERROR_VALUE,
                    "'epilogue' is not the one that the kernels were compiled for");
    tw_call completed = *call;
    if (!call->out && !call->out_dtype)
        completed.out_dtype = set->dtypes.outputs[0];
    TRY(request_bind(&completed, set->epilogue, mode, set->options.align, request, error));
    if (request->problem.device != set->device)
        return FAIL(error, TW_ERROR_VALUE,
                    "'a' is on another device than the kernels were compiled for");
    TRY(check_dtypes(request, &set->dtypes, error));
    TRY(check_ranges(set->ranges, &request->problem.call, error));
    problem_fold_batch(&request->problem, request->signature);
    return TW_OK;
}

static int choose(const tw_kernels *set, const Call *call, int64_t workspace, Tactic *tactic) {
    Limits limits = set->limits;
    limits.workspace = workspace;
    return set_choose(&set->gpu, set->variants, set->scheduled, set->count, call, &limits, tactic);
}

static tw_status decide(const tw_kernels *set, const Request *request, int64_t workspace,
                        Decision *decision, tw_error *error) {
    const Call *call = &request->problem.call;
    *decision = (Decision){.kernel = set->kernels[0]};
    const MemoKey key = memo_key(set->id, &request->problem, (uint64_t)workspace);
    if (request_is_empty(request) || memo_find(&key, decision))
        return TW_OK;
    const int index = choose(set, call, workspace, &decision->tactic);
    if (index < 0 && choose(set, call, UNLIMITED_WORKSPACE, &decision->tactic) >= 0)
        return FAIL(error, TW_ERROR_VALUE,
                    "workspace: this call needs %" PRId64 " bytes, and has %" PRId64,
                    decision->tactic.workspace, workspace);
    if (index < 0)
        return FAIL(
            error, TW_ERROR_VALUE,
            "the layout of 'a', 'b' or an output is not one that the kernels were compiled for");
    decision->kernel = set->kernels[index];
    memo_store(&key, decision);
    return TW_OK;
}

tw_status engine_workspace(const tw_kernels *kernels, const tw_call *call, size_t *bytes,
                           tw_error *error) {
    Request request;
    Decision decision = {.tactic.workspace = kernels->workspace};
    if (call)
        TRY(bind(kernels, call, BIND_TO_DESCRIBE, &request, error));
    if (call && kernels->device != TW_CPU)
        TRY(decide(kernels, &request, kernels->limits.workspace, &decision, error));
    *bytes = (size_t)decision.tactic.workspace;
    return TW_OK;
}

tw_status engine_launch(const tw_kernels *kernels, const tw_call *call, tw_error *error) {
    Request request;
    TRY(bind(kernels, call, BIND_TO_RUN, &request, error));
    if (kernels->device == TW_CPU || !needs_dispatch(&request))
        return dispatch_to_cpu(&request, &kernels->options, error);
    CudaScope scope;
    Decision decision;
    TRY(cuda_enter(kernels->device - TW_CUDA(0), &scope, error));
    const int64_t workspace =
        workspace_at_hand(call, &kernels->options, call->allocator ? UNLIMITED_WORKSPACE : 0);
    tw_status status = decide(kernels, &request, workspace, &decision, error);
    if (status == TW_OK)
        status = dispatch(&scope, &decision, &request, call, error);
    cuda_leave(&scope);
    return status;
}
