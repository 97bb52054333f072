// The last step of every call: finds the workspace, and launches what was decided.
#include "engine/dispatch.h"

#include "cpu/cpu.h"
#include "engine/prepared.h"
#include "engine/stats.h"
#include "plan/gpus.h"

#include <inttypes.h>

bool needs_dispatch(const Request *request) {
    const Call *call = &request->problem.call;
    bool needed = !request_is_empty(request);
    for (int i = 1; i < call->output_count && !needed; i++) {
        const Axes axes = request->signature->outputs[i].axes;
        needed = !(axes & AXES_M && call->m == 0) && !(axes & AXES_N && call->n == 0);
        for (int j = 0; j < call->batch_rank; j++)
            needed &= call->batch[j] > 0 || call_output(call, i)->batch[j] == 0;
    }
    return needed;
}

static tw_status ask_allocator(const Request *request, const tw_call *call, int64_t bytes,
                               void **memory, tw_error *error) {
    const int64_t stride = 1;
    const tw_tensor wanted = {NULL, TW_S8, 1, &bytes, &stride, request->problem.device};
    *memory = call->allocator(call->allocator_context, TW_WORKSPACE, &wanted);
    return *memory ? TW_OK
                   : FAIL(error, TW_ERROR_MEMORY,
                          "could not allocate %" PRId64 " bytes of workspace", bytes);
}

static int64_t lacking_bytes(const Decision *decision, const Request *request,
                             const tw_call *call) {
    return call->workspace || request_is_empty(request) ? 0 : decision->tactic.workspace;
}

bool dispatch_borrows(const Decision *decision, const Request *request, const tw_call *call) {
    return !call->allocator && lacking_bytes(decision, request, call) > 0;
}

tw_status dispatch(const CudaScope *scope, const Decision *decision, const Request *request,
                   const tw_call *call, tw_error *error) {
    Launch launch = {
        .driver = scope->driver,
        .variant = kernel_variant(decision->kernel),
        .tactic = &decision->tactic,
        .stream = call->stream,
        .workspace = call->workspace,
        .overlap = scope->device->capability >= HOPPER,
    };
    TRY(kernel_functions(decision->kernel, scope, &launch.functions, error));
    const int64_t lacking = lacking_bytes(decision, request, call);
    const bool borrows = dispatch_borrows(decision, request, call);
    if (borrows)
        TRY(cuda_allocate(scope, (size_t)lacking, call->stream, &launch.workspace, error));
    else if (lacking > 0)
        TRY(ask_allocator(request, call, lacking, &launch.workspace, error));

    PreparedLaunch spare;
    launch.prepared = prepared_take(decision->serial, &spare);
    const int result = launch_call(&launch, &request->problem.call);
    prepared_return(launch.prepared, &spare);
    const tw_status status = cuda_check(result, "launching the kernel", error);
    const tw_status released =
        borrows ? cuda_release(launch.workspace, call->stream, status == TW_OK ? error : NULL)
                : TW_OK;
    if (status == TW_OK)
        stat_add(STAT_LAUNCHES);
    return status == TW_OK ? released : status;
}

tw_status dispatch_to_cpu(const Request *request, const tw_options *options, tw_error *error) {
    if (!needs_dispatch(request))
        return TW_OK;
    TRY(cpu_run(&request->problem, request->epilogue->programs[0], options, error));
    stat_add(STAT_LAUNCHES);
    return TW_OK;
}
