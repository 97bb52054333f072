// Text buffers, numbers as text, and error messages.
#include "base/text.h"
#include "tests/unit/basics.h"

#include <float.h>
#include <locale.h>

static void test_text_grows_and_stays_terminated(void **state) {
    (void)state;
    Text text = {0};
    text_add(&text, "");
    assert_string_equal(text.data, "");
    for (int i = 0; i < 1000; i++)
        text_printf(&text, "%04d", i);
    text_add_bytes(&text, "a\0b", 3);
    assert_int_equal(text.size, 4003);
    assert_memory_equal(text.data + 3992, "09980999a\0b", 12);
    assert_int_equal(text_check(&text, NULL), TW_OK);
    text_free(&text);
    assert_null(text.data);
}

static void test_running_out_of_memory_is_sticky(void **state) {
    (void)state;
    Text text = {0};
    tw_error error;
    text_add(&text, "kept");
    text_add_bytes(&text, "", SIZE_MAX);
    text_printf(&text, "%s", "lost");
    assert_string_equal(text.data, "kept");
    assert_int_equal(text_check(&text, &error), TW_ERROR_MEMORY);
    assert_null(text.data);
    ASSERT_CONTAINS(error.message, "memory");
}

static void check_number(double value, const char *expected) {
    Text text = {0};
    text_add_number(&text, value);
    if (expected)
        assert_string_equal(text.data, expected);
    const char *end = NULL;
    double read = text_parse_number(text.data, &end);
    ASSERT_SAME(read, value);
    assert_ptr_equal(end, text.data + text.size);
    text_free(&text);
}

static void test_numbers_are_shortest_and_read_back(void **state) {
    (void)state;
    check_number(0.1, "0.1");
    check_number(100, "100");
    check_number(-0.0, "-0");
    check_number(1e300, "1e+300");
    check_number(0.1 + 0.2, "0.30000000000000004");
    check_number(DBL_TRUE_MIN, "5e-324");
    check_number(-INFINITY, "-inf");
    check_number(-NAN, "nan");
    for (int i = 0; i < 2000; i++)
        check_number(ldexp(random_int(1, 1 << 30) / 7.0, random_int(-1060, 990)), NULL);
}

static void test_numbers_ignore_the_locale(void **state) {
    (void)state;
    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8"))
        skip();
    check_number(1.5, "1.5");
    Text text = {0};
    text_add_fixed(&text, 2.26, 1);
    text_printf(&text, " %.1f", 0.5); // the program's own locale is still in force
    assert_string_equal(text.data, "2.3 0,5");
    text_free(&text);
    assert_non_null(setlocale(LC_NUMERIC, "C"));
}

static void test_messages_nest_and_are_cut_to_fit(void **state) {
    (void)state;
    tw_error error;
    assert_int_equal(FAIL(NULL, TW_ERROR_IO, "nobody listens"), TW_ERROR_IO);
    error_set(&error, "inner %d", 1);
    error_set(&error, "outer: %s", error.message);
    assert_string_equal(error.message, "outer: inner 1");
    error_set(&error, "%5000d", 1);
    assert_int_equal(strlen(error.message), sizeof error.message - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_text_grows_and_stays_terminated),
        cmocka_unit_test(test_running_out_of_memory_is_sticky),
        cmocka_unit_test(test_numbers_are_shortest_and_read_back),
        cmocka_unit_test(test_numbers_ignore_the_locale),
        cmocka_unit_test(test_messages_nest_and_are_cut_to_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
