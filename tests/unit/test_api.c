// The public header as a C caller sees it, on the CPU: struct sizes, NULLs, and sets of kernels.
#include "tests/unit/basics.h"
#include "tilewright.h"

enum { MOST_ROWS = 8, N = 3, K = 2, UNTOUCHED = -77 };

// Element (i, j) of a @ b is 10 i + j.
static struct {
    float a[MOST_ROWS][K];
    float b[K][N];
    float out[MOST_ROWS][N];
    int64_t shapes[3][2];
    tw_tensor tensors[3];
    tw_call call;
} product;

static tw_error error;

#define ASSERT_OK(call) REQUIRE((call) == TW_OK, "%s", error.message)
#define ASSERT_REFUSED(call, status, part)    \
    do {                                      \
        error.message[0] = '\0';              \
        assert_int_equal(call, status);       \
        ASSERT_CONTAINS(error.message, part); \
        assert_result(0, 0);                  \
    } while (0)

static tw_call *fresh_call(int64_t rows, const char *epilogue) {
    for (int i = 0; i < MOST_ROWS; i++) {
        product.a[i][0] = (float)i;
        product.a[i][1] = 1;
        for (int j = 0; j < N; j++) {
            product.b[0][j] = 10;
            product.b[1][j] = (float)j;
            product.out[i][j] = UNTOUCHED;
        }
    }
    const int64_t shapes[3][2] = {{rows, K}, {K, N}, {rows, N}};
    void *const data[] = {product.a, product.b, product.out};
    memcpy(product.shapes, shapes, sizeof shapes);
    tw_tensor *t = product.tensors;
    for (int i = 0; i < 3; i++)
        t[i] = (tw_tensor){data[i], TW_F32, 2, product.shapes[i], NULL, TW_CPU};
    product.call =
        (tw_call){.size = sizeof(tw_call), .a = t, .b = t + 1, .out = t + 2, .epilogue = epilogue};
    return &product.call;
}

static void assert_result(int rows, int factor) {
    for (int i = 0; i < MOST_ROWS; i++)
        for (int j = 0; j < N; j++)
            ASSERT_SAME(product.out[i][j], i < rows ? factor * (10 * i + j) : UNTOUCHED);
}

// An older program's struct ends early, so a sanitizer sees any access past its end.
static void *shortened(const void *whole, size_t size) {
    void *copy = malloc(size);
    REQUIRE(copy, "out of memory");
    memcpy(copy, whole, size);
    memcpy(copy, &size, sizeof size);
    return copy;
}

static void test_what_an_older_struct_lacks_is_zero(void **state) {
    (void)state;
    tw_call *call = fresh_call(2, "not an epilogue");
    const tw_options options = {.size = offsetof(tw_options, precision), .precision = 99};
    call->size = offsetof(tw_call, epilogue);
    ASSERT_OK(tw_matmul(call, &options, &error));
    assert_result(2, 1);

    tw_call *old_call = shortened(fresh_call(3, NULL), offsetof(tw_call, epilogue));
    tw_options *old_options = shortened(&options, options.size);
    const tw_status status = tw_matmul(old_call, old_options, &error);
    free(old_call);
    free(old_options);
    ASSERT_OK(status);
    assert_result(3, 1);

    tw_tuning tuning = {.size = offsetof(tw_tuning, raced), .raced = UNTOUCHED};
    ASSERT_OK(tw_tune(fresh_call(2, NULL), NULL, &tuning, &error));
    assert_true(tuning.size == offsetof(tw_tuning, raced) && tuning.raced == UNTOUCHED);
}

static void test_what_a_newer_struct_adds_must_be_zero(void **state) {
    (void)state;
    struct {
        tw_call known;
        int64_t added;
    } call = {*fresh_call(2, NULL), 1};
    struct {
        tw_options known;
        int64_t added;
    } options = {{.size = sizeof options}, 1};
    call.known.size = sizeof call;
    ASSERT_REFUSED(tw_matmul(&call.known, NULL, &error), TW_ERROR_UNSUPPORTED, "call sets a field");
    call.added = 0;
    ASSERT_REFUSED(tw_matmul(&call.known, &options.known, &error), TW_ERROR_UNSUPPORTED,
                   "options sets a field");
    options.added = 0;
    ASSERT_OK(tw_matmul(&call.known, &options.known, &error));
    assert_result(2, 1);
}

