// The launcher queues up to five kinds of kernel, in this order: one that repacks factors, the main
// kernel, one that adds up split tiles, one that moves a draft of the result, and one that finishes
// a reduction. A call gets only those that it needs.
#include "runtime/launch.h"

#define PROPAGATE(call)             \
    do {                            \
        const int result_ = (call); \
        if (result_ != 0)           \
            return result_;         \
    } while (0)

// One call on its way through the launcher.
typedef struct {
    const Launch *launch;
    const Call *call;
    const Workload *work;
    const WorkspaceMap *map;
    bool is_prepared; // An earlier launch left parameters that lack only addresses and scalars.
    char *workspace;  // The workspace, from its first 128-byte boundary on.
} Job;

// For a reduction, what the main kernel writes in the output's place. An empty call has none.
static View partial_results(const Job *job, int port) {
    const Variant *v = job->launch->variant;
    int64_t offset = job->map->reductions;
    for (int i = 0; i < port; i++)
        offset += reduction_size(v, job->call, i);
    char *memory = call_is_empty(job->call) ? NULL : job->workspace + offset;
    return reduction_partials(v, job->call, port, memory);
}

// A kernel takes BATCH_DIMS batch dimensions, and the host loops over any others. This gives the
// part of a view that turn `index` of that loop works on.
static View slice(const Job *job, const View *view, int64_t index) {
    View part = *view;
    if (index > 0 && part.data)
        part.data +=
            call_batch_offset(job->call, view, index * job->work->entries) * view_size(view);
    return part;
}

// Changing the address in a tensor map is quicker than making the map again.
static int set_map(const Job *job, const Lines *lines, Box box, TensorMap *map) {
    return job->is_prepared ? job->launch->driver->move_map(map, lines->view->data)
                            : encode_map(job->launch, job->call, lines, box, map);
}

// Chooses how much L2 fetches when it lacks a line of A (`operand` 0) or of B (1). Fetching 256
// bytes saves the next load a trip to DRAM, but costs more than it saves if several clusters read
// the factor. If lines that run along M or N straddle L2's, the bytes beside them belong to another
// CTA, which may want them much later, so L2 fetches only 64.
static int choose_promotion(const Workload *work, int operand, bool mn_major) {
    if ((operand == 0 ? work->columns : work->rows) > 1)
        return CUDA_PROMOTE_128B;
    return mn_major && work->straddling[operand] > 0 ? CUDA_PROMOTE_64B : CUDA_PROMOTE_256B;
}

// The view is factor `index`, or a later part of it, which needs no `edge`.
static int set_factor(const Job *job, int index, const View *view, DeviceTensor *operand,
                      TensorMap *whole, TensorMap *edge) {
    const Variant *v = job->launch->variant;
    const Call *call = job->call;
    if (job->is_prepared && operand->data == view->data)
        return 0;
    *operand = device_tensor(call, view);
    if (!variant_uses_tma(v) || view->info.coding || factor_is_gathered(v, index))
        return 0;
    const bool mn_major = factor_is_mn_major(v, index);
    Lines lines = lines_of(call, view, mn_major);
    lines.length = repacked_length(v, &lines);
    View dummy = {.info = {.bits = view->info.bits, .rows = DIM_NONE, .cols = DIM_NONE}};
    if (call->k == 0) {
        // With K = 0 there is nothing to read, but a map cannot be empty and needs a real address.
        // So it describes one element at the address of the first output, or of the indices that
        // scatter it, and k_origin aims the loads past that.
        const int port = call_has_result(call) ? v->extra_ports[TENSOR_OUT_ROWS] : 1;
        char *result = call_port(call, port)->data;
        dummy.data = result - (uintptr_t)result % VECTOR_BYTES;
        lines = lines_of(call, &dummy, false);
    }
    const int length = SWIZZLE_BYTES / lines.size;
    // The CTAs of a cluster that share a factor each load a part of it, for all of them.
    const int height = mn_major     ? BOX_SIDE
                       : index == 0 ? v->tile_m / v->cluster_n
                                    : v->tile_n / v->cluster_m;
    // TMA is slow on a box that lies mostly outside the tensor, so the last box has a map of its
    // own, with only the lines that exist.
    const int rest = mn_major ? 0
                     : call_cuts(call, view->info.rows)
                         ? short_box_lines(height)
                         : (int)(call_size(call, view->info.rows) % height);
    Box box = {height, length, v->tf32, choose_promotion(job->work, index > 0, mn_major)};
    PROPAGATE(set_map(job, &lines, box, whole));
    box.lines = rest;
    return edge && rest > 0 ? set_map(job, &lines, box, edge) : 0;
}

