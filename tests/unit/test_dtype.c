// Conversions, checked for every code of every narrow float.
#include "problem/dtype.h"
#include "tests/unit/basics.h"

#include <float.h>

typedef struct {
    tw_dtype dtype;
    int exponent_bits;
    int fraction_bits;
    double largest;
    double overflow; // what too large a value becomes
} Narrow;

static const Narrow NARROW[] = {
    {TW_F16, 5, 10, 65504, INFINITY},
    {TW_BF16, 8, 7, 0x1.fep127, INFINITY},
    {TW_E4M3, 4, 3, 448, 448},
    {TW_E5M2, 5, 2, 57344, 57344},
};

static int sign_bit(const Narrow *narrow) {
    return 1 << (narrow->exponent_bits + narrow->fraction_bits);
}

// The textbook formula, for a positive code, as if no exponent were set aside for infinity and NaN.
static double formula(const Narrow *narrow, int code) {
    int exponent = code >> narrow->fraction_bits;
    int bias = (1 << (narrow->exponent_bits - 1)) - 1;
    double fraction = fmod(code / pow(2, narrow->fraction_bits), 1);
    return exponent == 0 ? fraction * pow(2, 1 - bias) : (1 + fraction) * pow(2, exponent - bias);
}

static double load_code(tw_dtype dtype, int code) {
    uint8_t byte = (uint8_t)code;
    uint16_t pair = (uint16_t)code;
    return dtype_size(dtype) == 1 ? dtype_load(dtype, &byte) : dtype_load(dtype, &pair);
}

static void check_rounding(tw_dtype dtype, double value, double expected) {
    ASSERT_SAME(dtype_round(dtype, value), expected);
    ASSERT_SAME(dtype_round(dtype, -value), -expected);
}

static void test_every_code_loads_its_value(void **state) {
    (void)state;
    for (const Narrow *narrow = NARROW; narrow < NARROW + COUNT(NARROW); narrow++) {
        for (int code = 0; code < sign_bit(narrow); code++) {
            double value = formula(narrow, code);
            bool whole = code % (1 << narrow->fraction_bits) == 0;
            if (value > narrow->largest)
                value = whole ? INFINITY : NAN;
            ASSERT_SAME(load_code(narrow->dtype, code), value);
            ASSERT_SAME(load_code(narrow->dtype, code | sign_bit(narrow)), -value);
        }
    }
}

// One step of f64 to each side of a tie would be lost by a conversion that went through f32.
static void test_every_gap_rounds_to_nearest_even(void **state) {
    (void)state;
    for (const Narrow *narrow = NARROW; narrow < NARROW + COUNT(NARROW); narrow++) {
        for (int code = 0; formula(narrow, code) <= narrow->largest; code++) {
            double low = formula(narrow, code);
            double tie = (low + formula(narrow, code + 1)) / 2;
            double high = low == narrow->largest ? narrow->overflow : formula(narrow, code + 1);
            check_rounding(narrow->dtype, low, low);
            check_rounding(narrow->dtype, nextafter(tie, 0), low);
            check_rounding(narrow->dtype, tie, code % 2 == 0 ? low : high);
            check_rounding(narrow->dtype, nextafter(tie, INFINITY), high);
        }
        check_rounding(narrow->dtype, DBL_TRUE_MIN, 0.0);
        check_rounding(narrow->dtype, DBL_MAX, narrow->overflow);
        check_rounding(narrow->dtype, INFINITY, narrow->overflow);
        check_rounding(narrow->dtype, NAN, NAN);
    }
    check_rounding(TW_F32, 0.1, 0.1F);
    check_rounding(TW_F64, 0.1, 0.1);
}

static void test_integers_round_to_even_and_saturate(void **state) {
    (void)state;
    const double cases[][3] = {
        {0.5, 0, 0},
        {1.5, 2, 2},
        {-2.5, -2, -2},
        {127.5, 127, 128},
        {-128.6, -128, -129},
        {3e9, 127, INT32_MAX},
        {-INFINITY, -128, INT32_MIN},
        {NAN, 0, 0},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        ASSERT_SAME(dtype_round(TW_S8, cases[i][0]), cases[i][1]);
        ASSERT_SAME(dtype_round(TW_S32, cases[i][0]), cases[i][2]);
    }
}

static void test_each_dtype_has_its_name_and_stores_its_size(void **state) {
    (void)state;
    for (int dtype = TW_F64; dtype < DTYPE_COUNT; dtype++) {
        assert_int_equal(dtype_find(DTYPES[dtype].name, strlen(DTYPES[dtype].name)), dtype);
        char bytes[] = "guard bytes";
        dtype_store((tw_dtype)dtype, bytes, 0);
        assert_int_equal(bytes[dtype_size(dtype) - 1], 0);
        assert_int_equal(bytes[dtype_size(dtype)], "guard bytes"[dtype_size(dtype)]);
    }
    assert_int_equal(dtype_find("f16", 2), 0);
    assert_int_equal(dtype_find("default", strlen("default")), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_code_loads_its_value),
        cmocka_unit_test(test_every_gap_rounds_to_nearest_even),
        cmocka_unit_test(test_integers_round_to_even_and_saturate),
        cmocka_unit_test(test_each_dtype_has_its_name_and_stores_its_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
