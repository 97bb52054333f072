// The CPU's vector conversions and functions, value by value. Prints each function's worst error.
#include "cpu/machine.h"
#include "tests/unit/basics.h"

#include <float.h>
#include <stdio.h>

enum { BATCH = 1 << 12 };

static const double SPECIAL[] = {0,  -0.0,    INFINITY, -INFINITY, NAN,      1,
                                 -1, FLT_MAX, -FLT_MAX, FLT_MIN,   0x1p-149, -0x1p-149};

static float float_of(uint32_t bits) {
    float x = 0;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static void apply(const Kernels *kernels, Op op, void *to, void *a, void *b, void *c) {
    Value args[3] = {{a, 0, 1}, {b, 0, 1}, {c, 0, 1}};
    kernels->apply(&(Node){.op = op}, &(Value){to, 0, 1}, args, 1, BATCH);
}

// The later instruction sets add only kernels on words.
static int last_real_isa(const Isa **isas) {
    int last = machine_isas(isas) - 1;
    while ((*isas)[last].s8)
        last--;
    return last;
}

static void test_every_narrow_value_loads(void **state) {
    (void)state;
    static uint16_t codes[1 << 16];
    static float values[1 << 16];
    for (int i = 0; i < COUNT(codes); i++)
        codes[i] = (uint16_t)i;
    const Isa *isas = NULL;
    for (int isa = last_real_isa(&isas); isa >= 0; isa--) {
        for (tw_dtype dtype = TW_F16; dtype <= TW_S8; dtype++) {
            isas[isa].f32->load(values, 0, &(Matrix){(char *)codes, 0, 1, dtype}, 1, COUNT(values));
            for (int64_t i = 0; i < COUNT(values); i++)
                ASSERT_SAME(values[i], dtype_load(dtype, (char *)codes + i * dtype_size(dtype)));
        }
    }
}

static void check_stores(const float values[BATCH]) {
    static double stored[BATCH];
    const Isa *isas = NULL;
    for (int isa = last_real_isa(&isas); isa >= 0; isa--) {
        for (tw_dtype dtype = TW_F64; dtype <= TW_S32; dtype++) {
            isas[isa].f32->store(&(Matrix){(char *)stored, 0, 1, dtype}, values, 0, 1, BATCH);
            for (int64_t i = 0; i < BATCH; i++)
                ASSERT_SAME(dtype_load(dtype, (char *)stored + i * dtype_size(dtype)),
                            dtype_round(dtype, values[i]));
        }
    }
}

// Every tie of every narrow float has 12 low bits of 0. These are all such, and their neighbours.
static void test_stores_round_to_nearest_even(void **state) {
    (void)state;
    static float values[BATCH];
    for (uint32_t high = 0; high < 1U << 20; high += BATCH) {
        for (uint32_t i = 0; i < BATCH; i++)
            values[i] = float_of(((high + i) << 12) + (uint32_t)random_int(-1, 1));
        check_stores(values);
    }
    for (int i = 0; i < BATCH; i++)
        values[i] =
            i < COUNT(SPECIAL) ? (float)SPECIAL[i] : (float)random_int(-(1 << 23), 1 << 23) / 2;
    check_stores(values);
}

static void check_special_values(const Kernels *kernels, Op op) {
    static double buffers[4][BATCH];
    tw_dtype real = kernels->real;
    int64_t size = dtype_size(real);
    for (int i = 0; i < BATCH; i++) {
        for (int arg = 0, rest = i; arg < 3; arg++, rest /= COUNT(SPECIAL))
            dtype_store(real, (char *)buffers[arg] + i * size, SPECIAL[rest % COUNT(SPECIAL)]);
    }
    apply(kernels, op, buffers[3], buffers[0], buffers[1], buffers[2]);
    for (int i = 0; i < BATCH; i++) {
        double args[3];
        for (int arg = 0; arg < 3; arg++)
            args[arg] = dtype_load(real, (char *)buffers[arg] + i * size);
        double wanted = dtype_round(real, OPS[op].evaluate(args));
        double got = dtype_load(real, (char *)buffers[3] + i * size);
        bool function = op_is_approximate(op) && isfinite(wanted);
        bool close = function && !signbit(got) == !signbit(wanted) &&
                     fabs(got - wanted) <= fmax(fabs(wanted) * FLT_EPSILON, FLT_TRUE_MIN);
        REQUIRE(same_value(got, wanted) || close, "%s(%g, %g, %g) is %g, not %g", OPS[op].name,
                args[0], args[1], args[2], got, wanted);
    }
}

static void test_zeros_infinities_and_nans(void **state) {
    (void)state;
    const Isa *isas = NULL;
    for (int isa = last_real_isa(&isas); isa >= 0; isa--) {
        for (Op op = OP_NEG; op < OP_COUNT; op++) {
            check_special_values(isas[isa].f32, op);
            check_special_values(isas[isa].f64, op);
        }
    }
}

// In units of the last place of a type with this many digits and this least normal exponent.
static double ulps(long double got, long double wanted, int digits, int least_exponent) {
    int exponent = wanted == 0 ? least_exponent : (int)max64(ilogbl(wanted), least_exponent);
    return (double)ldexpl(fabsl(got - wanted), digits - 1 - exponent);
}

// Takes every `step`th float, on every instruction set.
static double worst_f32_error(Op op, uint64_t step) {
    static float x[BATCH];
    static float y[BATCH];
    static double wanted[BATCH];
    double worst = 0;
    const Isa *isas = NULL;
    for (uint64_t first = 0; first <= UINT32_MAX; first += step * BATCH) {
        for (uint64_t i = 0; i < BATCH; i++) {
            x[i] = float_of((uint32_t)(first + i * step));
            wanted[i] = OPS[op].evaluate(&(double){x[i]});
        }
        for (int isa = last_real_isa(&isas); isa >= 0; isa--) {
            apply(isas[isa].f32, op, y, x, x, x);
            for (int i = 0; i < BATCH; i++) {
                if (same_value(y[i], (float)wanted[i]))
                    continue;
                double error = ulps(y[i], wanted[i], FLT_MANT_DIG, FLT_MIN_EXP - 1);
                REQUIRE(error < 1, "%s(%a) is %a, not %a", OPS[op].name, x[i], y[i], wanted[i]);
                worst = fmax(worst, error);
            }
        }
    }
    return fmax(worst, 0.5);
}

static uint64_t float_step = 2053;

static void test_f32_functions_are_within_an_ulp(void **state) {
    (void)state;
    for (Op op = OP_EXP; op <= OP_GELU_TANH; op++)
        print_message("f32 %-9s %.3f ulp\n", OPS[op].name, worst_f32_error(op, float_step));
}

static long double long_function(Op op, long double x) {
    const long double pi = acosl(-1);
    switch (op) {
    case OP_EXP:
        return expl(x);
    case OP_LOG:
        return logl(x);
    case OP_SQRT:
        return sqrtl(x);
    case OP_RSQRT:
        return 1 / sqrtl(x);
    case OP_TANH:
        return tanhl(x);
    case OP_ERF:
        return erfl(x);
    case OP_SIGMOID:
        return 1 / (1 + expl(-x));
    case OP_SILU:
        return x / (1 + expl(-x));
    case OP_GELU:
        return x / 2 * erfcl(-x * sqrtl(0.5L));
    default:
        return x / (1 + expl(-sqrtl(8 / pi) * (x + 0.044715L * x * x * x)));
    }
}

// Half are spread over the range where the function varies, and half over every exponent.
static double random_double(Op op) {
    double fraction =
        (random_int(-(1 << 29), 1 << 29) + random_int(0, 1 << 29) * 0x1p-29) * 0x1p-29;
    if (random_int(0, 1))
        return ldexp(fraction, random_int(DBL_MIN_EXP - DBL_MANT_DIG, DBL_MAX_EXP));
    return ldexp(fraction * (op == OP_GELU || op == OP_GELU_TANH ? 42 : 820), -random_int(0, 11));
}

// Far into GELU's tail, where an error in x grows a thousandfold, long double is too short to judge
// the last place. This is how many ulps it may be out by itself.
static double slack(Op op, double x) {
    double growth = op == OP_GELU ? x * x : op == OP_GELU_TANH ? 0.2 * fabs(x * x * x) : 0;
    return x < -8 && x > -40 ? ldexp(2 * growth, DBL_MANT_DIG - LDBL_MANT_DIG) : 0;
}

static double worst_f64_error(Op op, uint64_t rounds) {
    static double x[BATCH];
    static double y[BATCH];
    static long double wanted[BATCH];
    double worst = 0;
    const Isa *isas = NULL;
    for (uint64_t round = 0; round < rounds; round++) {
        for (int i = 0; i < BATCH; i++) {
            x[i] = random_double(op);
            wanted[i] = long_function(op, x[i]);
        }
        for (int isa = last_real_isa(&isas); isa >= 0; isa--) {
            apply(isas[isa].f64, op, y, x, x, x);
            for (int i = 0; i < BATCH; i++) {
                if (!isfinite(y[i]) && same_value(y[i], (double)wanted[i]))
                    continue;
                double error =
                    ulps(y[i], wanted[i], DBL_MANT_DIG, DBL_MIN_EXP - 1) - slack(op, x[i]);
                REQUIRE(error < 1, "%s(%a) is %a, not %La", OPS[op].name, x[i], y[i], wanted[i]);
                worst = fmax(worst, error);
            }
        }
    }
    return worst;
}

static void test_f64_functions_are_within_an_ulp(void **state) {
    (void)state;
    for (Op op = OP_EXP; op <= OP_GELU_TANH; op++)
        print_message("f64 %-9s %.3f ulp\n", OPS[op].name,
                      worst_f64_error(op, 1 + 40000 / float_step));
}

// An argument sets the step between floats, and the number of doubles with it: 1 tries every float.
int main(int argc, char **argv) {
    if (argc > 1)
        float_step = (uint64_t)max64(strtoll(argv[1], NULL, 10), 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_narrow_value_loads),
        cmocka_unit_test(test_stores_round_to_nearest_even),
        cmocka_unit_test(test_zeros_infinities_and_nans),
        cmocka_unit_test(test_f32_functions_are_within_an_ulp),
        cmocka_unit_test(test_f64_functions_are_within_an_ulp),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
