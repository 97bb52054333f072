// Lays out a reduction's partial results, and launches the kernel that combines them.
#include "runtime/launch.h"

_Static_assert(REDUCE_DIMS == MAX_BATCH_RANK + 2, "a reduction spans the batch, M and N");

// The axis that the output keeps is contiguous. In both kernels neighbouring threads then touch
// neighbouring addresses, which memory serves together.
View reduction_partials(const Variant *v, const Call *call, int port, char *memory) {
    int64_t rows = 0;
    int64_t cols = 0;
    reduction_grid(v, call, port, &rows, &cols);
    const bool keeps_m = v->ports[port].axes == AXES_M;
    View view = {.row = keeps_m ? 1 : cols, .col = keeps_m ? rows : 1};
    view.data = memory;
    view.info.bits = (uint8_t)(8 * partial_size(v, port));
    int64_t stride = rows * cols;
    // Groups of rows share the grid. Each starts one slab further on, unless it keeps its rows
    // apart.
    if (call->ragged & AXES_MN)
        stride = v->ports[port].axes & call->ragged ? 0
                 : call->ragged == RAGGED_M         ? view.row
                                                    : view.col;
    for (int i = 0; i < call->batch_rank; i++) {
        view.batch[i] = stride;
        stride *= call->batch[i];
    }
    return view;
}

// One dimension of the partial results.
typedef struct {
    int64_t size;
    int64_t from; // Its stride in the partial results, in elements.
    int64_t to;   // Its stride in the output, in elements.
    bool kept;    // The output has this dimension too. If not, the reduction runs over it.
} Dimension;

// Appends the kept dimensions, or the others, and returns the product of their sizes.
static int64_t add_dims(ReduceParams *params, const Dimension *dims, int count, bool kept,
                        int from_size, int to_size) {
    int64_t product = 1;
    for (int i = 0; i < count; i++) {
        if (dims[i].kept != kept || dims[i].size == 1)
            continue;
        params->dims[params->rank++] =
            (ReduceDim){divisor_of(dims[i].size), dims[i].from * from_size, dims[i].to * to_size};
        product *= dims[i].size;
    }
    return product;
}

// Where the groups end is known only on the GPU, so the kernel itself finds each one's terms.
// `slabs` is the dimension that the groups cut.
static void describe_groups(const Launch *launch, const Call *call, const View *out,
                            const Dimension *slabs, ReduceParams *params) {
    params->offsets = device_tensor(call, call_extra(call, TENSOR_OFFSETS));
    params->groups = (int)call_batches(call);
    params->ragged_size = (int)call_size(call, call_ragged_dim(call));
    params->clears = out->fresh;
    params->group_results =
        distinct_entries(call, out) > 1 ? params->results / (u32)params->groups : 0;
    params->slab_terms = params->terms / (u32)slabs->size;
    params->slab_stride = slabs->from * partial_size(launch->variant, params->output);
}

int launch_reduce(const Launch *launch, const Call *call, int port, const View *partials) {
    const Variant *v = launch->variant;
    const PortInfo *info = &v->ports[port];
    const View *out = call_output(call, port);
    const bool has_groups = call->ragged & AXES_MN;
    // The dimension that groups cut comes last, so that a group's terms are one run.
    Dimension dims[REDUCE_DIMS];
    Dimension *rows = &dims[call->ragged != RAGGED_N];
    Dimension *cols = &dims[call->ragged == RAGGED_N];
    *rows = (Dimension){0, partials->row, out->row, info->axes == AXES_M};
    *cols = (Dimension){0, partials->col, out->col, info->axes == AXES_N};
    reduction_grid(v, call, port, &rows->size, &cols->size);
    int rank = 2;
    for (int i = 0; i < call->batch_rank; i++)
        if (!has_groups || out->batch[i] != 0)
            dims[rank++] = (Dimension){call->batch[i], has_groups ? 0 : partials->batch[i],
                                       out->batch[i], out->batch[i] != 0};

    ReduceParams params = {.from = partials->data, .to = out->data, .output = port};
    params.results = (u32)add_dims(&params, dims, rank, true, partial_size(v, port), info->size);
    params.kept_rank = params.rank;
    params.terms = (u32)add_dims(&params, dims, rank, false, partial_size(v, port), info->size);
    if (params.results == 0)
        return 0;
    if (has_groups)
        describe_groups(launch, call, out, &dims[1], &params);
    const int64_t terms = params.terms / (params.group_results > 0 ? params.groups : 1);
    const ReduceShape shape = reduction_shape(v, port, params.results, terms);
    params.threads = (u32)shape.threads;
    params.width_shift = shape.width_shift;
    const Grid grid = {KERNEL_REDUCE, block_count_of(params.results, shape.width_shift),
                       shape.threads, 1, REDUCE_SHARED_BYTES};
    return launch_kernel(launch, &grid, &params);
}
