// A random call for the CPU's tests, and what it should give, worked out one element at a time.
#ifndef TW_TESTS_CPU_CASE_H
#define TW_TESTS_CPU_CASE_H

#include "cpu/cpu.h"
#include "cpu/machine.h"
#include "tests/unit/cpu_tensor.h"

enum { MOST_TENSORS = 16, MOST_NODES = 64 };

typedef struct {
    const char *epilogue;
    tw_dtype dtype;
    int64_t m;
    int64_t n;
    int64_t k;
    int64_t batch[2]; // 0 is an empty batch, so use 1 for none
    tw_dtype out;     // of every output; 0 for random ones
} Recipe;

typedef struct {
    Recipe recipe;
    Program *program;
    Problem problem;
    Guarded tensors[MOST_TENSORS]; // A, each B, then the rest
    int tensor_count;
    const Guarded *outputs[MAX_OUTPUTS];
} Case;

// Caches so small that small problems have several slices and groups.
static inline Machine tiny_machine(const Isa *isa) {
    return (Machine){isa, 2 << 10, 16 << 10};
}

// A negative extent is left out. An operand that `may_share` has size 1 in some batch dimensions.
static inline Guarded *add_tensor(Case *test, tw_dtype dtype, int64_t rows, int64_t cols,
                                  bool may_share, bool is_input) {
    REQUIRE(test->tensor_count < MOST_TENSORS, "too many tensors");
    Guarded *guarded = &test->tensors[test->tensor_count++];
    int rank = 0;
    for (; rank < 2; rank++)
        guarded->shape[rank] = may_share && one_in(3) ? 1 : test->recipe.batch[rank];
    if (rows >= 0)
        guarded->shape[rank++] = rows;
    if (cols >= 0)
        guarded->shape[rank++] = cols;
    bool scalar = is_input && rank == 2;
    guarded->tensor = (tw_tensor){.dtype = dtype, .rank = scalar ? 0 : rank};
    choose_strides(guarded, is_input);
    guarded_place(guarded);
    return guarded;
}

static inline Guarded *add_port(Case *test, const Port *port, bool is_input) {
    const Recipe *recipe = &test->recipe;
    tw_dtype dtype = one_in(2) ? dtype_arithmetic(recipe->dtype) : random_dtype(TW_F64, TW_S32);
    return add_tensor(test, !is_input && recipe->out ? recipe->out : dtype,
                      port->axes & AXES_M ? recipe->m : -1, port->axes & AXES_N ? recipe->n : -1,
                      is_input || port->reduction != REDUCE_NONE, is_input);
}

// An operand named `inout` is the main result's own buffer.
static inline void case_make(Case *test, Recipe recipe) {
    tw_error error;
    *test = (Case){.recipe = recipe};
    tw_status status =
        expr_compile(recipe.epilogue, dtype_arithmetic(recipe.dtype), &test->program, &error);
    REQUIRE(status == TW_OK, "%s", error.message);
    const Signature *signature = &test->program->signature;
    tw_dtype b = dtype_is_fp8(recipe.dtype) ? random_dtype(TW_E4M3, TW_E5M2) : recipe.dtype;
    tw_arg args[MOST_TENSORS];
    tw_call call = {.size = sizeof call, .args = args};
    call.a = &add_tensor(test, recipe.dtype, recipe.m, recipe.k, false, true)->tensor;
    call.b = &add_tensor(test, b, recipe.k, recipe.n, signature->b_count == 1, true)->tensor;
    if (signature->b_count == 2)
        call.b2 = &add_tensor(test, b, recipe.k, recipe.n, false, true)->tensor;
    for (int i = 0; i < signature->output_count; i++) {
        test->outputs[i] = add_port(test, &signature->outputs[i], false);
        if (i > 0)
            args[call.arg_count++] =
                (tw_arg){signature->outputs[i].name, &test->outputs[i]->tensor, 0};
    }
    call.out = &test->outputs[0]->tensor;
    for (int i = 0; i < signature->input_count; i++) {
        const Port *port = &signature->inputs[i];
        tw_arg arg = {port->name, NULL, random_int(-1, 1)};
        if (strcmp(port->name, "inout") == 0)
            arg.tensor = call.out;
        else if (port->axes != AXES_NONE || one_in(2))
            arg.tensor = &add_port(test, port, true)->tensor;
        args[call.arg_count++] = arg;
    }
    status = problem_bind(&call, signature, BIND_TO_RUN, &test->problem, &error);
    REQUIRE(status == TW_OK, "%s", error.message);
}

static inline void case_free(Case *test) {
    for (int i = 0; i < test->tensor_count; i++)
        guarded_free(&test->tensors[i]);
    expr_free(test->program);
}

static inline void case_run(const Case *test, const Machine *machine, tw_options options) {
    tw_error error;
    tw_status status = cpu_run_on(machine, &test->problem, test->program, &options, &error);
    REQUIRE(status == TW_OK, "%s", error.message);
}

static inline char *element_of(const Case *test, const View *view, int dtype, int64_t entry,
                               int64_t row, int64_t col) {
    int64_t offset = call_batch_offset(&test->problem.call, view, entry);
    return view->data + (offset + row * view->row + col * view->col) * dtype_size(dtype);
}

static inline double *read_factor(const Case *test, const View *view, tw_dtype dtype, int64_t entry,
                                  int64_t rows) {
    int64_t k = test->recipe.k;
    double *values = calloc((size_t)(rows * k) + 1, sizeof *values);
    REQUIRE(values, "out of memory");
    for (int64_t i = 0; i < rows * k; i++)
        values[i] = dtype_load(dtype, element_of(test, view, dtype, entry, i / k, i % k));
    return values;
}

