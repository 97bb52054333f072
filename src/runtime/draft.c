// A draft is a dense copy of the main result, in the workspace. device/draft.h says why.
#include "runtime/launch.h"

static int64_t row_vectors(const Call *call) {
    return ceil_div(call->n * view_size(call_output(call, 0)), VECTOR_BYTES);
}

int64_t draft_size(const Call *call) {
    // The kernel counts its threads in 31 bits, and the last CTA may have some to spare.
    const double vectors = (double)call_batches(call) * (double)call->m * (double)row_vectors(call);
    if (call->batch_rank > BATCH_DIMS || vectors >= INT32_MAX - COPY_THREADS)
        return -1;
    return round_up((int64_t)vectors * VECTOR_BYTES, L2_LINE_BYTES);
}

void call_draft(Call *call, char *memory) {
    View *draft = &call->tensors[call_port_index(call, 0)];
    draft->data = memory;
    draft->col = 1;
    draft->row = row_vectors(call) * VECTOR_BYTES / view_size(draft);
    for (int i = 0; i < call->batch_rank; i++)
        draft->batch[i] = i == 0 ? call->m * draft->row : call->batch[i - 1] * draft->batch[i - 1];
}

int launch_draft(const Launch *launch, const Call *call, const View *result) {
    DraftParams params = {
        .from = device_tensor(call, call_output(call, 0)),
        .to = device_tensor(call, result),
        .row_vectors = divisor_of(row_vectors(call)),
        .m = (int)call->m,
        .n = (int)call->n,
    };
    for (int i = 0; i < BATCH_DIMS; i++)
        params.batch[i] = divisor_of(i < call->batch_rank ? call->batch[i] : 1);
    const int64_t threads = call_batches(call) * call->m * row_vectors(call);
    const Grid grid = {KERNEL_DRAFT, ceil_div(threads, COPY_THREADS), COPY_THREADS, 1, 0};
    return launch_kernel(launch, &grid, &params);
}
