// Turns the exported header's arguments into a Call, chooses a kernel for it, and launches that.
#include "export/standalone/standalone.h"
#include "runtime/choice.h"

enum { EXPORT_BATCH = 3, EXPORT_MEMO_SIZE = 64 };

#define EXPORT_LARGEST_SPAN 1e18 // bytes, so that offsets cannot overflow

typedef struct {
    Call call;
    uint64_t hash; // of all that the choice of a kernel depends on
} ExportCall;

typedef struct {
    uint64_t hash;
    int index;
    Tactic tactic;
} ExportChoice;

// The finaliser of splitmix64.
static uint64_t export_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) + 0x9E3779B97F4A7C15ULL;
    hash = (hash ^ hash >> 30) * 0xBF58476D1CE4E5B9ULL;
    hash = (hash ^ hash >> 27) * 0x94D049BB133111EBULL;
    return hash ^ hash >> 31;
}

// ---- Binding ----

static const char *export_bind_sizes(const Export *tables, const int64_t *given, int64_t *sizes) {
    for (int i = 0; i < EXPORT_SIZES; i++) {
        const int64_t min = tables->ranges[i].min;
        const int64_t max = tables->ranges[i].max;
        sizes[i] = given[i] == 0 && min == max ? min : given[i];
        if (sizes[i] < min || sizes[i] > max)
            return tables->ranges[i].refusal;
    }
    return NULL;
}

// These have no range, since no kernel depends on them. A 0 is most likely a forgotten member.
static const char *export_bind_rows(const Export *tables, const ExportArgs *args, Call *call) {
    call->source_rows = args->source_rows;
    call->target_rows = args->target_rows;
    for (int i = 0; i < tables->tensor_count; i++) {
        const Dim dim = tables->slots[i].info.rows;
        const int64_t rows = call_size(call, dim);
        if (dim > DIM_NONE && (rows < (call->m > 0) || rows > GPU_SIZE_LIMIT))
            return dim == DIM_SOURCE ? "source_rows must be the rows of a, from 1 to nearly 2^31"
                                     : "target_rows must be the rows of out, from 1 to nearly 2^31";
    }
    return NULL;
}

// Only matrices have to be, and a scale is not counted as one.
static bool export_is_aligned(const ExportSlot *slot, const View *view, int64_t bytes) {
    const int64_t line_stride = slot->by_columns ? view->col : view->row;
    const uint64_t bits = (uintptr_t)view->data | (uint64_t)(view->batch[0] * view_size(view)) |
                          (line_stride == 1 ? 0 : (uint64_t)(line_stride * view_size(view)));
    return !tensor_is_promised(slot->info) || bits % (uint64_t)bytes == 0;
}

static const char *export_bind_view(const Export *tables, const ExportSlot *slot,
                                    const ExportTensor *tensor, const Call *call, View *view) {
    *view = (View){slot->info, .value = tensor->value};
    if (slot->info.dtype == 0)
        return NULL;
    const int64_t rows = tensor_rows(call, slot->info);
    const int64_t cols = tensor_cols(call, slot->info);
    const int64_t lines = slot->by_columns ? cols : rows;
    const int64_t length = slot->by_columns ? rows : cols;
    const int64_t stride = tensor->stride ? tensor->stride : max64(length, 1);
    const bool shared = slot->shared || tensor->shared;
    const int64_t entries = shared ? 1 : call_batches(call);
    if (stride < length)
        return slot->faults.stride;
    if (tensor->batch_stride < 0)
        return slot->faults.batch_stride;
    if (((double)stride * (double)lines + (double)tensor->batch_stride) * (double)entries *
            view_size(view) >
        EXPORT_LARGEST_SPAN)
        return slot->faults.span;
    if (slot->info.role == TENSOR_OUTPUT && tensor->shared && !slot->shared &&
        call_batches(call) > 1)
        return slot->faults.shared;
    const int64_t line_stride = lines == 1 ? 0 : stride;
    const int64_t element_stride = length != 1;
    view->data = (char *)tensor->data;
    view->row = slot->by_columns ? element_stride : line_stride;
    view->col = slot->by_columns ? line_stride : element_stride;
    if (entries != 1)
        view->batch[0] = tensor->batch_stride ? tensor->batch_stride : max64(lines, 1) * stride;
    if (rows == 0 || cols == 0 || entries == 0)
        return NULL;
    if (!view->data)
        return slot->faults.null;
    if (slot->info.coding &&
        ((uintptr_t)view->data % VECTOR_BYTES != 0 || tensor->stride || tensor->batch_stride))
        return slot->faults.packed;
    if ((uintptr_t)view->data % (unsigned)view_size(view) != 0)
        return slot->faults.misaligned;
    return export_is_aligned(slot, view, max64(tables->align, 1)) ? NULL : slot->faults.promise;
}

