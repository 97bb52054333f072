// The product and its epilogue, one element at a time.
#include "cpu/cpu.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    const Problem *problem;
    const Program *program;
    double *values;
} Job;

static char *address(const Call *call, const View *view, int dtype, int64_t entry, int64_t row,
                     int64_t col) {
    int64_t offset = call_batch_offset(call, view, entry) + row * view->row + col * view->col;
    return view->data + offset * DTYPES[dtype].size;
}

static double product(const Problem *problem, int set, int64_t entry, int64_t row, int64_t col) {
    const Call *call = &problem->call;
    tw_dtype a = problem->dtypes.a;
    tw_dtype b = problem->dtypes.b;
    double sum = 0;
    for (int64_t k = 0; k < call->k; k++)
        sum += dtype_load(a, address(call, &call->a, a, entry, row, k)) *
               dtype_load(b, address(call, &call->b[set], b, entry, col, k));
    return sum;
}

static void evaluate(const Job *job, int64_t entry, int64_t row, int64_t col) {
    const Program *program = job->program;
    const Call *call = &job->problem->call;
    for (int i = 0; i < program->node_count; i++) {
        const Node *node = &program->nodes[i];
        double value = node->value;
        if (node->op == OP_ACC) {
            value = product(job->problem, node->index, entry, row, col);
        } else if (node->op == OP_INPUT) {
            const View *view = &call->inputs[node->index];
            tw_dtype dtype = job->problem->dtypes.inputs[node->index];
            int gate = program->gates[node->index];
            if (gate >= 0 && gate < i && job->values[gate] == 0)
                value = 0;
            else if (!dtype)
                value = view->value;
            else
                value = dtype_load(dtype, address(call, view, dtype, entry, row, col));
        } else if (node->op == OP_CAST) {
            value = dtype_round(node->dtype, job->values[node->args[0]]);
        } else if (node->op != OP_CONSTANT) {
            double args[3] = {0};
            for (int j = 0; j < OPS[node->op].arity; j++)
                args[j] = job->values[node->args[j]];
            value = OPS[node->op].evaluate(args);
        }
        bool exact = program->arithmetic == TW_F64 || expr_is_identity(program);
        job->values[i] = exact ? value : (float)value;
    }
}

static double reduce(const Job *job, int output, int64_t target, int64_t row, int64_t col) {
    const Call *call = &job->problem->call;
    const View *view = &call->outputs[output];
    const Port *port = &job->program->signature.outputs[output];
    double total = port->reduction == REDUCE_SUM ? 0 : -INFINITY;
    for (int64_t entry = 0; entry < call_batches(call); entry++) {
        if (call_batch_offset(call, view, entry) != target)
            continue;
        for (int64_t i = 0; i < (port->axes & AXES_M ? 1 : call->m); i++) {
            for (int64_t j = 0; j < (port->axes & AXES_N ? 1 : call->n); j++) {
                evaluate(job, entry, row + i, col + j);
                double value = job->values[job->program->results[output]];
                if (port->reduction == REDUCE_SUM)
                    total += value;
                else if (isnan(value) || value > total)
                    total = value;
            }
        }
    }
    return total;
}

static void store_reduction(const Job *job, int output) {
    Call kept = job->problem->call;
    const View *view = &kept.outputs[output];
    Axes axes = job->program->signature.outputs[output].axes;
    tw_dtype dtype = job->problem->dtypes.outputs[output];
    for (int i = 0; i < kept.batch_rank; i++)
        if (view->batch[i] == 0)
            kept.batch[i] = 1;
    for (int64_t entry = 0; view->data && entry < call_batches(&kept); entry++)
        for (int64_t i = 0; i < (axes & AXES_M ? kept.m : 1); i++)
            for (int64_t j = 0; j < (axes & AXES_N ? kept.n : 1); j++)
                dtype_store(dtype, address(&kept, view, dtype, entry, i, j),
                            reduce(job, output, call_batch_offset(&kept, view, entry), i, j));
}

static void store_element(const Job *job, int64_t entry, int64_t row, int64_t col) {
    const Call *call = &job->problem->call;
    evaluate(job, entry, row, col);
    for (int i = 0; i < call->output_count; i++) {
        tw_dtype dtype = job->problem->dtypes.outputs[i];
        if (job->program->signature.outputs[i].reduction == REDUCE_NONE)
            dtype_store(dtype, address(call, &call->outputs[i], dtype, entry, row, col),
                        job->values[job->program->results[i]]);
    }
}

tw_status cpu_run(const Problem *problem, const Program *program, const tw_options *options,
                  tw_error *error) {
    (void)options;
    const Call *call = &problem->call;
    Job job = {problem, program, calloc((size_t)program->node_count, sizeof(double))};
    if (!job.values)
        return FAIL(error, TW_ERROR_MEMORY, "out of memory");
    for (int i = 0; i < call->output_count; i++)
        if (program->signature.outputs[i].reduction != REDUCE_NONE)
            store_reduction(&job, i);
    for (int64_t entry = 0; entry < call_batches(call); entry++)
        for (int64_t row = 0; row < call->m; row++)
            for (int64_t col = 0; col < call->n; col++)
                store_element(&job, entry, row, col);
    free(job.values);
    return TW_OK;
}

void cpu_explain(const Problem *problem, const Program *program, const tw_options *options,
                 bool json, Text *text) {
    (void)problem;
    (void)program;
    (void)options;
    text_add(text, json ? "\"device\": \"cpu\"" : "device: cpu\n");
}
