// What compiled epilogues compute, and what the passes make of them.
#include "tests/unit/basics.h"
#include "tests/unit/program_rules.h"

enum { MOST_NODES = 256, STATEMENTS = 12, TRIALS = 3000 };

static Program *compile(const char *text, tw_dtype arithmetic) {
    Program *program = NULL;
    tw_error error;
    REQUIRE(expr_compile(text, arithmetic, &program, &error) == TW_OK, "%s", error.message);
    REQUIRE(!broken_rule(program), "%s breaks the rule that %s", text, broken_rule(program));
    return program;
}

// The main result, where every operand is `operand`.
static double evaluate(const Program *program, double acc, double operand) {
    double values[MOST_NODES] = {0};
    REQUIRE(program->node_count <= MOST_NODES, "too many nodes");
    for (int i = 0; i < program->node_count; i++) {
        const Node *node = &program->nodes[i];
        double args[] = {values[node->args[0]], values[node->args[1]], values[node->args[2]]};
        const double leaves[] = {[OP_CONSTANT] = node->value, [OP_ACC] = acc, [OP_INPUT] = operand};
        if (node->op == OP_CAST)
            values[i] = dtype_round(node->dtype, args[0]);
        else
            values[i] = node->op < OP_CAST ? leaves[node->op] : OPS[node->op].evaluate(args);
        values[i] = dtype_round(program->arithmetic, values[i]);
    }
    return values[program->results[0]];
}

static void test_values(void **state) {
    (void)state;
    // With acc = 2 and every operand 3. The functions' values are from PyTorch, in f64.
    const struct {
        const char *text;
        double value;
    } cases[] = {
        {NULL, 2},
        {"1 + acc * x[n] - 4 / acc", 5},
        {"12 / acc / x - 1 - 1", 0},
        {"-acc * -+-x", -6},
        {"acc + 1 == x * 1", 1},
        {"(acc < 2) + 2 * (acc <= 2) + 4 * (acc > 2) + 8 * (acc >= 2) + 16 * (acc != 2)", 10},
        {".5 + 5. + 1e2 + 25E-2", 105.75},
        {";\n y = acc # twice; no more\n\n y = (y *\n y); y;\n", 4},
        {"p[m,n] = acc / 3; p[m,n] * 3", 2},
        {"p[m,n] = s8(acc / 3); p", 1},
        {"gelu = sum + accent + f16[m]; gelu", 9},
        {"e4m3(acc * 500)", 448},
        {"clamp(acc, 5, x)", 3},
        {"where(nan, acc, x)", 2},
        {"scale_or_zero(x - 3, nan)", 0},
        {"0 * (acc * inf)", NAN},
        {"abs(-inf)", INFINITY},
        {"exp(acc)", 7.38905609893065},
        {"exp(inf)", INFINITY},
        {"exp(-inf)", 0.0},
        {"log(acc)", 0.6931471805599453},
        {"log(inf)", INFINITY},
        {"log(-inf)", NAN},
        {"sqrt(acc)", 1.4142135623730951},
        {"sqrt(inf)", INFINITY},
        {"sqrt(-inf)", NAN},
        {"rsqrt(acc)", 0.7071067811865475},
        {"rsqrt(inf)", 0.0},
        {"rsqrt(-inf)", NAN},
        {"tanh(acc)", 0.9640275800758169},
        {"tanh(inf)", 1.0},
        {"tanh(-inf)", -1.0},
        {"erf(acc)", 0.9953222650189527},
        {"erf(inf)", 1.0},
        {"erf(-inf)", -1.0},
        {"sigmoid(acc)", 0.8807970779778823},
        {"sigmoid(inf)", 1.0},
        {"sigmoid(-inf)", 0.0},
        {"relu(-inf)", 0.0},
        {"silu(acc)", 1.7615941559557646},
        {"silu(inf)", INFINITY},
        {"silu(-inf)", NAN},
        {"gelu(acc)", 1.9544997361036416},
        {"gelu(inf)", INFINITY},
        {"gelu(-inf)", NAN},
        {"gelu_tanh(acc)", 1.954597694087775},
        {"gelu_tanh(inf)", INFINITY},
        {"gelu_tanh(-inf)", NAN},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        Program *program = compile(cases[i].text, TW_F64);
        double value = evaluate(program, 2, 3);
        REQUIRE(same_value(value, cases[i].value) || fabs(value / cases[i].value - 1) < 1e-14,
                "%s is %.17g", cases[i].text, value);
        expr_free(program);
    }
}

static void test_nan_passes_through_every_function(void **state) {
    (void)state;
    for (int op = OP_MINIMUM; op < OP_COUNT; op++) {
        for (int arg = 0; arg < OPS[op].arity; arg++) {
            double args[MAX_ARITY] = {1, 1, 1};
            args[arg] = NAN;
            REQUIRE(isnan(OPS[op].evaluate(args)), "%s loses NaN", OPS[op].name);
        }
    }
}

