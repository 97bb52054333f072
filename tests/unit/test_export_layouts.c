// An export refuses an example whose layout its arguments cannot describe, before it compiles.
#include "tests/unit/basics.h"
#include "tilewright.h"

#define SIZES(...) ((const int64_t[]){__VA_ARGS__})
#define TENSOR(rank, shape, strides) (&(tw_tensor){NULL, TW_F32, rank, shape, strides, TW_CPU})
#define SQUARE TENSOR(2, SIZES(4, 4), NULL)

// The schedule is illegal, so that an example which passes goes no further.
static void expect(tw_call call, const tw_tensor *c, const char *words) {
    const tw_options options = {
        .size = sizeof options, .arch = "sm_80", .schedule = "kernel=hopper"};
    const tw_arg arg = {"c", c, 0};
    call.size = sizeof call;
    call.args = &arg;
    call.arg_count = c != NULL;
    char *header = NULL;
    char *source = NULL;
    tw_error error;
    assert_int_equal(tw_export(&call, &options, "x", &header, &source, &error),
                     words ? TW_ERROR_UNSUPPORTED : TW_ERROR_VALUE);
    ASSERT_CONTAINS(error.message, words ? words : "kernel=hopper needs sm_90a");
    assert_null(header);
    assert_null(source);
}

static void test_batches(void **state) {
    (void)state;
    const tw_tensor *whole = TENSOR(4, SIZES(2, 3, 1, 1), NULL);
    const tw_tensor *outer = TENSOR(4, SIZES(2, 1, 1, 1), NULL);
    const tw_tensor *inner = TENSOR(3, SIZES(3, 1, 1), NULL);
    const tw_tensor *permuted = TENSOR(4, SIZES(2, 3, 1, 1), SIZES(1, 2, 1, 1));
    expect((tw_call){.a = whole, .b = outer}, NULL, "'b' has batch dimensions");
    expect((tw_call){.a = inner, .b = whole}, NULL, "'a' has batch dimensions");
    expect((tw_call){.a = whole, .b = whole, .out = permuted}, NULL, "'out' has batch dimensions");
    expect((tw_call){.a = whole, .b = whole, .epilogue = "acc + c[m,n]"}, outer,
           "'c' has batch dimensions");
    expect((tw_call){.a = whole, .b = whole, .epilogue = "c[] = sum(acc); acc"},
           TENSOR(1, SIZES(3), NULL), "'c' has batch dimensions");
    expect((tw_call){.a = TENSOR(3, SIZES(3, 1, 1), SIZES(-1, 1, 1)), .b = inner}, NULL,
           "'a' has a negative stride");
    expect((tw_call){.a = whole, .b = whole}, NULL, NULL);
    expect((tw_call){.a = whole, .b = TENSOR(2, SIZES(1, 1), NULL)}, NULL, NULL);
}

static void test_matrices_and_vectors(void **state) {
    (void)state;
    const tw_call matrix = {.a = SQUARE, .b = SQUARE, .epilogue = "acc + c[m,n]"};
    const tw_call vector = {.a = SQUARE, .b = SQUARE, .epilogue = "acc + c[n]"};
    expect(matrix, TENSOR(1, SIZES(4), NULL), "'c' is broadcast");
    expect(matrix, TENSOR(2, SIZES(4, 1), NULL), "'c' is broadcast");
    expect(vector, TENSOR(1, SIZES(1), NULL), "'c' is broadcast");
    expect(vector, TENSOR(1, SIZES(4), SIZES(2)), "'c' has neither contiguous");
    expect(matrix, TENSOR(2, SIZES(4, 4), SIZES(8, 2)), "'c' has neither contiguous");
    expect(matrix, TENSOR(2, SIZES(4, 4), SIZES(-4, 1)), "'c' has a negative stride");
    expect((tw_call){.a = SQUARE, .b = TENSOR(2, SIZES(4, 4), SIZES(2, 1))}, NULL,
           "'b' has a negative stride, or rows that overlap");
    expect(matrix, TENSOR(2, SIZES(4, 4), SIZES(7, 1)), NULL);
    expect(matrix, TENSOR(2, SIZES(4, 4), SIZES(1, 7)), NULL);
    expect(vector, TENSOR(1, SIZES(4), NULL), NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_batches),
        cmocka_unit_test(test_matrices_and_vectors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
