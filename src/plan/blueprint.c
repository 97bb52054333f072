// Draws up the blueprints for a task. Each family of kernels is asked about the product as it is,
// and about its transpose, in which A and B are swapped. Where a draft of the result might pay, it
// is asked about both again, with the draft in the result's place.
#include "plan/gpus.h"
#include "plan/search.h"
#include "plan/stock.h"

static PortInfo port_of(const Port *port, tw_dtype dtype) {
    return (PortInfo){.axes = port->axes,
                      .dtype = dtype,
                      .size = dtype_size(dtype),
                      .reduction = port->reduction,
                      .shift = port->shift};
}

static int64_t most_batches(const Task *task) {
    return max64(task->most_batches, call_batches(task->call));
}

// Each size of the table is another binary, so it comes in few.
static int table_groups(int64_t groups) {
    int room = 128;
    while (room < groups)
        room *= 2;
    return room;
}

// Fills in what the task itself decides, which is the same for every family and tile.
// `call` has been transposed if `swapped` is set.
static Blueprint base_blueprint(const Task *task, const Call *call, bool swapped) {
    const Program *program = task->programs[swapped];
    const Signature *signature = &program->signature;
    const tw_dtype a_dtype = factor_dtype(call, 0);
    const tw_dtype sum = DTYPES[a_dtype].accumulator;
    Blueprint b = {
        .a_dtype = a_dtype,
        .b_dtype = factor_dtype(call, 1),
        .precise = program->arithmetic == TW_F64 || expr_needs_precision(program, call),
        .raw_sums =
            sum == TW_S32 && call_output(call, 0)->info.dtype == sum && expr_is_identity(program),
    };
    Variant *v = &b.variant;
    v->swapped = swapped;
    v->batched = task->most_batches > 1 || call->batch_rank > 0;
    v->ragged = call->ragged;
    v->most_groups = call->ragged ? table_groups(most_batches(task)) : 0;
    v->factor_bits[0] = DTYPES[b.a_dtype].bits;
    v->factor_bits[1] = DTYPES[b.b_dtype].bits;
    v->coding = call_coding(call);
    v->sum_size = dtype_size(sum);
    v->tf32 = task->precision == TW_PRECISION_TF32 && a_dtype == TW_F32;
    v->sets = signature->b_count;
    v->invariant = task->batch_invariant;
    v->cluster_m = v->cluster_n = v->teams = v->warp_splits = 1;
    v->output_count = signature->output_count;
    v->input_count = signature->input_count;
    for (int i = 0; i < v->output_count; i++)
        v->ports[i] =
            port_of(&signature->outputs[i], b.raw_sums ? TW_F32 : call_output(call, i)->info.dtype);
    for (int i = 0; i < v->input_count; i++)
        v->ports[v->output_count + i] =
            port_of(&signature->inputs[i], call_input(call, i)->info.dtype);
    v->port_count = call_port_count(call);
    for (int i = v->output_count + v->input_count; i < v->port_count; i++) {
        const TensorInfo info = call_port(call, i)->info;
        v->ports[i] = port_of(&(Port){0}, info.dtype);
        v->extra_ports[info.role] = i;
    }
    return b;
}

static bool reduces(const Signature *signature) {
    for (int i = 0; i < signature->output_count; i++)
        if (signature->outputs[i].reduction != REDUCE_NONE)
            return true;
    return false;
}

static Refusal check_orientation(const Task *task, const FamilyPlanner *family, bool swapped) {
    const Signature *signature = &task->programs[0]->signature;
    if (call_coding(task->call))
        return swapped == family->swaps_packed ? NULL
                                               : "packed weights have swap=1 in the Hopper kernel, "
                                                 "and swap=0 in the portable one";
    if (swapped && signature->has_blocks)
        return "swap=1 cannot be had with blocks of columns";
    if (swapped && signature->b_count > 1)
        return "swap=1 cannot be had with acc2";
    if (swapped && task->batch_invariant && reduces(signature))
        return "swap=1 would change a reduction's order, which batch_invariant forbids";
    return NULL;
}

// Swapping would turn a user's tile on its side. So with a given tile, the swap is tried only for a
// column-major result, whose rows it makes contiguous.
static bool is_worth_swapping(const Task *task) {
    const View *out = call_output(task->call, 0);
    return task->schedule.tile_m == 0 || call_coding(task->call) ||
           (out->row == 1 && out->col != 0);
}

