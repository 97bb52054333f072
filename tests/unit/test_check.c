// The command's check of results: it passes right ones, and catches a single wrong element.
#include "cli/check.h"
#include "problem/dtype.h"
#include "tests/unit/basics.h"

static tw_error error;

#define SUCCEED(call) REQUIRE((call) == TW_OK, "%s", error.message)

static void test_numbers_agree_with_the_library(void **state) {
    (void)state;
    static const tw_dtype SMALL[] = {TW_F16, TW_BF16, TW_E4M3, TW_E5M2, TW_S8};
    static const double SCALES[] = {1, 0.5, 1 + 0x1p-3, 1 + 0x1p-4, 1 + 0x1p-8, 1 + 0x1p-11, 1e9};
    for (int i = 0; i < COUNT(SMALL); i++) {
        for (int bits = 0; bits <= UINT16_MAX; bits++) {
            uint16_t element = (uint16_t)bits;
            double value = dtype_load(SMALL[i], &element);
            ASSERT_SAME(number_load(SMALL[i], &element), value);
            for (int j = 0; j < COUNT(SCALES); j++) {
                number_store(SMALL[i], &element, value * SCALES[j]);
                ASSERT_SAME(dtype_load(SMALL[i], &element),
                            dtype_round(SMALL[i], value * SCALES[j]));
            }
        }
    }
}

static Interval apply(const char *name, int arity, Interval first, Interval second) {
    const Interval args[] = {first, second};
    return interval_apply(interval_find_operation(name, arity), args, (Accuracy){TW_F32, TW_F32});
}

static void test_intervals_reach_what_lies_between_their_ends(void **state) {
    (void)state;
    Interval wide = interval_around(-1, 2);
    assert_true(interval_contains(apply("gelu", 1, wide, wide), -0.16997));
    assert_false(interval_contains(apply("gelu", 1, wide, wide), -0.171));
    assert_true(interval_contains(apply("abs", 1, wide, wide), 0));
    assert_true(interval_contains(apply("/", 2, interval_around(1, 0), wide), -INFINITY));
    assert_true(interval_contains(apply("==", 2, wide, interval_around(0.5, 0)), 1));
    assert_false(interval_contains(apply("==", 2, wide, interval_around(1.5, 0)), 1));
    assert_true(interval_contains(apply("sqrt", 1, wide, wide), NAN));
    assert_false(interval_contains(apply("exp", 1, wide, wide), NAN));
    assert_true(interval_contains(apply("exp", 1, interval_around(100, 0), wide), INFINITY));
}

typedef struct {
    Request request;
    Job *job;
    Formula formula;
} Run;

static void start(Run *run, char **words) {
    SUCCEED(request_parse(words, FORM_RUN_RANDOM, &run->request, &error));
    run->request.device = TW_CPU;
    SUCCEED(job_create(&run->request, &run->job, &error));
    SUCCEED(job_describe(run->job, job_largest_sizes(&run->request), &error));
    SUCCEED(formula_read(run->job, &run->formula, &error));
    SUCCEED(job_fill_random(run->job, &error));
    SUCCEED(job_bind(run->job, TW_CPU, &error));
    SUCCEED(job_run(run->job, NULL, &error));
}

static Verdict judge(const Run *run) {
    Verdict verdict = {0};
    Sizes sizes = job_largest_sizes(&run->request);
    SUCCEED(check_outputs(run->job, sizes, &run->formula, &verdict, &error));
    return verdict;
}

static void finish(Run *run) {
    job_destroy(run->job);
    free(run->formula.steps);
}

// Moves the last element of an output by a fraction of itself, or of 1 if it is smaller.
static void spoil(const Run *run, int output, double fraction) {
    const Array *array = &run->job->outputs[output].array;
    char *last = array->data + array_bytes(array) - number_size(array->dtype);
    double value = number_load(array->dtype, last);
    number_store(array->dtype, last, value - fraction * copysign(fmax(1, fabs(value)), value));
}