static void test_a_forgotten_size_is_named(void **state) {
    (void)state;
    tw_call *call = fresh_call(2, NULL);
    const tw_options options = {0};
    const tw_micro_spec spec = {0};
    tw_tuning tuning = {0};
    char *text = NULL;
    ASSERT_REFUSED(tw_matmul(call, &options, &error), TW_ERROR_VALUE, "sizeof(tw_options)");
    ASSERT_REFUSED(tw_tune(call, NULL, &tuning, &error), TW_ERROR_VALUE, "sizeof(tw_tuning)");
    ASSERT_REFUSED(tw_micro(&spec, TW_FORMAT_CUDA, &text, NULL, &error), TW_ERROR_VALUE,
                   "sizeof(tw_micro_spec)");
    const size_t sizes[] = {0, 1, sizeof *call - 1, sizeof *call - 4, SIZE_MAX};
    for (int i = 0; i < COUNT(sizes); i++) {
        call->size = sizes[i];
        ASSERT_REFUSED(tw_matmul(call, NULL, &error), TW_ERROR_VALUE, "sizeof(tw_call)");
    }
}

#define ASSERT_NEEDS(call, name) ASSERT_REFUSED(call, TW_ERROR_VALUE, "'" name "'")

static void test_a_null_is_named(void **state) {
    (void)state;
    tw_call *call = fresh_call(2, NULL);
    tw_kernels *kernels = NULL;
    size_t bytes = 0;
    char *text = NULL;
    ASSERT_NEEDS(tw_matmul(NULL, NULL, &error), "call");
    ASSERT_NEEDS(tw_compile(NULL, NULL, &kernels, &error), "call");
    ASSERT_NEEDS(tw_compile(call, NULL, NULL, &error), "kernels");
    ASSERT_NEEDS(tw_launch(NULL, call, &error), "kernels");
    ASSERT_NEEDS(tw_workspace_size(NULL, call, &bytes, &error), "kernels");
    ASSERT_NEEDS(tw_tune(NULL, NULL, NULL, &error), "call");
    ASSERT_NEEDS(tw_export(call, NULL, NULL, &text, &text, &error), "name");
    ASSERT_NEEDS(tw_export(call, NULL, "linear", NULL, &text, &error), "header");
    ASSERT_NEEDS(tw_explain(call, NULL, TW_FORMAT_TEXT, NULL, NULL, &error), "text");
    ASSERT_NEEDS(tw_micro(NULL, TW_FORMAT_CUDA, &text, NULL, &error), "spec");
    ASSERT_NEEDS(tw_epilogue_names("acc", NULL, NULL, &error), "visit");
    ASSERT_NEEDS(tw_cache(TW_CACHE_LIST, NULL, &error), "report");

    ASSERT_OK(tw_compile(call, NULL, &kernels, &error));
    ASSERT_NEEDS(tw_launch(kernels, NULL, &error), "call");
    ASSERT_NEEDS(tw_workspace_size(kernels, call, NULL, &error), "bytes");
    tw_release(kernels);
    tw_release(NULL);
    tw_free(NULL);
    assert_int_equal(tw_stat(NULL), -1);
    assert_int_equal(tw_matmul(NULL, NULL, NULL), TW_ERROR_VALUE);
}

static void assert_names(const tw_call *call, const char *name) {
    assert_int_not_equal(tw_matmul(call, NULL, &error), TW_OK);
    ASSERT_CONTAINS(error.message, name);
    assert_result(0, 0);
}

static void test_a_null_inside_a_call_is_named(void **state) {
    (void)state;
    const tw_call *call = &product.call;
    fresh_call(2, NULL)->a = NULL;
    assert_names(call, "'a'");
    fresh_call(2, NULL)->out = NULL;
    assert_names(call, "'out'");
    fresh_call(2, "acc + x")->arg_count = 1;
    assert_names(call, "args");
    fresh_call(2, NULL);
    product.tensors[1].data = NULL;
    assert_names(call, "'b'");
    fresh_call(2, NULL);
    product.tensors[1].shape = NULL;
    assert_names(call, "'b'");
}

// For 2 to 6 rows, from an example that has no memory.
static tw_kernels *compile_scaled(void) {
    static const tw_arg ALPHA = {"alpha", NULL, 0};
    char epilogue[] = "alpha * acc";
    tw_call *example = fresh_call(4, epilogue);
    example->args = &ALPHA;
    example->arg_count = 1;
    for (int i = 0; i < 3; i++)
        product.tensors[i].data = NULL;
    const tw_options options = {.size = sizeof options, .m = {2, 6}};
    tw_kernels *kernels = NULL;
    ASSERT_OK(tw_compile(example, &options, &kernels, &error));
    example->epilogue = NULL;
    memset(epilogue, '?', sizeof epilogue - 1);
    return kernels;
}