static const char *export_bind(const ExportState *state, const ExportArgs *args,
                               ExportCall *bound) {
    const Export *tables = state->tables;
    Call *call = &bound->call;
    int64_t sizes[EXPORT_SIZES] = {0};
    const char *refusal = export_bind_sizes(tables, args->sizes, sizes);
    if (refusal)
        return refusal;
    call->m = sizes[0];
    call->n = sizes[1];
    call->k = sizes[2];
    call->batch[0] = sizes[EXPORT_BATCH];
    call->batch_rank = call->batch[0] != 1;
    call->rank = tables->rank;
    call->part_starts[0] = call->part_starts[1] = 0;
    call->ragged = tables->ragged;
    call->tensor_count = tables->tensor_count;
    call->b_count = tables->b_count;
    call->output_count = tables->output_count;
    call->input_count = tables->input_count;
    refusal = export_bind_rows(tables, args, call);
    bound->hash = export_mix(export_mix(state->id, (uint64_t)call->source_rows), 0);
    bound->hash = export_mix(bound->hash, (uint64_t)call->target_rows);
    for (int i = 0; i < EXPORT_SIZES; i++)
        bound->hash = export_mix(export_mix(bound->hash, 0), (uint64_t)sizes[i]);

    for (int i = 0; i < call->tensor_count && !refusal; i++) {
        View *view = &call->tensors[i];
        refusal = export_bind_view(tables, &tables->slots[i], &args->tensors[i], call, view);
        const int64_t words[] = {(int64_t)((uintptr_t)view->data % VECTOR_BYTES), view->row,
                                 view->col, view->batch[0]};
        for (size_t j = 0; j < sizeof words / sizeof *words; j++)
            bound->hash = export_mix(bound->hash, (uint64_t)words[j]);
    }
    return refusal;
}

// ---- Choosing ----

// Choosing takes far longer than launching, so each thread remembers its recent choices.
static ExportChoice export_choose(const ExportState *state, const ExportCall *bound,
                                  int64_t workspace) {
    static _Thread_local ExportChoice memo[EXPORT_MEMO_SIZE];
    const uint64_t hash = export_mix(bound->hash, (uint64_t)workspace);
    ExportChoice *choice = &memo[hash % EXPORT_MEMO_SIZE];
    if (call_is_empty(&bound->call))
        return (ExportChoice){0};
    if (choice->hash != hash) {
        choice->hash = hash;
        choice->index = set_choose(&state->gpu, state->variants, &state->rules, &bound->call,
                                   workspace, &choice->tactic);
    }
    return *choice;
}

size_t export_bytes(const ExportState *state, const ExportArgs *args) {
    ExportCall bound;
    // The launch will say what is wrong with arguments that do not bind.
    if (!args || export_bind(state, args, &bound))
        return (size_t)state->workspace;
    const ExportChoice choice = export_choose(state, &bound, state->rules.limits.workspace);
    return (size_t)(choice.index < 0 ? state->workspace : choice.tactic.workspace);
}

// Says why no kernel was chosen.
static const char *export_refusal(const ExportState *state, ExportCall *bound,
                                  const void *workspace) {
    Call *call = &bound->call;
    if (export_choose(state, bound, state->rules.limits.workspace).index >= 0)
        return workspace ? "workspace_size is too small for this call; the _workspace function "
                           "gives enough"
                         : "workspace is NULL, and this call needs one; the _workspace function "
                           "gives its size";
    for (int i = 0; i < call->tensor_count; i++)
        if (!export_is_aligned(&state->tables->slots[i], &call->tensors[i], VECTOR_BYTES))
            return state->tables->slots[i].faults.unserved;
    return "no exported kernel takes these sizes and strides; export more kernels, with no "
           "schedule";
}

// ---- Launching ----

static int export_queue(const ExportState *state, const Launch *launch, const Call *call) {
    void *current = NULL;
    int result = state->cuCtxGetCurrent(&current);
    if (result == 0 && current == state->context)
        return launch_call(launch, call);
    result = state->cuCtxPushCurrent_v2(state->context);
    if (result != 0)
        return result;
    result = launch_call(launch, call);
    state->cuCtxPopCurrent_v2(&current);
    return result;
}

const char *export_run(const ExportState *state, const ExportArgs *args, void *workspace,
                       size_t workspace_size, void *stream) {
    enum { FIRST_WITH_OVERLAP = 90 };
    ExportCall bound;
    const char *refusal = export_bind(state, args, &bound);
    if (refusal)
        return refusal;
    const bool ample = workspace_size > (uint64_t)state->rules.limits.workspace;
    const int64_t bytes = !workspace ? 0
                          : ample    ? state->rules.limits.workspace
                                     : (int64_t)workspace_size;
    const ExportChoice choice = export_choose(state, &bound, bytes);
    if (choice.index < 0)
        return export_refusal(state, &bound, workspace);
    PreparedLaunch prepared;
    prepared.ready = false;
    const Launch launch = {
        .driver = &state->driver,
        .variant = &state->variants[choice.index],
        .functions = state->modules[choice.index].functions,
        .tactic = &choice.tactic,
        .prepared = &prepared,
        .stream = stream,
        .workspace = workspace,
        .overlap = state->gpu.capability >= FIRST_WITH_OVERLAP,
    };
    return export_message(state, export_queue(state, &launch, &bound.call));
}