static void test_one_wrong_element_is_caught(void **state) {
    (void)state;
    static const struct {
        char *dtype;
        char *layout;
        char *epilogue;
        double fault;
    } CASES[] = {
        {"f64", "nn", "acc", 1e-11},
        {"f32", "nt", "alpha * acc + scale_or_zero(beta, c[m,n])", 1e-3},
        {"f16", "tn", "pre[m,n] = acc + bias[n]; gelu(pre)", 4e-3},
        {"bf16", "tt", "silu(acc) * acc2", 3e-2},
        {"e4m3,e5m2", "nt", "e4m3(acc * sa[m] * sb[n] / scale)", 0.3},
        {"s8", "nn", "acc", 1e-3},
        {"f32", "nn", "where(acc > 0, log(acc), -1)", NAN},
        {"f32", "nt", "r[m] = sum(acc * acc); c[n] = max(acc); t[] = sum(abs(acc)); acc", 1e-3},
    };
    for (int i = 0; i < COUNT(CASES); i++) {
        Run run;
        start(&run, (char *[]){"-m9", "-n21", "-k40", "--batch=2", "--dtype", CASES[i].dtype,
                               "--layout", CASES[i].layout, "--epilogue", CASES[i].epilogue, NULL});
        Verdict verdict = judge(&run);
        REQUIRE(verdict.wrong == 0, "%s: %s", CASES[i].epilogue, verdict.first_wrong.message);
        assert_int_equal(verdict.checked, verdict.total);
        for (int output = 0; output < run.job->output_count; output++) {
            spoil(&run, output, CASES[i].fault);
            REQUIRE(judge(&run).wrong == output + 1, "%s: output %d", CASES[i].epilogue, output);
        }
        finish(&run);
    }
}

static void test_a_sample_has_the_last_row(void **state) {
    (void)state;
    Run run;
    start(&run, (char *[]){"-m5000", "-n2000", "-k1", "--epilogue", "t[] = max(acc); acc", NULL});
    spoil(&run, 0, 0.1);
    Verdict verdict = judge(&run);
    assert_true(verdict.checked < verdict.total - 1);
    assert_int_equal(verdict.unchecked_outputs, 1);
    assert_int_equal(verdict.wrong, 1);
    ASSERT_CONTAINS(verdict.first_wrong.message, "row 4999, column 1999");
    finish(&run);
}

static bool allows(Reducer reducer, const double *terms, int count, double radius, double answer) {
    Reduction reduction = {0};
    for (int i = 0; i < count; i++)
        reduction_add(&reduction, reducer, interval_around(terms[i], radius), i, answer);
    return interval_contains(reduction_end(&reduction, reducer, TW_F32, answer), answer);
}

static void test_only_a_possible_reduction_passes(void **state) {
    (void)state;
    const double ties[] = {1, 3, 0, 3, 2.9};
    const double nans[] = {INFINITY, NAN, 9, NAN, 0};
    for (int answer = -1; answer <= COUNT(ties); answer++) {
        const bool is_close = answer == 1 || answer == 3 || answer == 4;
        assert_int_equal(allows(REDUCER_ARGMAX, ties, COUNT(ties), 0, answer), answer == 1);
        assert_int_equal(allows(REDUCER_ARGMAX, ties, COUNT(ties), 0.1, answer), is_close);
        assert_int_equal(allows(REDUCER_ARGMAX, nans, COUNT(nans), 0, answer), answer == 1);
    }
    const double right = log(exp(1) + 2 * exp(3) + 1 + exp(2.9));
    assert_true(allows(REDUCER_LOGSUMEXP, ties, COUNT(ties), 0, right));
    assert_false(allows(REDUCER_LOGSUMEXP, ties, COUNT(ties), 0, right + 1e-4));
    assert_true(allows(REDUCER_MIN, ties, COUNT(ties), 0, 0));
    assert_false(allows(REDUCER_MIN, ties, COUNT(ties), 0, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_numbers_agree_with_the_library),
        cmocka_unit_test(test_intervals_reach_what_lies_between_their_ends),
        cmocka_unit_test(test_one_wrong_element_is_caught),
        cmocka_unit_test(test_only_a_possible_reduction_passes),
        cmocka_unit_test(test_a_sample_has_the_last_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
