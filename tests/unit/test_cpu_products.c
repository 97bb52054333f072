// The CPU back end against a plain evaluation, on each instruction set that the machine has.
#include "tests/unit/cpu_case.h"

// All of these are exact on small integers.
static const char *const EPILOGUES[] = {
    "relu(acc + bias[n]) - shift[m] * 2",
    "alpha * acc + scale_or_zero(beta, c[m,n])",
    "scale_or_zero(alpha, acc) + inout[m,n]",
    "before[m,n] = inout[m,n]; total[] = sum(inout[m,n]); acc - before",
    "pre[m,n] = acc + bias[n]; where(pre > c[m,n], -pre, abs(pre))",
    "minimum(acc, u[m]) * acc2 + maximum(acc2, v[n])",
    "acc2",
    "(acc < 1) + (acc <= u[m]) * 2 + (acc >= v[n]) * 4 + (acc == 0) * 8 + (acc != s) * 16",
    "e4m3(acc * 9) + s8(acc / 2) + bf16(acc * 65) + e5m2(u[m] * 7) + clamp(acc, -s, 2)",
    "y = acc + c[m,n]; ss[m] = sum(y * y); y",
    "db[n] = sum(acc); top[m] = max(acc); all[] = sum(acc); acc",
    "top[n] = max(acc / u[m]); amax[] = max(abs(acc) / v[n]); rows[m] = max(acc / s); acc",
    "r[m] = sum(v[n]); c[n] = sum(u[m]); t[] = sum(s); wide[m,n] = u[m] + 1; v[n]",
    "3",
};

static int64_t random_size(void) {
    int kind = random_int(0, 39);
    return kind == 0 ? 0 : kind < 4 ? 1 : random_int(2, kind < 20 ? 20 : kind < 32 ? 70 : 150);
}

static Recipe random_recipe(const char *epilogue) {
    Recipe recipe = {.epilogue = epilogue};
    recipe.dtype = random_dtype(TW_F64, one_in(2) ? TW_F32 : TW_S8);
    recipe.m = random_size();
    recipe.n = random_size();
    recipe.k = random_size();
    for (int i = 0; i < 2; i++)
        recipe.batch[i] = one_in(60) ? 0 : one_in(4) ? random_int(2, 3) : 1;
    return recipe;
}

static void check_on_every_isa(Recipe recipe) {
    const Isa *isas = NULL;
    int count = machine_isas(&isas);
    Case test;
    case_make(&test, recipe);
    for (int i = 0; i < count; i++) {
        Machine machine =
            one_in(2) ? tiny_machine(&isas[i]) : (Machine){&isas[i], 32 << 10, 1 << 20};
        tw_options options = {.threads = random_int(1, 3), .batch_invariant = one_in(4)};
        for (int j = 0; j < test.problem.call.output_count; j++)
            guarded_fill(test.outputs[j], 1);
        case_check(&test, &machine, options);
    }
    case_free(&test);
}

static void test_plain_products(void **state) {
    (void)state;
    for (int i = 0; i < 1200; i++)
        check_on_every_isa(random_recipe("acc"));
}

static void test_epilogues(void **state) {
    (void)state;
    for (int i = 0; i < 50 * COUNT(EPILOGUES); i++)
        check_on_every_isa(random_recipe(EPILOGUES[i % COUNT(EPILOGUES)]));
}

static void test_several_blocks(void **state) {
    (void)state;
    const int64_t sizes[][3] = {{2100, 19, 5}, {3, 4200, 40}, {400, 270, 3}, {5, 3, 9000}};
    const char *const epilogues[] = {"acc", "acc - acc2 + inout[m,n]",
                                     "r[m] = sum(acc); c[n] = max(acc); t[] = sum(acc); acc"};
    for (int i = 0; i < COUNT(sizes) * COUNT(epilogues); i++) {
        Recipe recipe = random_recipe(epilogues[i % COUNT(epilogues)]);
        const int64_t *size = sizes[i / COUNT(epilogues)];
        check_on_every_isa(
            (Recipe){recipe.epilogue, recipe.dtype, size[0], size[1], size[2], {1, 2}, 0});
    }
}

static void test_narrow_rows_and_short_columns(void **state) {
    (void)state;
    for (int i = 0; i < 400; i++) {
        Recipe recipe = random_recipe(one_in(3) ? "acc - acc2" : "acc");
        recipe.m = i % 2 ? 1 : random_int(30, 300);
        recipe.n = i % 2 ? random_int(1, 33) : 1;
        recipe.k = i % 2 ? random_int(30, 1500) : random_int(1, 8);
        recipe.dtype = one_in(5) ? TW_S8 : random_dtype(TW_F64, TW_F32);
        check_on_every_isa(recipe);
    }
}

// Large enough for the kernels on words, and with every kind of edge. A depth of whole cache lines
// lets them read A where it lies.
static void test_bf16_and_s8(void **state) {
    (void)state;
    for (int i = 0; i < 150; i++) {
        Recipe recipe = random_recipe(i % 3 ? "acc" : EPILOGUES[i / 3 % COUNT(EPILOGUES)]);
        recipe.m = random_int(1, one_in(3) ? 17 : 100);
        recipe.n = random_int(1, one_in(3) ? 17 : 100);
        recipe.k = one_in(2) ? INT64_C(64) * random_int(1, 4) : random_int(30, 300);
        recipe.dtype = one_in(2) ? TW_S8 : TW_BF16;
        recipe.batch[0] = 1;
        check_on_every_isa(recipe);
    }
}

