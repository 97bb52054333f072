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

// A total's second number, if it has one, is the f64 that follows the first.
static Total load_total(Reduction how, tw_dtype dtype, const void *from) {
    return how >= REDUCE_FIRST_PAIR ? *(const Total *)from : (Total){dtype_load(dtype, from), 0};
}

static void store_total(Reduction how, tw_dtype dtype, void *to, Total total) {
    if (how >= REDUCE_FIRST_PAIR)
        *(Total *)to = total;
    else
        dtype_store(dtype, to, total.value);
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
    const int numbers = reduction_numbers(port->reduction);
    if (count == 0 || (wide && numbers == 1 && count > MOST_SEPARATE_TOTALS))
        return true;

    totals->owned = calloc((size_t)(count * numbers), sizeof(double));
    view->info.dtype = TW_F64;
    view->info.bits = (uint8_t)DTYPES[TW_F64].bits;
    view->data = (char *)totals->owned;
    view->row = port->axes == AXES_M ? numbers : 0;
    view->col = port->axes == AXES_N ? numbers : 0;
    int64_t stride = extent.length * numbers;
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
            store_total(port->reduction, totals->view.info.dtype,
                        total_at(call, &totals->view, line, i), total_start(port->reduction));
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
        const Totals *totals = &reductions->totals[output];
        if (!totals->owned)
            continue;
        const Reduction how = reduction_of(program, output);
        const View *view = call_output(call, output);
        Extent extent = extent_of(call, &program->signature.outputs[output], view);
        for (int64_t line = 0; line < extent.lines; line++) {
            for (int64_t i = 0; i < extent.length; i++) {
                const Total total = load_total(how, TW_F64, total_at(call, &totals->view, line, i));
                dtype_store(view->info.dtype, total_at(call, view, line, i),
                            total_result(how, total));
            }
        }
        free(totals->owned);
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

// A reduction to one number keeps a part for each column, which costs least, until it commits. But
// a pair costs least along a row.
static bool keeps_rows(const Plan *plan, const Port *port) {
    const bool is_pair = port->reduction >= REDUCE_FIRST_PAIR;
    return varies_down(plan, port->axes) || (is_pair && port->axes == AXES_NONE);
}

static int64_t count_parts(const Plan *plan, int output, int64_t rows, int64_t cols) {
    const Port *port = &plan->program->signature.outputs[output];
    if (port->reduction == REDUCE_NONE)
        return 0;
    return keeps_rows(plan, port) ? rows : cols;
}

static double *part_at(const Partials *partials, Reduction how, int output, int64_t index) {
    return partials->parts[output] + index * reduction_numbers(how);
}

void partials_place(Partials *partials, const Plan *plan, Arena *arena) {
    for (int i = 0; i < plan->problem->call.output_count; i++) {
        int64_t count = count_parts(plan, i, plan->block_rows, plan->block_cols);
        count *= reduction_numbers(reduction_of(plan->program, i));
        partials->parts[i] = arena_take(arena, count, sizeof(double));
    }
}

void partials_clear(const Partials *partials, const Plan *plan, const Block *block) {
    for (int i = 0; i < plan->problem->call.output_count; i++) {
        const Reduction how = reduction_of(plan->program, i);
        const Total start = total_start(how);
        int64_t count = count_parts(plan, i, block->rows, block->cols);
        for (int64_t part = 0; part < count; part++)
            store_total(how, TW_F64, part_at(partials, how, i, part), start);
    }
}

// An argmax's parts count from the block's corner.
static void add_pairs(Total *parts, const Plan *plan, const Port *port, const Value *value,
                      const Block *chunk) {
    const Matrix terms = {value->data, value->row, 1, plan->kernels->real};
    const bool by_rows = keeps_rows(plan, port);
    const Matrix lines = by_rows ? terms : matrix_transposed(terms);
    parts += by_rows ? chunk->row : chunk->col;
    for (int64_t i = 0; i < (by_rows ? chunk->rows : chunk->cols); i++) {
        Total total = plan->kernels->reduce_line(port->reduction, matrix_from(lines, i, 0).data,
                                                 lines.col, by_rows ? chunk->cols : chunk->rows);
        if (port->reduction == REDUCE_ARGMAX)
            total.second += (double)(by_rows ? chunk->col : chunk->row);
        parts[i] = total_combine(port->reduction, parts[i], total);
    }
}

void partials_add(const Partials *partials, const Plan *plan, int output, const Value *value,
                  const Block *chunk) {
    const Port *port = &plan->program->signature.outputs[output];
    double *parts = partials->parts[output];
    if (port->reduction >= REDUCE_FIRST_PAIR)
        add_pairs((Total *)parts, plan, port, value, chunk);
    else if (keeps_rows(plan, port))
        plan->kernels->reduce_rows(port->reduction, parts + chunk->row, value, chunk->rows,
                                   chunk->cols);
    else
        plan->kernels->reduce_cols(port->reduction, parts + chunk->col, value, chunk->rows,
                                   chunk->cols);
}

static void commit_output(const Partials *partials, const Plan *plan, const Block *block,
                          int output, const Totals *totals) {
    const Port *port = &plan->program->signature.outputs[output];
    const Reduction how = port->reduction;
    int64_t count = count_parts(plan, output, block->rows, block->cols);
    Total first = load_total(how, TW_F64, part_at(partials, how, output, 0));
    for (; port->axes == AXES_NONE && count > 1; count--)
        first = total_combine(how, first,
                              load_total(how, TW_F64, part_at(partials, how, output, count - 1)));
    // Where the totals are kept depends on M, which must not show in an invariant row.
    bool rounds = plan->invariant && port->axes == AXES_M;
    Matrix to = block_matrix(plan, &totals->view, block);
    for (int64_t i = 0; i < count; i++) {
        char *address = matrix_from(to, i, i).data; // one of the two strides is 0
        Total part = i == 0 ? first : load_total(how, TW_F64, part_at(partials, how, output, i));
        if (how == REDUCE_ARGMAX)
            part.second += (double)block_index(plan, block, AXES_MN & ~port->axes);
        Total total = total_combine(how, load_total(how, to.dtype, address), part);
        if (rounds)
            total.value = dtype_round(plan->program->arithmetic, total.value);
        store_total(how, to.dtype, address, total);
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
            commit_output(partials, plan, block, i, &reductions->totals[i]);
    }
    if (reductions->ordered)
        reductions->commits = task + 1;
}
