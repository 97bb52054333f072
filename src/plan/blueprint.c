// Draws up the blueprints for a task: each orientation, through each family of kernels.
#include "plan/gpus.h"
#include "plan/search.h"

void search_offer(BlueprintSearch *search, const Blueprint *blueprint, Refusal refusal) {
    if (!refusal) {
        search->offered++;
        search->offered_in_place |=
            blueprint->variant.family == FAMILY_HOPPER && !blueprint->variant.repacks;
        search->visit(search->context, blueprint, search->call);
    } else if (!search->refusal) {
        search->refusal = refusal;
    }
}

bool search_wants(const BlueprintSearch *search, bool finishing) {
    const Limits *limits = &search->schedule->limits;
    if (!finishing)
        return limits->fixup != FIXUP_KERNEL || limits->split == SPLIT_NONE;
    const int shortest_worth_splitting = 1024;
    return limits->fixup != FIXUP_OWNER &&
           (limits->split > SPLIT_NONE || limits->fixup != 0 ||
            (limits->split == 0 && search->call->k >= shortest_worth_splitting));
}

static PortInfo port_of(const Port *port, tw_dtype dtype) {
    return (PortInfo){.axes = port->axes,
                      .dtype = dtype,
                      .size = dtype_size(dtype),
                      .reduction = port->reduction};
}

static Blueprint base_blueprint(const Task *task, bool swapped) {
    const Call *call = task->call;
    const Program *program = task->programs[swapped];
    const Signature *signature = &program->signature;
    const tw_dtype a_dtype = call_factor(call, swapped)->info.dtype;
    const tw_dtype sum = DTYPES[a_dtype].accumulator;
    Blueprint b = {
        .a_dtype = a_dtype,
        .b_dtype = call_factor(call, !swapped)->info.dtype,
        .precise = program->arithmetic == TW_F64 || expr_needs_precision(program, call),
        .raw_sums =
            sum == TW_S32 && call_output(call, 0)->info.dtype == sum && expr_is_identity(program),
    };
    Variant *v = &b.variant;
    v->swapped = swapped;
    v->batched = task->batched || task->call->batch_rank > 0;
    v->factor_bits[0] = DTYPES[b.a_dtype].bits;
    v->factor_bits[1] = DTYPES[b.b_dtype].bits;
    v->sum_size = dtype_size(sum);
    v->tf32 = task->tf32 && a_dtype == TW_F32;
    v->sets = signature->b_count;
    v->cluster_m = v->cluster_n = v->teams = v->warp_splits = 1;
    v->output_count = signature->output_count;
    v->input_count = signature->input_count;
    for (int i = 0; i < v->output_count; i++)
        v->ports[i] =
            port_of(&signature->outputs[i], b.raw_sums ? TW_F32 : call_output(call, i)->info.dtype);
    for (int i = 0; i < v->input_count; i++)
        v->ports[v->output_count + i] =
            port_of(&signature->inputs[i], call_input(call, i)->info.dtype);
    return b;
}

static bool reduces(const Signature *signature) {
    for (int i = 0; i < signature->output_count; i++)
        if (signature->outputs[i].reduction != REDUCE_NONE)
            return true;
    return false;
}

static Refusal check_orientation(const Task *task, bool swapped) {
    const Signature *signature = &task->programs[0]->signature;
    if (swapped && signature->b_count > 1)
        return "swap=1 cannot be had with acc2";
    if (swapped && task->batch_invariant && reduces(signature))
        return "swap=1 would change a reduction's order, which batch_invariant forbids";
    return NULL;
}

// A user's tile is taken as it was written, unless the result's layout speaks for swapping.
static bool is_worth_swapping(const Task *task) {
    const View *out = call_output(task->call, 0);
    return task->schedule.tile_m == 0 || (out->row == 1 && out->col != 0);
}

// The dtype that needs the newest GPU, of those that the kernel multiplies or makes. It can read
// any.
static tw_dtype newest_dtype(const Task *task) {
    const Program *program = task->programs[0];
    tw_dtype newest = TW_DTYPE_DEFAULT;
    for (int i = 0; i < task->call->tensor_count; i++) {
        const TensorInfo info = task->call->tensors[i].info;
        if (info.role != TENSOR_INPUT && DTYPES[info.dtype].oldest_gpu > DTYPES[newest].oldest_gpu)
            newest = info.dtype;
    }
    for (const Node *node = program->nodes; node < program->nodes + program->node_count; node++)
        if (node->op == OP_CAST && DTYPES[node->dtype].oldest_gpu > DTYPES[newest].oldest_gpu)
            newest = node->dtype;
    return newest;
}

static void offer_family(BlueprintSearch *search, void (*offer)(BlueprintSearch *)) {
    const Task *task = search->task;
    Call transposed;
    call_transpose(task->call, &transposed);
    for (int swapped = 0; swapped < 2; swapped++) {
        if (!setting_allows(search->schedule->swap, 1 + swapped))
            continue;
        const Refusal refusal = check_orientation(task, swapped);
        if (swapped && search->schedule->swap == 0 && (refusal || !is_worth_swapping(task)))
            continue;
        if (refusal) {
            search_offer(search, NULL, refusal);
            continue;
        }
        search->call = swapped ? &transposed : task->call;
        search->program = task->programs[swapped];
        search->base = base_blueprint(task, swapped);
        search->cost = expr_cost(search->program, search->base.precise);
        offer(search);
    }
    search->call = NULL;
}

tw_status blueprints_visit(const Task *task, BlueprintVisitor *visit, void *context,
                           tw_error *error) {
    const Schedule *schedule = &task->schedule;
    TRY(gpu_check_dtype(task->gpu, newest_dtype(task), error));
    BlueprintSearch search = {
        .task = task, .schedule = schedule, .visit = visit, .context = context};
    if (schedule->family == FAMILY_HOPPER ||
        (schedule->family == 0 && task->gpu->capability == HOPPER))
        offer_family(&search, hopper_offer);
    if (setting_allows(schedule->family, FAMILY_PORTABLE))
        offer_family(&search, portable_offer);
    if (setting_allows(schedule->family, FAMILY_DOT))
        offer_family(&search, dot_offer);
    if (search.offered > 0)
        return TW_OK;
    return FAIL(error, TW_ERROR_VALUE, "schedule: %s",
                search.refusal ? search.refusal : "no kernel has these settings");
}