static Text listing(Program *program) {
    Text text = {0};
    expr_print(program, &text);
    expr_free(program);
    return text;
}

static void check_listings(Program *a, Program *b, bool same) {
    Text first = listing(a);
    Text second = listing(b);
    REQUIRE((strcmp(first.data, second.data) == 0) == same, "\n%s\n%s", first.data, second.data);
    text_free(&first);
    text_free(&second);
}

static void test_rewrites(void **state) {
    (void)state;
    const struct {
        const char *text;
        const char *simpler;
        bool same;
    } cases[] = {
        {"1 * acc / 1 - 0 + -0", "acc", true},
        {"unused = exp(acc + x); -(-acc)", "acc", true},
        {"acc / -8", "acc * -0.125", true},
        {"acc * (1 + sqrt(4))", "acc * 3", true},
        {"(acc + x) * (x + acc)", "y = acc + x; y * y", true},
        {"where(1 < 2, acc, x[n])", "acc", true},
        {"bf16(f32(bf16(f64(acc))))", "bf16(acc)", true},
        {"scale_or_zero(2, acc)", "2 * acc", true},
        {"scale_or_zero(0, c[m,n])", "0", true},
        {"acc + 0", "acc", false},
        {"acc * 0", "0", false},
        {"acc - acc", "0", false},
        {"acc / 3", "acc * (1 / 3)", false},
        {"acc + 1 + 1", "acc + 2", false},
    };
    for (int i = 0; i < COUNT(cases); i++)
        check_listings(compile(cases[i].text, TW_F32), compile(cases[i].simpler, TW_F32),
                       cases[i].same);
}

static const double SPECIALS[] = {0,   -0.0, 1,       -1,       2,        0.25,      3,
                                  0.1, 1000, 0x1p127, 0x1p-149, INFINITY, -INFINITY, NAN};

static double draw_special(tw_dtype arithmetic) {
    return dtype_round(arithmetic, SPECIALS[random_int(0, COUNT(SPECIALS) - 1)]);
}

// Writes a constant or an earlier temporary, and returns its value.
static double draw_argument(Text *text, tw_dtype arithmetic, const double *values, int count) {
    if (random_int(0, 2) == 0) {
        double constant = draw_special(arithmetic);
        text_add_number(text, constant);
        return constant;
    }
    int temporary = random_int(count > 3 ? count - 3 : 0, count - 1);
    text_printf(text, "t%d", temporary);
    return values[temporary];
}

// Writes one operation, and returns its value as written, with no simplification.
static double draw_operation(Text *text, tw_dtype arithmetic, const double *values, int count) {
    Op op = OP_SCALE_OR_ZERO; // whose first argument must be a scalar
    while (op == OP_SCALE_OR_ZERO)
        op = (Op)random_int(OP_CAST, random_int(0, 1) ? OP_DIV : OP_COUNT - 1);
    tw_dtype cast = (tw_dtype)random_int(TW_F64, TW_S32);
    bool infix = OPS[op].symbol && OPS[op].arity == 2;
    const char *name = OPS[op].symbol ? OPS[op].symbol : OPS[op].name;
    if (!infix)
        text_add(text, op == OP_CAST ? DTYPES[cast].name : name);
    double args[MAX_ARITY] = {0};
    text_add(text, "(");
    for (int i = 0; i < OPS[op].arity; i++) {
        if (i > 0)
            text_add(text, infix ? name : ",");
        args[i] = draw_argument(text, arithmetic, values, count);
    }
    text_add(text, ");");
    double value = op == OP_CAST ? dtype_round(cast, args[0]) : OPS[op].evaluate(args);
    return dtype_round(arithmetic, value);
}

static void test_random_epilogues_keep_their_bits(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS; trial++) {
        tw_dtype arithmetic = trial % 2 ? TW_F32 : TW_F64;
        double acc = draw_special(arithmetic);
        double operand = draw_special(arithmetic);
        double values[STATEMENTS] = {operand, operand, operand, acc};
        Text text = {0};
        text_add(&text, "t0 = s; t1 = column[n]; t2 = row[m]; t3 = acc;");
        for (int i = 4; i < STATEMENTS; i++) {
            text_printf(&text, "t%d = ", i);
            values[i] = draw_operation(&text, arithmetic, values, i);
            size_t size = text.size;
            text_printf(&text, "t%d", i);
            Program *program = compile(text.data, arithmetic);
            REQUIRE(same_value(evaluate(program, acc, operand), values[i]), "%s with %g and %g",
                    text.data, acc, operand);
            expr_free(program);
            text.size = size;
        }
        text_free(&text);
    }
}

