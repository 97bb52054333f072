// What the epilogue language refuses, how it says so, and its limits.
#include "expr/expr.h"
#include "expr/source.h"
#include "tests/unit/basics.h"

static tw_error error;

static void refuse(const char *text, const char *part) {
    Program *program = NULL;
    REQUIRE(expr_compile(text, TW_F32, &program, &error) == TW_ERROR_VALUE, "took %s", text);
    assert_null(program);
    ASSERT_CONTAINS(error.message, part);
    assert_int_equal(expr_compile(text, TW_F32, &program, NULL), TW_ERROR_VALUE);
}

static void test_errors_say_where_and_what(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"", "column 1: there is no main result"},
        {"y = acc;", "column 9: there is no main result"},
        {"acc; acc", "column 1: only the last statement is the result"},
        {"acc\n+ 1", "line 1, column 1: only the last statement"},
        {"acc +", "column 6: expected a number, a name or '(', but the text ends"},
        {"acc +\n1", "but the line ends"},
        {"(acc", "column 5: expected ')'"},
        {"acc)", "column 4: expected an operator or ';', not ')'"},
        {"acc acc", "column 5: expected an operator"},
        {"abs(acc;)", "column 8: expected ',' or ')'"},
        {"0 < acc < 1", "column 9: comparisons do not chain"},
        {"acc + 1 = 2", "column 9: only a name can be assigned"},
        {"acc ** 2", "column 5: there is no operator '**'"},
        {"acc % 2", "column 5: unexpected character '%'"},
        {"acc \xe2\x88\x92 1", "column 5: unexpected byte 0xe2"},
        {"1.0f", "'1.0f' is not a number"},
        {"0x10", "'0x10' is not a number"},
        {"1e+", "'1e' is not a number"},
        {"1.2.3", "'1.2.3' is not a number"},
        {"x[k]", "column 3: expected the indices"},
        {"x[n,m]", "column 4: expected the indices"},
        {"x[m,]", "column 5: expected the indices"},
        {"x[m n]", "column 5: expected the indices"},
        {"ReLU(acc)", "did you mean 'relu'?"},
        {"sigmiod(acc)", "did you mean 'sigmoid'?"},
        {"bfloat16(acc)", "did you mean 'bf16'?"},
        {"min(acc, 0)", "did you mean 'minimum'?"},
        {"max(acc, 0)", "did you mean 'maximum'?"},
        {"softplus(acc)", "the functions are block_sum, block_max, where"},
        {"add(acc, 1)", "unknown function 'add'"},
        {"relu()", "'relu' takes 1 argument, not 0"},
        {"clamp(acc, 1, 2, 3, 4)", "'clamp' takes 3 arguments, not 5"},
        {"acc3", "'acc3' is reserved"},
        {"acc = 1; acc", "'acc' is reserved"},
        {"inf = 1; acc", "'inf' is reserved"},
        {"acc / k", "column 7: 'k' is reserved"},
        {"_x", "'_x' is reserved"},
        {"acc[m,n]", "'acc' takes no indices"},
        {"x[n] + x[m]", "column 8: 'x' is x[n] earlier"},
        {"x[n] + x", "column 8: 'x' is x[n] earlier"},
        {"x + x[n]", "column 5: 'x' is x, a scalar, earlier"},
        {"y = acc; y[m,n]", "'y' is a temporary"},
        {"c[m,n] = acc + c[m,n]; c", "column 1: 'c' has been read as an operand"},
        {"p[m,n] = acc; p = 1; p", "column 15: 'p' is already assigned"},
        {"p = acc; p[m,n] = 1; p", "column 10: 'p' is already assigned"},
        {"r[m] = acc; acc", "'r[m]' leaves out an index"},
        {"r[m] = sum(acc); acc / r", "column 24: 'r' is a reduction"},
        {"r[m] = sum(acc); acc / r[m]", "column 24: 'r' is a reduction"},
        {"sum(acc)", "column 1: a reduction can only be stored"},
        {"r = max(acc); acc", "column 5: a reduction can only be stored"},
        {"r[m,n] = sum(acc); acc", "column 10: a reduction can only be stored"},
        {"r[m] = 2 * sum(acc); acc", "column 12: a reduction can only be stored"},
        {"r[] = max(sum(acc)); acc", "column 11: a reduction can only be stored"},
        {"r[] = f16(s8(sum(acc))); acc", "column 14: a reduction can only be stored"},
        {"scale_or_zero(s[n], acc)", "must be a scalar"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        refuse(cases[i][0], cases[i][1]);
}

static void test_errors_show_the_line_with_a_caret(void **state) {
    (void)state;
    refuse("y = acc\r\n\t2 * gleu(y) # caf\xc3\xa9\r\n", "gleu");
    assert_string_equal(
        error.message, "epilogue, line 2, column 6: unknown function 'gleu'; did you mean 'gelu'?\n"
                       "     2 * gleu(y) # caf??\n"
                       "         ^");
}

// `before` that many times, then `middle`, then `after` that many times. A %d is the repeat's
// number.
static Text repeat(const char *before, int count, const char *middle, const char *after) {
    Text text = {0};
    const char *number = strstr(before, "%d");
    for (int i = 0; i < count; i++) {
        if (number)
            text_printf(&text, "%.*s%d%s", (int)(number - before), before, i, number + 2);
        else
            text_add(&text, before);
    }
    text_add(&text, middle);
    for (int i = 0; i < count; i++)
        text_add(&text, after);
    return text;
}

static void test_a_long_line_is_cut_around_the_caret(void **state) {
    (void)state;
    Text text = repeat("acc + ", 400, "$", " + acc");
    refuse(text.data, "column 2401: unexpected character '$'\n    ...");
    const char *line = strchr(error.message, '\n');
    const char *caret_line = strrchr(error.message, '\n');
    assert_int_equal(strchr(line, '$') - line, strchr(caret_line, '^') - caret_line);
    text_free(&text);
}

static void check_limit(const char *before, int limit, const char *after, const char *part) {
    Text text = repeat(before, limit, "acc", after);
    Program *program = NULL;
    REQUIRE(expr_compile(text.data, TW_F32, &program, &error) == TW_OK, "%s", error.message);
    expr_free(program);
    text_free(&text);
    text = repeat(before, limit + 1, "acc", after);
    refuse(text.data, part);
    text_free(&text);
}

static void test_each_limit_is_exact(void **state) {
    (void)state;
    check_limit("-", MAX_SOURCE_BYTES - 3, "", "too long; the limit is 32768 bytes");
    check_limit("%d.5 * ", MAX_OPERATIONS, "", "too many operations; the limit is 1024");
    check_limit("(", MAX_NESTING, ")", "nested too deeply; the limit is 128");
    check_limit("exp(", MAX_NESTING, ")", "nested too deeply");
    check_limit("x%d[n] + ", MAX_INPUTS, "", "too many operands; the limit is 24");
    check_limit("y%d[m,n] = acc;", MAX_OUTPUTS - 1, "", "too many stored outputs; the limit is 7");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_errors_say_where_and_what),
        cmocka_unit_test(test_errors_show_the_line_with_a_caret),
        cmocka_unit_test(test_a_long_line_is_cut_around_the_caret),
        cmocka_unit_test(test_each_limit_is_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
