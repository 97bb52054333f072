// Interprets an epilogue's nodes. A node that does not vary across a row is worked out on one
// vector for each row, and one that does not vary down a column on one row.
#include "cpu/epilogue.h"

#include "cpu/indices.h"
#include "cpu/update.h"

void epilogue_place(Epilogue *epilogue, const Plan *plan, Arena *arena) {
    const Program *program = plan->program;
    int64_t size = dtype_size(program->arithmetic);
    epilogue->plan = plan;
    if (plan->identity)
        return;
    epilogue->values = arena_take(arena, program->node_count, sizeof(Value));
    epilogue->spare = arena_take(arena, plan->chunk_rows * plan->chunk_cols, size);
    for (int i = 0; i < program->node_count; i++) {
        bool down = varies_down(plan, program->nodes[i].axes);
        bool across = varies_across(plan, program->nodes[i].axes);
        int64_t width = across ? plan->chunk_cols : plan->kernels->lanes;
        void *data = arena_take(arena, down ? plan->chunk_rows * width : width, size);
        if (data)
            epilogue->values[i] = (Value){data, down ? width : 0, across};
    }
    if (plan->problem->call.rank > 0)
        epilogue->update = update_place(plan, arena);
    partials_place(&epilogue->partials, plan, arena);
}

static void load_number(const Epilogue *epilogue, const Value *to, double number, int64_t rows,
                        int64_t cols) {
    const Kernels *kernels = epilogue->plan->kernels;
    float narrow = (float)number;
    Matrix from = {kernels->real == TW_F64 ? (char *)&number : (char *)&narrow, 0, 0,
                   kernels->real};
    kernels->load(to->data, to->row, &from, rows, cols);
}

static void load_input(const Epilogue *epilogue, int input, const Value *to, const Block *chunk,
                       int64_t rows, int64_t cols) {
    const Plan *plan = epilogue->plan;
    const int shift = plan->program->signature.inputs[input].shift;
    if (!epilogue->inputs[input].data) {
        load_number(epilogue, to, call_input(&plan->problem->call, input)->value, rows, cols);
        return;
    }
    Matrix from = matrix_from(epilogue->inputs[input], chunk->row, chunk->col >> shift);
    plan->kernels->load(to->data, to->row, &from, rows, block_count_of(cols, shift));
    // Each block's value spreads over its columns. From the right, none is lost before its turn.
    for (int64_t i = 0; i < rows && shift > 0; i++) {
        char *row = (char *)to->data + i * to->row * real_size(plan);
        for (int64_t j = cols - 1; j > 0; j--) {
            if (plan->kernels->real == TW_F64)
                ((double *)row)[j] = ((double *)row)[j >> shift];
            else
                ((float *)row)[j] = ((float *)row)[j >> shift];
        }
    }
}

static void load_index(const Epilogue *epilogue, Axes axis, const Value *to, const Block *chunk) {
    const Plan *plan = epilogue->plan;
    const Matrix indices = {to->data, to->row, 1, plan->kernels->real};
    const int64_t first = block_index(plan, &epilogue->block, axis);
    for (int64_t i = 0; i < chunk->rows && to->row; i++) {
        const Value row = {matrix_from(indices, i, 0).data, to->row, 0};
        load_number(epilogue, &row, (double)(first + chunk->row + i), 1, plan->kernels->lanes);
    }
    for (int64_t j = 0; j < chunk->cols && to->col; j++) {
        if (indices.dtype == TW_F64)
            ((double *)to->data)[j] = (double)(first + chunk->col + j);
        else
            ((float *)to->data)[j] = (float)(first + chunk->col + j);
    }
}

static void evaluate(const Epilogue *epilogue, int index, const Block *chunk) {
    const Plan *plan = epilogue->plan;
    const Node *node = &plan->program->nodes[index];
    const Value *to = &epilogue->values[index];
    int64_t rows = to->row ? chunk->rows : 1;
    int64_t cols = to->col ? chunk->cols : plan->kernels->lanes;
    if (node->op == OP_CONSTANT) {
        load_number(epilogue, to, node->value, rows, cols);
    } else if (node->op == OP_INPUT) {
        load_input(epilogue, node->index, to, chunk, rows, cols);
    } else if (node->op == OP_INDEX) {
        load_index(epilogue, node->axes, to, chunk);
    } else if (op_is_by_block(node->op)) {
        plan->kernels->reduce_blocks(node, to, &epilogue->values[node->args[0]], rows, cols);
    } else {
        Value args[3];
        for (int i = 0; i < 3; i++)
            args[i] = epilogue->values[node->args[i < OPS[node->op].arity ? i : 0]];
        plan->kernels->apply(node, to, args, rows, cols);
    }
}

void epilogue_begin(Epilogue *epilogue, const Block *block) {
    const Plan *plan = epilogue->plan;
    const Program *program = plan->program;
    const Call *call = &plan->problem->call;
    // A scattered result's indices count from its own first row.
    const Block top = {.entry = block->entry, .col = block->col};
    epilogue->block = *block;
    for (int i = !call_has_result(call); i < call->output_count; i++)
        epilogue->outputs[i] =
            block_matrix(plan, call_output(call, i), i == 0 && plan->out_rows ? &top : block);
    if (plan->out_rows)
        epilogue->out_rows = block_matrix(plan, plan->out_rows, block);
    for (int i = 0; i < call->input_count; i++) {
        epilogue->inputs[i].data = NULL;
        if (call_input(call, i)->info.dtype)
            epilogue->inputs[i] = block_matrix(plan, call_input(call, i), block);
    }
    if (plan->identity)
        return;

    Block corner = {.rows = 1, .cols = 1};
    for (int i = 0; i < program->level_start[AXES_M]; i++)
        evaluate(epilogue, i, &corner);
    for (int i = 0; i < call->input_count; i++) {
        int gate = program->gates[i];
        if (gate >= 0 && dtype_load(program->arithmetic, epilogue->values[gate].data) == 0)
            epilogue->inputs[i].data = NULL;
    }
    partials_clear(&epilogue->partials, plan, block);
}

