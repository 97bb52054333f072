// Compiles and loads a set of kernels for ranges of sizes.
#include "engine/set.h"

#include "engine/builds.h"
#include "engine/engine.h"
#include "engine/ranges.h"
#include "engine/shape_log.h"
#include "engine/tuned.h"

#include <stdlib.h>
#include <string.h>

static tw_status build_all(tw_kernels *set, const SetPlan *plan, tw_error *error) {
    for (int i = 0; i < plan->count; i++)
        set->variants[i] = plan->blueprints[i].variant;
    set->count = plan->count;
    set->rules = plan->rules;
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
    const tw_status bound =
        request_bind(example, NULL, BIND_TO_DESCRIBE, options->align, &request, error);
    set->epilogue = request.epilogue;
    TRY(bound);
    TRY(request_domain(&request, options, &domain, error));
    TRY(request_task(&request, options, &set->gpu,
                     workspace_at_hand(NULL, options, UNLIMITED_WORKSPACE), &task, error));
    set->example = request.problem.call;
    set->device = request.problem.device;
    set->options = *options;
    set->options.schedule = NULL;
    memcpy(set->ranges, domain.ranges, sizeof set->ranges);
    if (set->device == TW_CPU)
        return TW_OK;

    TRY(request_gpu(&request, NULL, &set->gpu, error));
    if (!domain_varies(&domain)) {
        Request folded = request;
        problem_fold_batch(&folded.problem);
        shape_log(&folded, options);
    }
    SetPlan *plan = malloc(sizeof *plan);
    tw_status status =
        plan ? tuned_set(&request, options, &task, &domain, plan, error) : FAIL_MEMORY(error);
    if (status == TW_OK)
        status = build_all(set, plan, error);
    free(plan);
    return status == TW_OK ? load_all(set, error) : status;
}

tw_status engine_compile(const tw_call *example, const tw_options *options, tw_kernels **kernels,
                         tw_error *error) {
    static _Atomic uint64_t made;
    if (options->arch)
        return FAIL(error, TW_ERROR_VALUE,
                    "tw_compile takes no arch: it compiles for the example's device. tw_export "
                    "compiles for any GPU");
    tw_kernels *set = calloc(1, sizeof *set);
    if (!set)
        return FAIL_MEMORY(error);
    set->id = 2 * atomic_fetch_add(&made, 1) + 1;
    const tw_status status = fill(set, example, options, error);
    if (status == TW_OK)
        *kernels = set;
    else
        engine_release(set);
    return status;
}

// The kernels themselves stay in the process's cache, so launches in flight are safe.
void engine_release(tw_kernels *kernels) {
    if (kernels)
        epilogue_release(kernels->epilogue);
    free(kernels);
}
