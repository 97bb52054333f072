// Binds a call, and turns its options into a task for the planner.
#include "engine/request.h"

#include "cuda/driver.h"
#include "plan/gpus.h"

#include <inttypes.h>

static bool keeps_promise(const Call *call, const View *view, int64_t align) {
    const int size = view_size(view);
    uint64_t bits = (uintptr_t)view->data;
    bits |= view->row == 1 ? 0 : (uint64_t)(view->row * size);
    bits |= view->col == 1 ? 0 : (uint64_t)(view->col * size);
    for (int i = 0; i < call->batch_rank; i++)
        bits |= (uint64_t)(view->batch[i] * size);
    return bits % (uint64_t)align == 0 || call_size(call, view->info.cols) == 0;
}

// The promise is about the caller's own matrices: A, B, each x[m,n], and the result if it gave one.
static tw_status check_promise(const Request *request, bool gave_out, int64_t align,
                               tw_error *error) {
    const Call *call = &request->problem.call;
    for (int i = 0; i < call->tensor_count && !request_is_empty(request); i++) {
        const View *view = &call->tensors[i];
        const bool is_promised = view->info.role == TENSOR_OUTPUT
                                     ? gave_out && view == call_output(call, 0)
                                     : tensor_is_promised(view->info);
        if (is_promised && !keeps_promise(call, view, align))
            return FAIL(error, TW_ERROR_VALUE,
                        "'%s' breaks the promise align=%" PRId64
                        ": its address or a stride is not a multiple of that many bytes",
                        tensor_name(request->signature, i, view->info.role), align);
    }
    return TW_OK;
}

tw_status request_bind(const tw_call *call, const Epilogue *epilogue, BindMode mode, int64_t align,
                       Request *request, tw_error *error) {
    request->epilogue = epilogue;
    if (!epilogue)
        TRY(epilogue_get(call->epilogue, dtype_arithmetic(call->a ? call->a->dtype : TW_F32),
                         &request->epilogue, error));
    request->signature = &request->epilogue->programs[0]->signature;
    TRY(problem_bind(call, request->signature, mode, &request->problem, error));
    return align > 1 ? check_promise(request, call->out != NULL, align, error) : TW_OK;
}

bool request_is_empty(const Request *request) {
    return call_is_empty(&request->problem.call);
}

tw_status request_gpu(const Request *request, const char *arch, Gpu *gpu, tw_error *error) {
    if (arch)
        return gpu_for_arch(arch, gpu, error);
    const CudaDevice *device = NULL;
    TRY(cuda_device(request->problem.device - TW_CUDA(0), &device, error));
    TRY(gpu_for_capability(device->capability, gpu, error));
    gpu->name = device->name;
    gpu->sms = device->sms;
    gpu->shared_per_block = device->shared_per_block;
    gpu->shared_per_sm = device->shared_per_sm;
    gpu->l2_bytes = (double)device->l2_bytes;
    gpu_set_speeds(gpu, device->kilohertz, device->memory_kilohertz, device->memory_bits);
    return TW_OK;
}

tw_status request_task(const Request *request, const tw_options *options, const Gpu *gpu,
                       int64_t workspace, Task *task, tw_error *error) {
    *task = (Task){
        .gpu = gpu,
        .programs = {request->epilogue->programs[0], request->epilogue->programs[1]},
        .call = &request->problem.call,
        .precision = options->precision,
        .fast_accum = options->fast_accum != 0,
        .batch_invariant = options->batch_invariant != 0,
    };
    TRY(schedule_parse(options->schedule, &task->schedule, error));
    Limits *limits = &task->schedule.limits;
    limits->workspace = workspace;
    limits->max_sms = options->max_sms;
    // Unsplit, every tile sums K in the same order. Where the cuts fall depends on the other rows.
    if (task->batch_invariant && !setting_allows(limits->split, SPLIT_NONE))
        return FAIL(error, TW_ERROR_VALUE, "schedule: batch_invariant allows only split=none");
    if (task->batch_invariant)
        limits->split = SPLIT_NONE;
    return TW_OK;
}

static int64_t bytes_of(size_t size) {
    return size < (size_t)UNLIMITED_WORKSPACE ? (int64_t)size : UNLIMITED_WORKSPACE;
}

int64_t workspace_at_hand(const tw_call *call, const tw_options *options, int64_t otherwise) {
    const int64_t bytes = call && call->workspace ? bytes_of(call->workspace_size) : otherwise;
    if (options->workspace_limit == TW_NO_WORKSPACE)
        return 0;
    return options->workspace_limit > 0 ? min64(bytes, bytes_of(options->workspace_limit)) : bytes;
}
