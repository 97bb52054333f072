// Keeps the totals of an epilogue's reductions, and each block's parts of them.
#include "cpu/reduce.h"

#include "cpu/pool.h"

#include <stdlib.h>

// A longer reduction is summed in its output if that loses nothing, so that scratch stays bounded.
enum { MOST_SEPARATE_TOTALS = 1 << 16 };

// A reduction's output has a line of totals for each batch entry that it does not run over.
typedef struct {
    int64_t length;
    int64_t lines;
} Extent;

static Extent extent_of(const Call *call, const Port *port, const View *view) {
    Extent extent = {port->axes == AXES_M ? call->m : port->axes == AXES_N ? call->n : 1, 1};
    for (int i = 0; i < call->batch_rank; i++)
        extent.lines *= view->batch[i] != 0 ? call->batch[i] : 1;
    return extent;
}

// The address of one total, counting along each line and then through the kept batch dimensions.
static char *total_at(const Call *call, const View *view, int64_t line, int64_t index) {
    int64_t offset = index * (view->row + view->col);
    for (int i = 0; i < call->batch_rank; i++) {
        if (view->batch[i] != 0) {
            offset += line % call->batch[i] * view->batch[i];
            line /= call->batch[i];
        }
    }
    return view->data + offset * view_size(view);
}

static bool place_totals(Totals *totals, const Problem *problem, const Program *program,
                         int output) {
    const Call *call = &problem->call;
    const Port *port = &program->signature.outputs[output];
    View *view = &totals->view;
    *view = *call_output(call, output);
    Extent extent = extent_of(call, port, view);
    int64_t count = extent.length * extent.lines;
    bool wide = view->info.dtype == TW_F64 || view->info.dtype == program->arithmetic;
    if (count == 0 || (wide && count > MOST_SEPARATE_TOTALS))
        return true;

    totals->owned = calloc((size_t)count, sizeof(double));
    view->info.dtype = TW_F64;
    view->info.bits = (uint8_t)DTYPES[TW_F64].bits;
    view->data = (char *)totals->owned;
    view->row = port->axes == AXES_M;
    view->col = port->axes == AXES_N;
    int64_t stride = extent.length;
    for (int i = 0; i < call->batch_rank; i++) {
        if (view->batch[i] != 0) {
            view->batch[i] = stride;
            stride *= call->batch[i];
        }
    }
    return totals->owned != NULL;
}

static Reduction reduction_of(const Program *program, int output) {
    return program->signature.outputs[output].reduction;
}

static void fill_totals(const Totals *totals, const Call *call, const Port *port) {
    Extent extent = extent_of(call, port, &totals->view);
    for (int64_t line = 0; line < extent.lines; line++) {
        for (int64_t i = 0; i < extent.length; i++)
            dtype_store(totals->view.info.dtype, total_at(call, &totals->view, line, i),
                        reduction_start(port->reduction));
    }
}

tw_status reductions_begin(Reductions *reductions, const Problem *problem, const Program *program,
                           tw_error *error) {
    const Call *call = &problem->call;
    for (int i = 0; i < call->output_count; i++) {
        Totals *totals = &reductions->totals[i];
        totals->owned = NULL;
        if (reduction_of(program, i) == REDUCE_NONE || place_totals(totals, problem, program, i))
            continue;
        for (int earlier = 0; earlier < i; earlier++)
            free(reductions->totals[earlier].owned);
        return FAIL_MEMORY(error);
    }
    for (int i = 0; i < call->output_count; i++) {
        if (reduction_of(program, i) != REDUCE_NONE)
            fill_totals(&reductions->totals[i], call, &program->signature.outputs[i]);
    }
    atomic_init(&reductions->commits, 0);
    return TW_OK;
}