static int set_port(const Job *job, int index, int64_t part, DevicePort *to) {
    const Variant *v = job->launch->variant;
    const Call *call = job->call;
    const PortInfo *port = &v->ports[index];
    const bool reduces = port->reduction != REDUCE_NONE;
    const View whole = reduces ? partial_results(job, index) : *call_port(call, index);
    const View view = slice(job, &whole, part);
    const TensorRole role = view.info.role;
    to->clears = view.fresh;
    if (role_is_part(role)) {
        to->bound = (int)call->part_starts[role - TENSOR_B_PART1];
        return set_factor(job, !v->swapped, &view, &to->tensor, &to->map, NULL);
    }
    if (job->is_prepared && view.data && to->tensor.data == view.data)
        return 0;
    to->tensor = device_tensor(call, &view);
    to->row_shift = (int)min64(view.info.row_shift, 31);
    to->col_shift = (int)min64(view.info.col_shift, 31);
    to->bound = (int)call_size(call, role_is_update(role)  ? DIM_RANK
                                     : role == TENSOR_ROWS ? DIM_SOURCE
                                                           : DIM_TARGET);
    if (!port_uses_tma(port) || port_is_scattered(v, index))
        return 0;
    const bool by_columns = port->layout == LAYOUT_TMA_COLUMNS;
    const Lines lines = lines_of(call, &view, by_columns);
    const Box box = {by_columns ? v->slab_n : SLAB_M, by_columns ? SLAB_M : v->slab_n, false,
                     CUDA_PROMOTE_256B};
    return set_map(job, &lines, box, &to->map);
}

// Whether to keep the stream's next kernel from starting early. While a split's main and finishing
// kernels are both on the GPU, a third finds room on only some SMs. Small CTAs pile up on those,
// and take up to 1.6 times as long. Holding them back costs half a microsecond, so only a long
// launch does it.
static bool holds_next(const Launch *launch) {
    enum { LONG_LAUNCH = 15000 }; // In clocks.
    return family_model(launch->variant->family)->has_small_ctas &&
           launch->tactic->clocks > LONG_LAUNCH;
}

// Sets the parameters that depend on no address, and so can be kept for the next call.
static void set_sizes(const Job *job, Params *params) {
    const Tactic *tactic = job->launch->tactic;
    const Call *call = job->call;
    params->partition = partition_of(job->launch->variant, job->work, tactic);
    for (int i = 0; i < BATCH_DIMS; i++)
        params->batch[i] = divisor_of(i < call->batch_rank ? call->batch[i] : 1);
    params->m = (int)call->m;
    params->n = (int)call->n;
    params->k = (int)call->k;
    params->k_origin = call->k == 0 ? SWIZZLE_BYTES : 0;
    params->holds_next = holds_next(job->launch);
    params->a_policy = tactic->hints & STREAM_A ? POLICY_EVICT_FIRST : POLICY_NORMAL;
    params->b_policy = tactic->hints & STREAM_B ? POLICY_EVICT_FIRST : POLICY_NORMAL;
    params->result_policy = tactic->hints & STREAM_RESULT ? POLICY_EVICT_FIRST : POLICY_NORMAL;
}