// The dtype that needs the newest GPU, of those that the kernel multiplies or rounds to. The
// epilogue's inputs do not count, since any GPU can read any dtype.
static tw_dtype newest_dtype(const Task *task) {
    const Program *program = task->programs[0];
    tw_dtype newest = TW_DTYPE_DEFAULT;
    for (int i = 0; i < task->call->tensor_count; i++) {
        const TensorInfo info = task->call->tensors[i].info;
        if (info.role < TENSOR_INPUT && DTYPES[info.dtype].oldest_gpu > DTYPES[newest].oldest_gpu)
            newest = info.dtype;
    }
    for (const Node *node = program->nodes; node < program->nodes + program->node_count; node++)
        if (node->op == OP_CAST && DTYPES[node->dtype].oldest_gpu > DTYPES[newest].oldest_gpu)
            newest = node->dtype;
    return newest;
}

// A draft can pay only if an element's neighbours in memory belong to other entries of the batch.
// It is moved whole, so the product must write every row of it.
static bool might_draft(const Task *task) {
    const Call *call = task->call;
    const View *out = call_output(call, 0);
    const int64_t close = SECTOR_BYTES / max64(view_size(out), 1);
    return call_has_result(call) && call->batch_rank > 0 && llabs(out->batch[0]) < close &&
           (call->m == 1 || llabs(out->row) > 1) && (call->n == 1 || llabs(out->col) > 1) &&
           !(call->ragged & AXES_MN) && !call_extra(call, TENSOR_OUT_ROWS) && !task->any_size &&
           !task->any_layout && draft_size(call) > 0;
}

static void offer_call(BlueprintSearch *search, int family, bool swapped, bool drafts) {
    Call call;
    if (swapped)
        call_transpose(search->task->call, &call);
    else
        call = *search->task->call;
    if (drafts)
        call_draft(&call, NULL);
    search->call = &call;
    search->program = search->task->programs[swapped];
    search->base = base_blueprint(search->task, &call, swapped);
    search->base.variant.family = family;
    search->base.variant.drafts = drafts;
    search->cost = expr_cost(search->program, search->base.precise);
    search->family->offer(search);
    search->call = NULL;
}

static void offer_family(BlueprintSearch *search, int family) {
    const Task *task = search->task;
    search->family = family_planner(family);
    for (int swapped = 0; swapped < 2; swapped++) {
        if (!setting_allows(search->schedule->swap, 1 + swapped))
            continue;
        const Refusal refusal = check_orientation(task, search->family, swapped);
        if (search->schedule->swap == 0 && (refusal || (swapped && !is_worth_swapping(task))))
            continue;
        if (refusal) {
            search_offer(search, NULL, refusal);
            continue;
        }
        offer_call(search, family, swapped, false);
        if (might_draft(task))
            offer_call(search, family, swapped, true);
    }
}

tw_status blueprints_visit(const Task *task, BlueprintVisitor *visit, void *context,
                           tw_error *error) {
    const Schedule *schedule = &task->schedule;
    TRY(gpu_check_dtype(task->gpu, newest_dtype(task), error));
    if (call_coding(task->call) && factor_dtype(task->call, 0) == TW_F32)
        return FAIL(error, TW_ERROR_TYPE,
                    "'a' is f32, but on a GPU a packed 'b' needs it to be f16 or bf16");
    if (task->call->ragged && most_batches(task) > MOST_GPU_GROUPS)
        return FAIL(error, TW_ERROR_UNSUPPORTED, "a GPU takes %d groups at most; split the call",
                    MOST_GPU_GROUPS);
    if (task->call->ragged && schedule->limits.fixup == FIXUP_KERNEL)
        return FAIL(error, TW_ERROR_VALUE, "schedule: a grouped product has only fixup=owner");
    BlueprintSearch search = {.task = task,
                              .schedule = schedule,
                              .is_odd = has_odd_sizes(task),
                              .visit = visit,
                              .context = context};
    for (int family = FAMILY_ANY + 1; family < FAMILY_END; family++)
        if (setting_allows(schedule->family, family))
            offer_family(&search, family);
    if (search.offered > 0)
        return TW_OK;
    return FAIL(error, TW_ERROR_VALUE, "schedule: %s",
                search.refusal ? search.refusal : "no kernel has these settings");
}