void reductions_end(Reductions *reductions, const Problem *problem, const Program *program) {
    const Call *call = &problem->call;
    for (int output = 0; output < call->output_count; output++) {
        double *totals = reductions->totals[output].owned;
        if (!totals)
            continue;
        const View *view = call_output(call, output);
        Extent extent = extent_of(call, &program->signature.outputs[output], view);
        for (int64_t line = 0; line < extent.lines; line++) {
            for (int64_t i = 0; i < extent.length; i++)
                dtype_store(view->info.dtype, total_at(call, view, line, i),
                            totals[line * extent.length + i]);
        }
        free(totals);
    }
}

bool reductions_need_order(const Plan *plan) {
    const Call *call = &plan->problem->call;
    bool shared = false;
    for (int i = 0; i < call->output_count; i++) {
        const Port *port = &plan->program->signature.outputs[i];
        if (port->reduction == REDUCE_NONE)
            continue;
        shared |= plan->row_blocks > 1 && !varies_down(plan, port->axes);
        shared |= plan->col_blocks > 1 && !varies_across(plan, port->axes);
        shared |= extent_of(call, port, call_output(call, i)).lines < plan->batches;
    }
    return shared;
}

// A reduction to one number keeps a part for each column, which costs least, until it commits.
static int64_t count_parts(const Plan *plan, int output, int64_t rows, int64_t cols) {
    const Port *port = &plan->program->signature.outputs[output];
    if (port->reduction == REDUCE_NONE)
        return 0;
    return varies_down(plan, port->axes) ? rows : cols;
}

void partials_place(Partials *partials, const Plan *plan, Arena *arena) {
    for (int i = 0; i < plan->problem->call.output_count; i++) {
        int64_t count = count_parts(plan, i, plan->block_rows, plan->block_cols);
        partials->parts[i] = arena_take(arena, count, sizeof(double));
    }
}

void partials_clear(const Partials *partials, const Plan *plan, const Block *block) {
    for (int i = 0; i < plan->problem->call.output_count; i++) {
        int64_t count = count_parts(plan, i, block->rows, block->cols);
        for (int64_t part = 0; part < count; part++)
            partials->parts[i][part] = reduction_start(reduction_of(plan->program, i));
    }
}

void partials_add(const Partials *partials, const Plan *plan, int output, const Value *value,
                  const Block *chunk) {
    const Port *port = &plan->program->signature.outputs[output];
    double *parts = partials->parts[output];
    if (varies_down(plan, port->axes))
        plan->kernels->reduce_rows(port->reduction, parts + chunk->row, value, chunk->rows,
                                   chunk->cols);
    else
        plan->kernels->reduce_cols(port->reduction, parts + chunk->col, value, chunk->rows,
                                   chunk->cols);
}

static void commit_output(double *parts, const Plan *plan, const Block *block, int output,
                          const Totals *totals) {
    const Port *port = &plan->program->signature.outputs[output];
    int64_t count = count_parts(plan, output, block->rows, block->cols);
    for (; port->axes == AXES_NONE && count > 1; count--)
        parts[0] = reduction_step(port->reduction, parts[0], parts[count - 1]);
    // Where the totals are kept depends on M, which must not show in an invariant row.
    bool rounds = plan->invariant && port->axes == AXES_M;
    Matrix to = block_matrix(plan, &totals->view, block);
    for (int64_t i = 0; i < count; i++) {
        char *total = matrix_from(to, i, i).data; // one of the two strides is 0
        double sum = reduction_step(port->reduction, dtype_load(to.dtype, total), parts[i]);
        dtype_store(to.dtype, total, rounds ? dtype_round(plan->program->arithmetic, sum) : sum);
    }
}

void partials_commit(const Partials *partials, const Plan *plan, const Block *block, int64_t task,
                     Reductions *reductions) {
    // Tasks are taken in order, so the one that is awaited is already running.
    int turns = 0;
    while (reductions->ordered && reductions->commits != task)
        pool_pause(&turns);
    for (int i = 0; i < plan->problem->call.output_count; i++) {
        if (reduction_of(plan->program, i) != REDUCE_NONE)
            commit_output(partials->parts[i], plan, block, i, &reductions->totals[i]);
    }
    if (reductions->ordered)
        reductions->commits = task + 1;
}