static inline void evaluate_nodes(const Case *test, const double sums[2], int64_t entry,
                                  int64_t row, int64_t col, double values[MOST_NODES]) {
    const Program *program = test->program;
    for (int i = 0; i < program->node_count; i++) {
        const Node *node = &program->nodes[i];
        double args[3] = {0};
        for (int j = 0; j < OPS[node->op].arity; j++)
            args[j] = values[node->args[j]];
        double value = node->value;
        if (node->op == OP_ACC) {
            value = sums[node->index];
        } else if (node->op == OP_INPUT) {
            const View *view = call_input(&test->problem.call, node->index);
            tw_dtype dtype = call_input(&test->problem.call, node->index)->info.dtype;
            value = dtype ? dtype_load(dtype, element_of(test, view, dtype, entry, row, col))
                          : view->value;
        } else if (node->op == OP_CAST) {
            value = dtype_round(node->dtype, args[0]);
        } else if (node->op != OP_CONSTANT) {
            value = OPS[node->op].evaluate(args);
        }
        values[i] = program->arithmetic == TW_F32 ? (float)value : value;
    }
}

static inline void expect_element(const Case *test, const double values[MOST_NODES], int64_t entry,
                                  int64_t row, int64_t col, double *expected[MAX_OUTPUTS]) {
    for (int i = 0; i < test->problem.call.output_count; i++) {
        tw_dtype dtype = call_output(&test->problem.call, i)->info.dtype;
        char *element =
            element_of(test, call_output(&test->problem.call, i), dtype, entry, row, col);
        double *slot = &expected[i][(element - test->outputs[i]->first) / dtype_size(dtype)];
        double value = values[test->program->results[i]];
        Reduction how = test->program->signature.outputs[i].reduction;
        if (how == REDUCE_SUM)
            *slot += value;
        else if (how == REDUCE_NONE || isnan(value) || value > *slot)
            *slot = value;
    }
}

static inline void expect_entry(const Case *test, int64_t entry, double *expected[MAX_OUTPUTS]) {
    const Call *call = &test->problem.call;
    double *a = read_factor(test, call_factor(call, 0),
                            call_factor(&test->problem.call, 0)->info.dtype, entry, call->m);
    double *b = read_factor(test, call_factor(call, 1),
                            call_factor(&test->problem.call, 1)->info.dtype, entry, call->n);
    double *b2 = read_factor(test, call_factor(call, call->b_count),
                             call_factor(&test->problem.call, 1)->info.dtype, entry, call->n);
    double values[MOST_NODES] = {0};
    for (int64_t row = 0; row < call->m; row++) {
        for (int64_t col = 0; col < call->n; col++) {
            double sums[2] = {0, 0};
            for (int64_t k = 0; k < call->k; k++) {
                sums[0] += a[row * call->k + k] * b[col * call->k + k];
                sums[1] += a[row * call->k + k] * b2[col * call->k + k];
            }
            evaluate_nodes(test, sums, entry, row, col, values);
            expect_element(test, values, entry, row, col, expected);
        }
    }
    free(a);
    free(b);
    free(b2);
}

// An output's whole span as it is now, but with a reduction's elements at their starting value.
static inline double *starting_values(const Case *test, int output) {
    const Guarded *guarded = test->outputs[output];
    int size = dtype_size(guarded->tensor.dtype);
    double *values = calloc((size_t)guarded->span + 1, sizeof *values);
    REQUIRE(values, "out of memory");
    for (int64_t i = 0; i < guarded->span; i++)
        values[i] = dtype_load(guarded->tensor.dtype, guarded->first + i * size);
    Reduction how = test->program->signature.outputs[output].reduction;
    int64_t count = how != REDUCE_NONE;
    for (int i = 0; i < guarded->tensor.rank; i++)
        count *= guarded->shape[i];
    for (int64_t element = 0; element < count; element++) {
        int64_t at = ((char *)guarded->tensor.data - guarded->first) / size;
        int64_t rest = element;
        for (int i = 0; i < guarded->tensor.rank; i++) {
            at += rest % guarded->shape[i] * guarded->strides[i];
            rest /= guarded->shape[i];
        }
        values[at] = how == REDUCE_SUM ? 0 : -INFINITY;
    }
    return values;
}

// Runs a case. Every output must be exactly right, and every gap in one unchanged.
static inline void case_check(const Case *test, const Machine *machine, tw_options options) {
    const Call *call = &test->problem.call;
    double *expected[MAX_OUTPUTS] = {0};
    int outputs = call->output_count;
    for (int i = 0; i < outputs; i++)
        expected[i] = starting_values(test, i);
    for (int64_t entry = 0; entry < call_batches(call); entry++)
        expect_entry(test, entry, expected);
    case_run(test, machine, options);
    for (int i = 0; i < outputs; i++) {
        const Guarded *output = test->outputs[i];
        tw_dtype dtype = output->tensor.dtype;
        for (int64_t at = 0; at < output->span; at++) {
            double got = dtype_load(dtype, output->first + at * dtype_size(dtype));
            double wanted = dtype_round(dtype, expected[i][at]);
            REQUIRE(got == wanted || (isnan(got) && isnan(wanted)),
                    "%s, %s %dx%dx%d, '%s': element %d of output %d is %g, not %g",
                    machine->isa->name, DTYPES[test->recipe.dtype].name, (int)call->m, (int)call->n,
                    (int)call->k, test->recipe.epilogue, (int)at, i, got, wanted);
        }
        free(expected[i]);
    }
}

#endif
