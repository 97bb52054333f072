// Launches with a set: checks that the call is one it was compiled for, and picks a kernel.
#include "engine/dispatch.h"
#include "engine/engine.h"
#include "engine/ranges.h"
#include "engine/set.h"
#include "problem/packed.h"

#include <inttypes.h>
#include <string.h>

static tw_status refuse_coding(int given, int compiled, tw_error *error) {
    Text text = {0};
    for (int i = 0; i < 2; i++) {
        text_add(&text, i == 0 ? "'b' is " : "; but the kernels were compiled for ");
        if (i == 0 ? given : compiled)
            coding_describe(coding_from(i == 0 ? given : compiled), &text);
        else
            text_add(&text, i == 0 ? "not packed" : "one that is not packed");
    }
    const tw_status status =
        text.failed ? FAIL_MEMORY(error) : FAIL(error, TW_ERROR_TYPE, "%s", text.data);
    text_free(&text);
    return status;
}

// Whether the call has the example's tensors, with their dtypes.
static tw_status check_tensors(const Request *request, const Call *example, tw_error *error) {
    const Call *call = &request->problem.call;
    for (TensorRole role = FIRST_EXTRA; role < ROLE_COUNT; role++)
        if (!call_extra(call, role) != !call_extra(example, role))
            return FAIL(error, TW_ERROR_TYPE, "'%s' is %s, but the kernels were compiled %s it",
                        extra_name(role), call_extra(call, role) ? "given" : "missing",
                        call_extra(call, role) ? "without" : "with");
    if (call->ragged != example->ragged)
        return FAIL(error, TW_ERROR_VALUE,
                    "'b' must have %d dimensions, as when the kernels were compiled",
                    example->ragged == RAGGED_K ? 2 : 3);
    if (call_coding(call) != call_coding(example))
        return refuse_coding(call_coding(call), call_coding(example), error);
    for (int i = 0; i < call->tensor_count; i++) {
        const TensorInfo info = call->tensors[i].info;
        const tw_dtype compiled = example->tensors[i].info.dtype;
        if (info.dtype != compiled)
            return FAIL(error, TW_ERROR_TYPE, "'%s' is %s, but the kernels were compiled for %s",
                        tensor_name(request->signature, i, info.role),
                        info.dtype ? DTYPES[info.dtype].name : "a number",
                        compiled ? DTYPES[compiled].name : "a number");
    }
    return TW_OK;
}

// A small call's scale may not show its blocks, and the kernels take only the example's.
static tw_status adopt_blocks(const Call *example, tw_call *call, tw_error *error) {
    for (int i = 0; i < 2; i++) {
        const View *scale = call_extra(example, TENSOR_A_SCALE + i);
        if (!scale || !(i == 0 ? call->a_scale : call->b_scale))
            continue;
        int64_t *stated = i == 0 ? call->a_block : call->b_block;
        // K is the second side of A's blocks, and the first of B's.
        const int shifts[] = {scale->info.row_shift, scale->info.col_shift};
        for (int side = 0; side < 2; side++) {
            const int shift = shifts[side ^ i];
            if (stated[side] != 0 && stated[side] != (int64_t)1 << shift)
                return FAIL(error, TW_ERROR_VALUE,
                            "'%c_block' is not the one that the kernels were compiled for",
                            'a' + i);
            stated[side] = (int64_t)1 << shift;
        }
    }
    return TW_OK;
}

static tw_status bind(const tw_kernels *set, const tw_call *call, BindMode mode, Request *request,
                      tw_error *error) {
    if (call->epilogue && strcmp(call->epilogue, set->epilogue->text) != 0)
        return FAIL(error, TW_ERROR_VALUE,
                    "'epilogue' is not the one that the kernels were compiled for");
    tw_call completed = *call;
    if (!call->out && !call->out_dtype)
        completed.out_dtype = call_output(&set->example, 0)->info.dtype;
    TRY(adopt_blocks(&set->example, &completed, error));
    TRY(request_bind(&completed, set->epilogue, mode, set->options.align, request, error));
    if (request->problem.device != set->device)
        return FAIL(error, TW_ERROR_VALUE,
                    "'a' is on another device than the kernels were compiled for");
    TRY(check_tensors(request, &set->example, error));
    TRY(check_ranges(set->ranges, &request->problem.call, error));
    problem_fold_batch(&request->problem);
    return TW_OK;
}

static int choose(const tw_kernels *set, const Call *call, int64_t workspace, Tactic *tactic) {
    return set_choose(&set->gpu, set->variants, &set->rules, call, workspace, tactic);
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
        TRY(decide(kernels, &request, kernels->rules.limits.workspace, &decision, error));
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