static void test_parts_of_a_deep_k(void **state) {
    (void)state;
    const char *const epilogues[] = {"acc", "acc - acc2 + bias[n]", "r[m] = max(acc); acc"};
    for (int i = 0; i < 21; i++) {
        const tw_dtype dtype = (tw_dtype)(TW_F64 + i / 3);
        check_on_every_isa((Recipe){epilogues[i % 3],
                                    dtype,
                                    random_int(1, 12),
                                    random_int(1, 12),
                                    random_int(30000, 40000),
                                    {1, 1},
                                    0});
    }
}

static void test_long_reductions_are_summed_in_place_unless_narrow(void **state) {
    (void)state;
    for (tw_dtype out = TW_F32; out <= TW_F16; out++)
        check_on_every_isa((Recipe){"r[m] = sum(acc); acc", TW_F32, 66000, 2, 1, {1, 2}, out});
}

static void test_reductions_over_nothing(void **state) {
    (void)state;
    const char *epilogue = "r[m] = sum(acc + 1); c[n] = max(acc); t[] = max(acc + 1); acc + 1";
    for (int i = 0; i < 64; i++)
        check_on_every_isa((Recipe){epilogue, TW_F32, i & 1, i & 2, i & 4, {i & 8, 2}, 0});
}

static void test_integer_sums_are_exact_past_f32(void **state) {
    (void)state;
    enum { DEPTH = 5001 };
    const Isa *isas = NULL;
    int count = machine_isas(&isas);
    for (int i = 0; i < 12 * count; i++) {
        Case test;
        tw_dtype out = one_in(2) ? TW_S32 : TW_F64;
        case_make(&test, (Recipe){"acc", TW_S8, random_int(1, 30), 18, DEPTH, {1, 1}, out});
        memset(test.tensors[0].first, INT8_MAX, guarded_bytes(&test.tensors[0]));
        memset(test.tensors[1].first, INT8_MAX, guarded_bytes(&test.tensors[1]));
        case_run(&test, &(Machine){&isas[i % count], 64 << 10, 2 << 20}, (tw_options){0});
        ASSERT_SAME(dtype_load(out, test.outputs[0]->tensor.data), 127.0 * 127 * DEPTH);
        case_free(&test);
    }
}

static void test_gated_inputs_are_not_read(void **state) {
    (void)state;
    const Isa *isas = NULL;
    machine_isas(&isas);
    Machine machine = tiny_machine(isas);
    Case test;
    const char *epilogue = "scale_or_zero(s - s, c[m,n] + u[m] * v[n]) + 5";
    case_make(&test, (Recipe){epilogue, TW_F32, 20, 30, 4, {1, 2}, TW_F32});
    for (const Guarded *input = test.outputs[0] + 1; input < test.tensors + test.tensor_count;
         input++) {
        if (input->tensor.rank > 0)
            assert_int_equal(mprotect(input->mapping, input->mapped, PROT_NONE), 0);
    }
    case_run(&test, &machine, (tw_options){0});
    ASSERT_SAME(dtype_load(TW_F32, test.outputs[0]->tensor.data), 5);
    case_free(&test);
}

static void test_scratch_does_not_grow_with_the_operands(void **state) {
    (void)state;
    const int64_t sizes[] = {1, 20, 3000, 1 << 20};
    for (int i = 0; i < 4 * 64; i++) {
        Case test;
        case_make(&test, (Recipe){"acc * acc2", i % 2 ? TW_F64 : TW_S8, 2, 2, 2, {1, 1}, 0});
        test.problem.call.m = sizes[i / 4 % 4];
        test.problem.call.n = sizes[i / 16 % 4];
        test.problem.call.k = sizes[i / 64];
        Text text = {0};
        cpu_explain(&test.problem, test.program, &(tw_options){0}, true, &text);
        const char *field = strstr(text.data, "\"scratch_bytes\":");
        REQUIRE(field, "no scratch in %s", text.data);
        assert_in_range(strtoll(strchr(field, ':') + 1, NULL, 10), 1, 16 << 20);
        text_free(&text);
        case_free(&test);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_plain_products),
        cmocka_unit_test(test_epilogues),
        cmocka_unit_test(test_several_blocks),
        cmocka_unit_test(test_narrow_rows_and_short_columns),
        cmocka_unit_test(test_bf16_and_s8),
        cmocka_unit_test(test_parts_of_a_deep_k),
        cmocka_unit_test(test_long_reductions_are_summed_in_place_unless_narrow),
        cmocka_unit_test(test_reductions_over_nothing),
        cmocka_unit_test(test_integer_sums_are_exact_past_f32),
        cmocka_unit_test(test_gated_inputs_are_not_read),
        cmocka_unit_test(test_scratch_does_not_grow_with_the_operands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
