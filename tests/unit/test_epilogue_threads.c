// The bound on the memory that compiled epilogues take, for one thread and for several.
#include "engine/epilogues.h"
#include "tests/unit/basics.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>

enum { TEXTS = 100000, ENOUGH_TO_FILL = 5000, TEXT_SIZE = 64 };

static const int64_t SHAPE[] = {1, 1};
static float two = 2;
static const tw_tensor FACTOR = {&two, TW_F32, 2, SHAPE, NULL, TW_CPU};

typedef struct {
    char text[TEXT_SIZE];
    float result;
    tw_tensor out;
    tw_call call;
} Product;

static const tw_call *call_that_adds(int number, Product *p) {
    snprintf(p->text, sizeof p->text, "acc + %d", number);
    p->out = (tw_tensor){&p->result, TW_F32, 2, SHAPE, NULL, TW_CPU};
    p->call = (tw_call){
        .size = sizeof p->call, .a = &FACTOR, .b = &FACTOR, .out = &p->out, .epilogue = p->text};
    return &p->call;
}

static bool adds(int number) {
    Product p;
    return tw_matmul(call_that_adds(number, &p), NULL, NULL) == TW_OK &&
           p.result == (float)(4 + number);
}

static void churn(int first, int count) {
    for (int i = first; i < first + count; i++)
        REQUIRE(adds(i), "acc + %d", i);
}

static void ignore_name(void *context, const char *name, int32_t axes, int32_t is_output) {
    (void)context;
    (void)name;
    (void)axes;
    (void)is_output;
}

// Each way into the library, and a refusal from each that can be refused after compiling.
static void use_in_every_way(int number) {
    Product p;
    const tw_call *call = call_that_adds(number, &p);
    tw_kernels *kernels = NULL;
    char *texts[2] = {NULL};
    assert_int_equal(tw_epilogue_names(p.text, ignore_name, NULL, NULL), TW_OK);
    for (int round = 0; round < 2; round++) {
        const tw_status wanted = p.call.b ? TW_OK : TW_ERROR_TYPE;
        assert_int_equal(tw_matmul(call, NULL, NULL), wanted);
        assert_int_equal(tw_tune(call, NULL, NULL, NULL), wanted);
        assert_int_equal(tw_compile(call, NULL, &kernels, NULL), wanted);
        tw_release(kernels);
        assert_int_equal(tw_explain(call, NULL, TW_FORMAT_IR, texts, NULL, NULL), wanted);
        tw_free(texts[0]);
        assert_int_not_equal(tw_export(call, NULL, "x", &texts[0], &texts[1], NULL), TW_OK);
        p.call.b = NULL;
    }
}

static void test_many_texts_take_bounded_memory(void **state) {
    (void)state;
    const size_t before = mallinfo2().uordblks;
    churn(0, TEXTS);
    const size_t full = mallinfo2().uordblks;
    assert_in_range(full, 0, before + (10 << 20));
    for (int i = 0; i < ENOUGH_TO_FILL; i++)
        use_in_every_way(TEXTS + i);
    assert_in_range(mallinfo2().uordblks, 0, full + (1 << 20));
}

static void test_a_late_text_is_not_compiled_again(void **state) {
    (void)state;
    churn(0, ENOUGH_TO_FILL);
    const Epilogue *first = NULL;
    const Epilogue *again = NULL;
    assert_int_equal(epilogue_get("late * acc", TW_F32, &first, NULL), TW_OK);
    assert_false(first->kept);
    epilogue_release(first);
    assert_int_equal(epilogue_get("late * acc", TW_F32, &again, NULL), TW_OK);
    assert_ptr_equal(again, first);

    const Epilogue *kept = NULL;
    assert_int_equal(epilogue_keep(again, &kept, NULL), TW_OK);
    epilogue_release(again);
    churn(ENOUGH_TO_FILL, ENOUGH_TO_FILL);
    assert_int_equal(epilogue_get("late * acc", TW_F32, &again, NULL), TW_OK);
    assert_ptr_equal(again, kept);
}

static void test_a_set_outlasts_later_texts(void **state) {
    (void)state;
    churn(0, ENOUGH_TO_FILL);
    Product p;
    tw_kernels *kernels = NULL;
    assert_int_equal(tw_compile(call_that_adds(-7, &p), NULL, &kernels, NULL), TW_OK);
    churn(ENOUGH_TO_FILL, ENOUGH_TO_FILL);
    assert_int_equal(tw_launch(kernels, &p.call, NULL), TW_OK);
    assert_true(p.result == -3);
    tw_release(kernels);
}

static void *count_wrong(void *wrong) {
    for (int i = 0; i < 2 * ENOUGH_TO_FILL; i++)
        *(int *)wrong += !adds(i) + !adds(-1 - i % 3);
    return NULL;
}

static void test_threads_share_late_texts(void **state) {
    (void)state;
    pthread_t threads[4];
    int wrong[COUNT(threads)] = {0};
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_wrong, &wrong[i]), 0);
    for (int i = 0; i < COUNT(threads); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_int_equal(wrong[i], 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_many_texts_take_bounded_memory),
        cmocka_unit_test(test_a_late_text_is_not_compiled_again),
        cmocka_unit_test(test_a_set_outlasts_later_texts),
        cmocka_unit_test(test_threads_share_late_texts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
