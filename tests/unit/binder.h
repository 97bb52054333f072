// A call under construction, for the tests of problem_bind. Tensors' data is never read.
#ifndef TW_TESTS_BINDER_H
#define TW_TESTS_BINDER_H

#include "expr/expr.h"
#include "problem/tensor.h"
#include "tests/unit/basics.h"

enum { TENSOR_ROOM = 1 << 16, MOST_TENSORS = 16 };

typedef struct {
    tw_tensor tensor;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK];
} Held;

typedef struct {
    tw_call call;
    tw_arg args[MOST_TENSORS];
    Held held[MOST_TENSORS];
    int held_count;
    Text allocated; // a line for each call of the allocator
    Program *program;
    Problem problem;
    tw_error error;
} Binder;

static Binder binder;

// A dense tensor with memory of its own.
static inline tw_tensor *make_tensor(tw_dtype dtype, int rank, const int64_t *shape) {
    static _Alignas(8) char memory[MOST_TENSORS][TENSOR_ROOM];
    REQUIRE(binder.held_count < MOST_TENSORS, "too many tensors");
    Held *held = &binder.held[binder.held_count];
    for (int i = 0; i < rank; i++)
        held->shape[i] = shape[i];
    char *data = &memory[binder.held_count++][TENSOR_ROOM / 2];
    held->tensor = (tw_tensor){data, dtype, rank, held->shape, NULL, TW_CPU};
    return &held->tensor;
}

static inline tw_tensor *set_strides(tw_tensor *tensor, const int64_t *strides) {
    Held *held = (Held *)tensor;
    memcpy(held->strides, strides, (size_t)tensor->rank * sizeof *strides);
    tensor->strides = held->strides;
    return tensor;
}

#define SIZES(...) ((const int64_t[]){__VA_ARGS__})
#define TENSOR(dtype, ...) make_tensor(dtype, COUNT(SIZES(__VA_ARGS__)), SIZES(__VA_ARGS__))
#define F32(...) TENSOR(TW_F32, __VA_ARGS__)
#define STRIDED(tensor, ...) set_strides(tensor, SIZES(__VA_ARGS__))

static inline void *allocate(void *context, const char *name, const tw_tensor *wanted) {
    assert_ptr_equal(context, &binder);
    assert_null(wanted->strides);
    text_printf(&binder.allocated, "%s %s %s\n", name, DTYPES[wanted->dtype].name,
                phrase_shape(wanted->shape, wanted->rank).text);
    return make_tensor(wanted->dtype, wanted->rank, wanted->shape)->data;
}

// Forgets the last call. Tensors for the next must be made after this.
static inline void begin(const char *epilogue) {
    expr_free(binder.program);
    binder.held_count = 0;
    binder.call = (tw_call){.args = binder.args, .allocator = allocate};
    binder.call.allocator_context = &binder;
    tw_status status = expr_compile(epilogue, TW_F32, &binder.program, &binder.error);
    REQUIRE(status == TW_OK, "%s", binder.error.message);
}

// Begins an f32 product of (2, 3) and (3, 4).
static inline void begin_small(const char *epilogue) {
    begin(epilogue);
    binder.call.a = F32(2, 3);
    binder.call.b = F32(3, 4);
}

static inline void give(const char *name, const tw_tensor *tensor) {
    binder.args[binder.call.arg_count++] = (tw_arg){name, tensor, 2.5};
}

static inline tw_status try_binding(BindMode mode) {
    // What binding leaves unset must not matter.
    memset(&binder.problem, 0x55, sizeof binder.problem);
    binder.allocated.size = 0;
    text_add(&binder.allocated, "");
    return problem_bind(&binder.call, &binder.program->signature, mode, &binder.problem,
                        &binder.error);
}

static inline Call *accepted(void) {
    REQUIRE(try_binding(BIND_TO_RUN) == TW_OK, "%s", binder.error.message);
    return &binder.problem.call;
}

#define ASSERT_ALLOCATES(lines) (accepted(), assert_string_equal(binder.allocated.data, lines))

#define ASSERT_REFUSED(status, part)                        \
    do {                                                    \
        assert_int_equal(try_binding(BIND_TO_RUN), status); \
        ASSERT_CONTAINS(binder.error.message, part);        \
        assert_int_equal(binder.allocated.size, 0);         \
    } while (0)

#endif
