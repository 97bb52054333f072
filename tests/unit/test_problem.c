// What problem_bind accepts, what it allocates, and what it says of the rest.
#include "tests/unit/binder.h"

static void test_default_dtypes(void **state) {
    (void)state;
    const char *const plain = "r[m] = sum(acc); p[m,n] = acc; acc";
    const struct {
        const char *epilogue;
        tw_dtype a, b, out_dtype;
        const char *allocated;
    } cases[] = {
        {plain, TW_F64, TW_F64, 0, "_result f64 (2, 4)\nr f64 (2,)\np f64 (2, 4)\n"},
        {plain, TW_F16, TW_F16, 0, "_result f16 (2, 4)\nr f32 (2,)\np f16 (2, 4)\n"},
        {plain, TW_E4M3, TW_E5M2, 0, "_result bf16 (2, 4)\nr f32 (2,)\np bf16 (2, 4)\n"},
        {plain, TW_S8, TW_S8, 0, "_result s32 (2, 4)\nr f32 (2,)\np s32 (2, 4)\n"},
        {plain, TW_F16, TW_F16, TW_S8, "_result s8 (2, 4)\nr f32 (2,)\np s8 (2, 4)\n"},
        {"p[m,n] = acc; e4m3(p)", TW_F16, TW_F16, 0, "_result e4m3 (2, 4)\np e4m3 (2, 4)\n"},
        {"p[m,n] = f32(acc); -p", TW_F16, TW_F16, 0, "_result f16 (2, 4)\np f32 (2, 4)\n"},
        {"r[] = f16(max(acc)); acc", TW_F32, TW_F32, 0, "_result f32 (2, 4)\nr f16 ()\n"},
        {"r[n] = sum(f16(acc)); acc", TW_F32, TW_F32, 0, "_result f32 (2, 4)\nr f32 (4,)\n"},
        {"bf16(acc)", TW_F16, TW_F16, TW_F32, "_result f32 (2, 4)\n"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        begin(cases[i].epilogue);
        binder.call.a = TENSOR(cases[i].a, 2, 3);
        binder.call.b = TENSOR(cases[i].b, 3, 4);
        binder.call.out_dtype = cases[i].out_dtype;
        ASSERT_ALLOCATES(cases[i].allocated);
    }
}

static void test_supplied_buffers_and_scalars(void **state) {
    (void)state;
    begin_small("p[m,n] = acc * s * t; q[m,n] = s8(p); f16(p)");
    binder.call.out = TENSOR(TW_BF16, 2, 4);
    give("q", TENSOR(TW_F64, 2, 4));
    give("t", STRIDED(TENSOR(TW_S32, 1, 1, 1), 7, 7, 7));
    give("s", NULL);
    ASSERT_ALLOCATES("p bf16 (2, 4)\n");
    const TensorInfo listed[] = {{TENSOR_FACTOR, TW_F32, 32, DIM_M, DIM_K, 0, 0, 0},
                                 {TENSOR_FACTOR, TW_F32, 32, DIM_N, DIM_K, 0, 0, 0},
                                 {TENSOR_OUTPUT, TW_BF16, 16, DIM_M, DIM_N, 0, 0, 0},
                                 {TENSOR_OUTPUT, TW_BF16, 16, DIM_M, DIM_N, 0, 0, 0},
                                 {TENSOR_OUTPUT, TW_F64, 64, DIM_M, DIM_N, 0, 0, 0},
                                 {TENSOR_INPUT, 0, 0, DIM_NONE, DIM_NONE, 0, 0, 0},
                                 {TENSOR_INPUT, TW_S32, 32, DIM_NONE, DIM_NONE, 0, 0, 0}};
    const Call *call = &binder.problem.call;
    assert_int_equal(call->tensor_count, COUNT(listed));
    for (int i = 0; i < COUNT(listed); i++)
        assert_memory_equal(&call->tensors[i].info, &listed[i],
                            offsetof(TensorInfo, col_shift) + 1);
    const View *inputs = call_input(call, 0);
    assert_true(!inputs[0].data && inputs[0].value == 2.5);
    assert_true(inputs[1].data && inputs[1].row == 0 && inputs[1].col == 0);
}

static void test_vectors_drop_their_index_from_every_shape(void **state) {
    (void)state;
    const char *epilogue = "r[m] = sum(acc); s[n] = sum(acc); acc + c[m,n]";
    begin(epilogue);
    binder.call.a = F32(3);
    binder.call.b = F32(5, 3, 4);
    give("c", F32(5, 4));
    ASSERT_ALLOCATES("_result f32 (5, 4)\nr f32 (5,)\ns f32 (5, 4)\n");
    const Call *call = &binder.problem.call;
    assert_true(call->m == 1 && call_factor(call, 0)->row == 0 &&
                call_input(call, 0)->batch[0] == 4);

    begin(epilogue);
    binder.call.a = F32(2, 3);
    binder.call.b = STRIDED(F32(3), -2);
    give("c", F32(2));
    ASSERT_ALLOCATES("_result f32 (2,)\nr f32 (2,)\ns f32 ()\n");
    assert_true(call->n == 1 && call_factor(call, 1)->col == -2 && call_input(call, 0)->row == 1);
    binder.call.a = F32(3);
    binder.args[0].tensor = F32(1);
    ASSERT_ALLOCATES("_result f32 ()\nr f32 ()\ns f32 ()\n");
}

static void test_empty_tensors_need_no_data_and_never_look_broadcast(void **state) {
    (void)state;
    begin("kept[] = sum(acc); total[] = sum(acc); acc");
    tw_tensor *empty[] = {F32(0, 2, 3), F32(0, 2, 4), F32(0)};
    for (int i = 0; i < 3; i++)
        STRIDED(empty[i], 0, 0, 0)->data = NULL;
    binder.call.a = empty[0];
    binder.call.b = F32(3, 4);
    binder.call.out = empty[1];
    give("kept", empty[2]);
    give("total", F32(1));
    Call *call = accepted();
    problem_fold_batch(&binder.problem);
    assert_int_equal(call_batches(call), 0);
    assert_true(call_output(call, 1)->batch[0] != 0 && call_output(call, 2)->batch[0] == 0);
}

static void test_describing_needs_no_memory(void **state) {
    (void)state;
    begin("acc");
    tw_tensor *square = F32(8, 8);
    square->data = NULL;
    binder.call = (tw_call){.a = square, .b = square};
    assert_int_equal(try_binding(BIND_TO_DESCRIBE), TW_OK);
    assert_int_equal(call_output(&binder.problem.call, 0)->row, 8);
    ASSERT_REFUSED(TW_ERROR_VALUE, "'a' is not empty, but its data is NULL");
}

static void test_names_must_match(void **state) {
    (void)state;
    begin_small("p[m,n] = acc + bias[n]; p");
    ASSERT_REFUSED(TW_ERROR_TYPE, "missing operand 'bias'");
    give("bais", F32(4));
    ASSERT_REFUSED(TW_ERROR_TYPE, "'bais' is given, but unused");
    give("bias", NULL);
    ASSERT_REFUSED(TW_ERROR_TYPE, "unused operand 'bais'");
    binder.args[0].name = TW_RESULT;
    ASSERT_REFUSED(TW_ERROR_TYPE, "unused operand '_result'");
    binder.args[0].name = "bias";
    ASSERT_REFUSED(TW_ERROR_TYPE, "'bias' is given twice");
    binder.args[0].name = NULL;
    ASSERT_REFUSED(TW_ERROR_VALUE, "'args[0]' has no name");
    binder.args[0] = (tw_arg){.name = "p"};
    ASSERT_REFUSED(TW_ERROR_TYPE, "bias[n] needs a tensor");
    binder.args[1].tensor = F32(4);
    ASSERT_REFUSED(TW_ERROR_TYPE, "'p' is a number");
    binder.call.args = NULL;
    ASSERT_REFUSED(TW_ERROR_VALUE, "'args' is NULL");
}

static void test_factors_must_match(void **state) {
    (void)state;
    begin_small("acc");
    binder.call.b2 = binder.call.b;
    ASSERT_REFUSED(TW_ERROR_TYPE, "unused operand 'b2'");
    begin_small("acc * acc2");
    ASSERT_REFUSED(TW_ERROR_TYPE, "missing operand 'b2'");
    binder.call.b2 = F32(1, 3, 4);
    ASSERT_REFUSED(TW_ERROR_VALUE, "'b2' has shape (1, 3, 4)");
    binder.call.b2 = TENSOR(TW_F16, 3, 4);
    ASSERT_REFUSED(TW_ERROR_TYPE, "'b2' is f16");

    begin_small("acc");
    binder.call.b = NULL;
    ASSERT_REFUSED(TW_ERROR_TYPE, "missing operand 'b'");
    binder.call.b = make_tensor(TW_F32, 0, NULL);
    ASSERT_REFUSED(TW_ERROR_VALUE, "'b' has no dimensions");
    binder.call.b = F32(4, 3);
    ASSERT_REFUSED(TW_ERROR_VALUE, "inner sizes, 3 and 4");
    binder.call.a = F32(2, 4, 4);
    binder.call.b = F32(3, 4, 4);
    ASSERT_REFUSED(TW_ERROR_VALUE, "do not broadcast");
    binder.call.b = TENSOR(TW_S32, 4, 4);
    ASSERT_REFUSED(TW_ERROR_TYPE, "'a' is f32, but 'b' is s32");
    binder.call.a = binder.call.b;
    ASSERT_REFUSED(TW_ERROR_TYPE, "'a' and 'b' are s32");
}

static void refuse_shape(const char *epilogue, int rank, const int64_t *shape, const char *part) {
    begin_small(epilogue);
    give("x", make_tensor(TW_F32, rank, shape));
    ASSERT_REFUSED(TW_ERROR_VALUE, part);
    ASSERT_CONTAINS(binder.error.message, "'x' has shape");
}

static void test_shapes_must_match(void **state) {
    (void)state;
    refuse_shape("acc + x[n]", 1, SIZES(2), "as x[n] it must broadcast to (4,)");
    refuse_shape("acc + x[m]", 2, SIZES(2, 1), "as x[m] it must broadcast to (2,)");
    refuse_shape("acc + x[m,n]", 3, SIZES(5, 2, 4), "must broadcast to (2, 4)");
    refuse_shape("acc + x", 1, SIZES(4), "uses it as a scalar");
    refuse_shape("acc + x", 1, SIZES(0), "uses it as a scalar");
    refuse_shape("x[m,n] = acc; x", 2, SIZES(1, 4), "must have shape (2, 4)");
    refuse_shape("x[m,n] = acc; x", 3, SIZES(1, 2, 4), "must have shape (2, 4)");
    refuse_shape("x[m] = sum(acc); acc", 1, SIZES(1), "must have shape (2,)");
    refuse_shape("x[n] = sum(acc); acc", 0, NULL, "must have shape (4,)");
}

static void test_malformed_tensors(void **state) {
    (void)state;
    begin_small("acc");
    tw_tensor good = *F32(2, 4);
    void *data = good.data;
    const int64_t *shape = good.shape;
    const struct {
        tw_tensor tensor;
        const char *part;
    } cases[] = {
        {{data, TW_F32, 65, shape, NULL, TW_CPU}, "'out' has rank 65"},
        {{data, TW_F32, -1, shape, NULL, TW_CPU}, "'out' has rank -1"},
        {{data, TW_F32, 2, NULL, NULL, TW_CPU}, "its shape is NULL"},
        {{data, TW_F32, 2, SIZES(2, -4), NULL, TW_CPU}, "'out' has a negative size"},
        {{data, TW_F32, 2, SIZES(1LL << 32, 1LL << 32), NULL, TW_CPU}, "'out' is too large"},
        {{data, TW_F32, 2, shape, SIZES(INT64_MIN, 1), TW_CPU}, "'out' spans too much"},
        {{data, TW_F32, 2, shape, SIZES(4, INT64_MAX), TW_CPU}, "'out' spans too much"},
        {{data, TW_F32, 2, shape, SIZES(-(1LL << 57), 1), TW_CPU}, "outside the address space"},
        {{(char *)data + 2, TW_F32, 2, shape, NULL, TW_CPU}, "aligned to 4 bytes"},
        {{data, TW_F32, 2, shape, NULL, TW_CUDA(1)}, "'out' is on cuda:1, but 'a' is on cpu"},
        {{data, TW_F32, 2, shape, NULL, -1}, "'out' has no valid device"},
        {{data, TW_F32, 2, shape, SIZES(0, 1), TW_CPU}, "'out' overlaps itself"},
        {{data, TW_F32, 2, shape, SIZES(3, 1), TW_CPU}, "'out' overlaps itself"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        binder.call.out = &cases[i].tensor;
        ASSERT_REFUSED(TW_ERROR_VALUE, cases[i].part);
    }
    binder.call.out = &good;
    binder.call.out_dtype = TW_F16;
    ASSERT_REFUSED(TW_ERROR_TYPE, "'out' is f32, but 'out_dtype' is f16");
    binder.call.out_dtype = 1LL << 32;
    ASSERT_REFUSED(TW_ERROR_TYPE, "'out_dtype' is no valid dtype");
    binder.call.out_dtype = 0;
    good.dtype = TW_DTYPE_DEFAULT;
    ASSERT_REFUSED(TW_ERROR_TYPE, "'out' has no valid dtype");
}

static void *allocate_nothing(void *context, const char *name, const tw_tensor *wanted) {
    (void)context;
    (void)name;
    (void)wanted;
    return NULL;
}

static void test_outputs_that_cannot_be_allocated(void **state) {
    (void)state;
    begin_small("acc");
    binder.call.allocator = NULL;
    ASSERT_REFUSED(TW_ERROR_TYPE, "missing output 'out'");
    binder.call.allocator = allocate_nothing;
    ASSERT_REFUSED(TW_ERROR_MEMORY, "cannot allocate 'out'");
    binder.call.a = F32(0, 3);
    accepted();
    binder.call.a = F32(1LL << 40, 0);
    binder.call.b = F32(0, 1LL << 40);
    ASSERT_REFUSED(TW_ERROR_VALUE, "'out' is too large");
}

static void test_only_an_exact_operand_may_be_overwritten(void **state) {
    (void)state;
    begin_small("p[m,n] = acc + c[m,n]; p");
    tw_tensor *c = STRIDED(F32(2, 4), 8, 1);
    tw_tensor out = *c;
    give("c", c);
    binder.call.out = &out;
    accepted();
    give("p", c);
    ASSERT_REFUSED(TW_ERROR_VALUE, "'p' overlaps 'out'");
    out.data = (float *)c->data + 4; // the other half of each row
    accepted();
    binder.call.arg_count = 1;
    out.data = (float *)c->data + 3;
    ASSERT_REFUSED(TW_ERROR_VALUE, "'out' overlaps 'c'");
    out.data = c->data;
    out.dtype = TW_F16;
    ASSERT_REFUSED(TW_ERROR_VALUE, "'out' overlaps 'c'");
    out = *c;
    STRIDED(c, 0, 1);
    out.strides = NULL;
    ASSERT_REFUSED(TW_ERROR_VALUE, "'out' overlaps 'c'");

    begin("acc + c[m,n]");
    binder.call.a = binder.call.b = binder.call.out = F32(4, 4);
    give("c", binder.call.a);
    ASSERT_REFUSED(TW_ERROR_VALUE, "'out' overlaps 'a'");
}

static void test_the_workspace_overlaps_nothing(void **state) {
    (void)state;
    begin_small("acc");
    binder.call.workspace = (char *)binder.call.b->data - 16;
    binder.call.workspace_size = 16;
    accepted();
    binder.call.workspace_size = 17;
    ASSERT_REFUSED(TW_ERROR_VALUE, "'b' overlaps 'workspace'");
    binder.call.workspace_size = SIZE_MAX;
    ASSERT_REFUSED(TW_ERROR_VALUE, "'workspace_size' is too large");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_default_dtypes),
        cmocka_unit_test(test_supplied_buffers_and_scalars),
        cmocka_unit_test(test_vectors_drop_their_index_from_every_shape),
        cmocka_unit_test(test_empty_tensors_need_no_data_and_never_look_broadcast),
        cmocka_unit_test(test_describing_needs_no_memory),
        cmocka_unit_test(test_names_must_match),
        cmocka_unit_test(test_factors_must_match),
        cmocka_unit_test(test_shapes_must_match),
        cmocka_unit_test(test_malformed_tensors),
        cmocka_unit_test(test_outputs_that_cannot_be_allocated),
        cmocka_unit_test(test_only_an_exact_operand_may_be_overwritten),
        cmocka_unit_test(test_the_workspace_overlaps_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