static void test_values_are_hoisted_and_listed(void **state) {
    (void)state;
    Text text = listing(compile("y = acc * (sa[m] / s) + scale_or_zero(beta, bias[n]);"
                                "top[] = max(-y); e4m3(y)",
                                TW_F32));
    assert_string_equal(text.data, "arithmetic: f32\n"
                                   "once:\n"
                                   "  %0 = s\n"
                                   "  %1 = beta\n"
                                   "per row:\n"
                                   "  %2 = sa[m]\n"
                                   "  %3 = %2 / %0\n"
                                   "per column:\n"
                                   "  %4 = bias[n], read unless %1 is 0\n"
                                   "  %5 = scale_or_zero(%1, %4)\n"
                                   "per element:\n"
                                   "  %6 = acc\n"
                                   "  %7 = %6 * %3\n"
                                   "  %8 = %7 + %5\n"
                                   "  %9 = -%8\n"
                                   "  %10 = e4m3(%8)\n"
                                   "store:\n"
                                   "  _result[m,n] = %10, as e4m3\n"
                                   "  top[] = max(%9)\n");
    text_free(&text);
}

static void test_an_input_is_gated_only_if_every_use_is(void **state) {
    (void)state;
    const struct {
        const char *text;
        bool gated;
    } cases[] = {
        {"x = c[m,n]; scale_or_zero(s * t, exp(x) * x)", true},
        {"x = c[m,n]; scale_or_zero(s, x) + scale_or_zero(s, -x)", true},
        {"x = c[m,n]; scale_or_zero(s, x) + scale_or_zero(t, x)", false},
        {"x = c[m,n]; scale_or_zero(s, x) + x", false},
        {"x[m,n] = -c[m,n]; scale_or_zero(s, x)", false},
        {"x = c; scale_or_zero(s, x)", false},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        Program *program = compile(cases[i].text, TW_F32);
        REQUIRE((program->gates[0] >= 0) == cases[i].gated, "%s", cases[i].text);
        expr_free(program);
    }
}

static void test_transposing_trades_m_and_n(void **state) {
    (void)state;
    Program *program = compile("r[m] = sum(acc * x[m]); scale_or_zero(s, -y[n]) + c[m,n]", TW_F32);
    Program *transposed = NULL;
    assert_int_equal(expr_transpose(program, &transposed, NULL), TW_OK);
    expr_free(program);
    assert_null(broken_rule(transposed));
    program = compile("r[n] = sum(acc * x[n]); scale_or_zero(s, -y[m]) + c[m,n]", TW_F32);
    check_listings(transposed, program, true);
}

static void test_identity_and_cost(void **state) {
    (void)state;
    const struct {
        const char *text;
        bool identity;
        ExprCost fast;
        int precise;
    } cases[] = {
        {"acc", true, {0, 1, 1}, 0},
        {"acc2", false, {0, 1, 1}, 0},
        {"r[] = sum(acc); acc", false, {1, 1, 1}, 1},
        {"gelu(acc + exp(bias[n]))", false, {11, 1, 3}, 81},
        {"y = acc * acc; (y + 1) * (y + 2) * y", false, {5, 3, 6}, 5},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        Program *program = compile(cases[i].text, TW_F32);
        ExprCost cost = expr_cost(program, false);
        assert_int_equal(expr_is_identity(program), cases[i].identity);
        assert_memory_equal(&cost, &cases[i].fast, sizeof cost);
        assert_int_equal(expr_cost(program, true).instructions, cases[i].precise);
        expr_free(program);
    }
}

static void test_wide_tensors_need_precision(void **state) {
    (void)state;
    Program *program = compile("p[m,n] = acc; r[m] = sum(acc); acc", TW_F32);
    Call call = {.b_count = 1, .output_count = 3};
    View *outputs = &call.tensors[call_port_index(&call, 0)];
    outputs[0].info.bits = 16;
    outputs[1].info.bits = 8;
    outputs[2].info.bits = 32;
    assert_false(expr_needs_precision(program, &call));
    outputs[1].info.bits = 32;
    assert_true(expr_needs_precision(program, &call));
    expr_free(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values),
        cmocka_unit_test(test_nan_passes_through_every_function),
        cmocka_unit_test(test_rewrites),
        cmocka_unit_test(test_random_epilogues_keep_their_bits),
        cmocka_unit_test(test_values_are_hoisted_and_listed),
        cmocka_unit_test(test_an_input_is_gated_only_if_every_use_is),
        cmocka_unit_test(test_transposing_trades_m_and_n),
        cmocka_unit_test(test_identity_and_cost),
        cmocka_unit_test(test_wide_tensors_need_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