static tw_call *scaled_call(int rows, double alpha) {
    static tw_arg arg;
    arg = (tw_arg){"alpha", NULL, alpha};
    tw_call *call = fresh_call(rows, NULL);
    call->args = &arg;
    call->arg_count = 1;
    return call;
}

static void test_a_set_runs_each_size_in_its_range(void **state) {
    (void)state;
    tw_kernels *kernels = compile_scaled();
    for (int rows = 2; rows <= 6; rows++) {
        const tw_call *call = scaled_call(rows, rows);
        size_t bytes = 1;
        ASSERT_OK(tw_workspace_size(kernels, rows % 2 ? call : NULL, &bytes, &error));
        assert_int_equal(bytes, 0);
        const int64_t launches = tw_stat("launches");
        ASSERT_OK(tw_launch(kernels, call, &error));
        assert_result(rows, rows);
        assert_int_equal(tw_stat("launches"), launches + 1);
    }
    tw_release(kernels);
}

static void test_a_call_outside_a_set_is_refused_before_a_write(void **state) {
    (void)state;
    tw_kernels *set = compile_scaled();
    size_t bytes = 0;
    ASSERT_REFUSED(tw_launch(set, scaled_call(1, 1), &error), TW_ERROR_VALUE, "m is 1, outside");
    ASSERT_REFUSED(tw_launch(set, scaled_call(7, 1), &error), TW_ERROR_VALUE, "range 2..6");
    ASSERT_REFUSED(tw_workspace_size(set, scaled_call(7, 1), &bytes, &error), TW_ERROR_VALUE,
                   "range 2..6");
    tw_call *call = scaled_call(4, 1);
    product.shapes[0][1] = product.shapes[1][0] = K - 1;
    ASSERT_REFUSED(tw_launch(set, call, &error), TW_ERROR_VALUE, "k is 1, outside");
    call = scaled_call(4, 1);
    product.tensors[2].dtype = TW_S32;
    ASSERT_REFUSED(tw_launch(set, call, &error), TW_ERROR_TYPE, "'out' is s32");
    scaled_call(4, 1)->epilogue = "acc / alpha";
    ASSERT_REFUSED(tw_launch(set, call, &error), TW_ERROR_VALUE, "'epilogue'");
    tw_release(set);
}

static void test_wrong_options_are_named(void **state) {
    (void)state;
    const struct {
        tw_options options;
        const char *part;
    } cases[] = {
        {{.precision = 3}, "precision"},   {{.align = 24}, "power of two"},
        {{.max_sms = -1}, "max_sms"},      {{.threads = -1}, "threads"},
        {{.m = {5, 4}}, "range of m"},     {{.batch = {-1, 4}}, "range of batch"},
        {{.fast_accum = 2}, "fast_accum"}, {{.batch_invariant = -1}, "batch_invariant"},
        {{.schedule = "tile"}, "'tile'"},  {{.align = 16}, "breaks the promise align=16"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        tw_options options = cases[i].options;
        options.size = sizeof options;
        tw_kernels *kernels = (tw_kernels *)&options;
        ASSERT_REFUSED(tw_compile(fresh_call(4, NULL), &options, &kernels, &error), TW_ERROR_VALUE,
                       cases[i].part);
        assert_null(kernels);
    }
}

// What is ignored today could never be given a meaning.
static void test_an_option_that_cannot_apply_is_refused(void **state) {
    (void)state;
    const tw_options arch = {.size = sizeof arch, .arch = "sm_80"};
    const tw_options ranged = {.size = sizeof ranged, .m = {1, 2}};
    tw_kernels *kernels = NULL;
    ASSERT_REFUSED(tw_matmul(fresh_call(4, NULL), &arch, &error), TW_ERROR_VALUE, "arch");
    ASSERT_REFUSED(tw_matmul(fresh_call(4, NULL), &ranged, &error), TW_ERROR_VALUE, "ranges");
    ASSERT_REFUSED(tw_compile(fresh_call(4, NULL), &arch, &kernels, &error), TW_ERROR_VALUE,
                   "tw_export");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_an_older_struct_lacks_is_zero),
        cmocka_unit_test(test_what_a_newer_struct_adds_must_be_zero),
        cmocka_unit_test(test_a_forgotten_size_is_named),
        cmocka_unit_test(test_a_null_is_named),
        cmocka_unit_test(test_a_null_inside_a_call_is_named),
        cmocka_unit_test(test_a_set_runs_each_size_in_its_range),
        cmocka_unit_test(test_a_call_outside_a_set_is_refused_before_a_write),
        cmocka_unit_test(test_wrong_options_are_named),
        cmocka_unit_test(test_an_option_that_cannot_apply_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