// Reals are used where they lie.
static void take_sums(const Plan *plan, Value *value, Matrix sums, const Block *chunk) {
    if (plan->integers)
        plan->kernels->load(value->data, value->row, &sums, chunk->rows, chunk->cols);
    else
        *value = (Value){sums.data, sums.row, 1};
}

// Never through f32, which holds only 24 bits. A copy changes none, whatever it takes them for.
static void store_integers(const Plan *plan, Matrix to, Matrix sums, int64_t rows, int64_t cols) {
    if (to.dtype == TW_S32) {
        to.dtype = TW_F32;
        plan->kernels->store(&to, sums.data, sums.row, rows, cols);
        return;
    }
    for (int64_t i = 0; i < rows; i++) {
        const int32_t *row = (const int32_t *)matrix_from(sums, i, 0).data;
        for (int64_t j = 0; j < cols; j++)
            dtype_store(to.dtype, matrix_from(to, i, j).data, row[j]);
    }
}

// `from` holds Reals, or s32 sums. Scattered rows are stored one at a time.
static void store_chunk(const Epilogue *epilogue, int output, const Block *chunk, Matrix from) {
    const bool scatters = output == 0 && epilogue->plan->out_rows;
    const int64_t rows = scatters ? 1 : chunk->rows;
    for (int64_t i = 0; i < chunk->rows; i += rows) {
        const int64_t row = scatters ? index_at(epilogue->out_rows, chunk->row + i) : chunk->row;
        if (row < 0)
            continue;
        const Matrix to = matrix_from(epilogue->outputs[output], row, chunk->col);
        const Matrix part = matrix_from(from, i, 0);
        if (from.dtype == TW_S32)
            store_integers(epilogue->plan, to, part, rows, chunk->cols);
        else
            epilogue->plan->kernels->store(&to, part.data, part.row, rows, chunk->cols);
    }
}

// Stores the first column of each block, by way of dense rows in `spare`.
static void store_blocks(const Epilogue *epilogue, int output, const Block *chunk, Value value) {
    const Plan *plan = epilogue->plan;
    const int shift = plan->program->signature.outputs[output].shift;
    const Matrix firsts = {value.data, value.row, value.col << shift, plan->kernels->real};
    const Matrix to = matrix_from(epilogue->outputs[output], chunk->row, chunk->col >> shift);
    const int64_t count = block_count_of(chunk->cols, shift);
    plan->kernels->load(epilogue->spare, plan->chunk_cols, &firsts, chunk->rows, count);
    plan->kernels->store(&to, epilogue->spare, plan->chunk_cols, chunk->rows, count);
}

static void put_output(const Epilogue *epilogue, int output, const Block *chunk) {
    static const Node COPY = {.op = OP_INPUT};
    const Plan *plan = epilogue->plan;
    Value value = epilogue->values[plan->program->results[output]];
    if (plan->program->signature.outputs[output].shift > 0) {
        store_blocks(epilogue, output, chunk, value);
        return;
    }
    if (value.col == 0) {
        Value args[3] = {value, value, value};
        value = (Value){epilogue->spare, plan->chunk_cols, 1};
        plan->kernels->apply(&COPY, &value, args, chunk->rows, chunk->cols);
    }
    if (plan->program->signature.outputs[output].reduction != REDUCE_NONE)
        partials_add(&epilogue->partials, plan, output, &value, chunk);
    else
        store_chunk(epilogue, output, chunk,
                    (Matrix){value.data, value.row, 1, plan->kernels->real});
}

// Every input is read before any output is written, so an output may be an input.
static void run_chunk(const Epilogue *epilogue, const Block *chunk, const Matrix sums[2],
                      int64_t row, int64_t col) {
    const Program *program = epilogue->plan->program;
    for (int i = program->level_start[AXES_M]; i < program->node_count; i++) {
        const Node *node = &program->nodes[i];
        if (node->op == OP_ACC)
            take_sums(epilogue->plan, &epilogue->values[i],
                      matrix_from(sums[node->index], row, col), chunk);
        else
            evaluate(epilogue, i, chunk);
    }
    for (int i = !signature_has_result(&program->signature); i < program->signature.output_count;
         i++)
        put_output(epilogue, i, chunk);
}

void epilogue_run(const Epilogue *epilogue, const Block *part, const Matrix sums[2]) {
    const Plan *plan = epilogue->plan;
    if (plan->identity) {
        store_chunk(epilogue, 0, part, sums[0]);
        return;
    }
    for (int64_t row = 0; row < part->rows; row += plan->chunk_rows) {
        for (int64_t col = 0; col < part->cols; col += plan->chunk_cols) {
            Block chunk = {part->entry, part->row + row, part->col + col,
                           min64(plan->chunk_rows, part->rows - row),
                           min64(plan->chunk_cols, part->cols - col)};
            if (plan->problem->call.rank > 0)
                update_add(plan, epilogue->update, &epilogue->block, &chunk,
                           matrix_from(sums[0], row, col));
            run_chunk(epilogue, &chunk, sums, row, col);
        }
    }
}