// Queues one turn of the host's loop over the batch: the repacking, main and finishing kernels.
static int launch_part(const Job *job, int64_t part) {
    const Launch *launch = job->launch;
    const Variant *v = launch->variant;
    const Call *call = job->call;
    View factors[MAX_FACTORS];
    char *copies[MAX_FACTORS];
    for (int i = 0; i <= call->b_count; i++) {
        factors[i] = slice(job, call_factor(call, i), part);
        copies[i] = job->work->repacked[i] > 0 ? job->workspace + job->map->repacked[i] : NULL;
    }
    PROPAGATE(launch_repack(launch, call, job->work, copies, factors));

    const Tactic *tactic = launch->tactic;
    Params *params = &launch->prepared->params;
    if (!job->is_prepared)
        set_sizes(job, params);
    params->partials = tactic->pieces > 0 ? job->workspace + job->map->partials : NULL;
    params->flags = tactic->pieces > 0 ? (u64 *)(job->workspace + job->map->flags) : NULL;
    const bool counts = tactic->claims && variant_uses_tma(v);
    params->counter = counts ? (Counter *)(job->workspace + job->map->counter) : NULL;
    params->token = tactic->pieces > 0 || counts ? draw_token() : 0;
    for (int i = 0; i <= call->b_count; i++)
        PROPAGATE(set_factor(job, i, &factors[i], &params->factors[i],
                             &params->factor_maps[i].whole, &params->factor_maps[i].edge));
    for (int i = 0; i < v->port_count; i++)
        PROPAGATE(set_port(job, i, part, &params->ports[i]));

    const int cluster = variant_cluster(v);
    const Grid grid = {KERNEL_MAIN, (int64_t)params->partition.clusters * cluster, v->threads,
                       cluster, v->shared_bytes};
    Launch first = *launch;
    first.overlap &= !tactic->starts_late;
    PROPAGATE(launch_kernel(&first, &grid, params));
    if (v->fixup != FIXUP_KERNEL || tactic->pieces == 0)
        return 0;
    const Grid finish = {KERNEL_FINISH, (int64_t)tactic->clusters * cluster,
                         v->teams * v->tile_warps * WARP_SIZE, 1, v->shared_bytes};
    return launch_kernel(launch, &finish, params);
}

int launch_call(const Launch *launch, const Call *call) {
    const Variant *v = launch->variant;
    Call changed;
    if (v->swapped)
        call_transpose(call, &changed);
    else if (v->drafts)
        changed = *call;
    call = v->swapped || v->drafts ? &changed : call;
    PreparedLaunch *prepared = launch->prepared;
    Job job;
    job.launch = launch;
    job.call = call;
    job.work = &prepared->work;
    job.map = &prepared->map;
    job.is_prepared = prepared->ready;
    prepared->ready = false;
    job.workspace = launch->workspace;
    if (job.workspace)
        job.workspace += -(uintptr_t)job.workspace % L2_LINE_BYTES;
    const bool empty = call_is_empty(call);
    if (empty)
        prepared->work = (Workload){0};
    else if (!job.is_prepared)
        workload_measure(v, call, &prepared->work);
    if (!job.is_prepared)
        prepared->map = workspace_map(v, job.work, empty ? 0 : launch->tactic->pieces);

    const View result = *call_output(call, 0);
    if (job.work->draft > 0)
        call_draft(&changed, job.workspace + job.map->draft);
    for (int64_t part = 0; part < job.work->launches; part++)
        PROPAGATE(launch_part(&job, part));
    if (job.work->draft > 0)
        PROPAGATE(launch_draft(launch, call, &result));
    for (int i = 0; i < v->output_count; i++) {
        if (v->ports[i].reduction == REDUCE_NONE)
            continue;
        const View partials = partial_results(&job, i);
        PROPAGATE(launch_reduce(launch, call, i, &partials));
    }
    // Where K is 0 the factors' maps point at the result, so they cannot be kept for another call.
    prepared->ready = call->k > 0;
    return 0;
}
