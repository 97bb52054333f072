// Looks up the function of a call, or says which was probably meant.
#include "expr/functions.h"

#include "expr/spelling.h"

// Names from NumPy, PyTorch and C that are too far from ours to count as slips.
static const struct {
    const char *theirs;
    const char *ours;
} SYNONYMS[] = {
    {"amin", "min"},   {"amax", "max"},    {"fmin", "minimum"}, {"fmax", "maximum"},
    {"clip", "clamp"}, {"swish", "silu"},  {"select", "where"}, {"ln", "log"},
    {"double", "f64"}, {"float64", "f64"}, {"float", "f32"},    {"float32", "f32"},
    {"half", "f16"},   {"float16", "f16"}, {"fp16", "f16"},     {"bfloat16", "bf16"},
    {"fp8", "e4m3"},   {"int8", "s8"},     {"int", "s32"},      {"int32", "s32"},
};

enum { MAX_FUNCTIONS = OP_COUNT + DTYPE_COUNT + REDUCE_COUNT };

static bool is_called(int op) {
    return op >= OP_WHERE || op_is_by_block((Op)op);
}

static int list_functions(const char *names[MAX_FUNCTIONS]) {
    int count = 0;
    for (int op = 0; op < OP_COUNT; op++)
        if (is_called(op))
            names[count++] = OPS[op].name;
    for (Reduction reduction = REDUCE_SUM; reduction < REDUCE_COUNT; reduction++)
        names[count++] = reduction_name(reduction);
    for (int dtype = TW_F64; dtype < DTYPE_COUNT; dtype++)
        if (dtype_is_written(dtype))
            names[count++] = DTYPES[dtype].name;
    return count;
}

static tw_status fail_unknown(const Source *source, Span name) {
    const char *names[MAX_FUNCTIONS];
    int count = list_functions(names);
    const char *meant = spelling_nearest(name, names, count);
    for (size_t i = 0; i < sizeof SYNONYMS / sizeof *SYNONYMS; i++) {
        if (span_is(name, SYNONYMS[i].theirs))
            meant = SYNONYMS[i].ours;
    }
    if (meant)
        return FAIL_AT(source, name, "unknown function '%.*s'; did you mean '%s'?", QUOTE(name),
                       meant);
    Text list = {0};
    for (int i = 0; i < count; i++)
        text_printf(&list, "%s%s", i > 0 ? ", " : "", names[i]);
    TRY(text_check(&list, source->error));
    source_error(source, name, "unknown function '%.*s'; the functions are %s", QUOTE(name),
                 list.data);
    text_free(&list);
    return TW_ERROR_VALUE;
}

static bool look_up(Span name, Function *function) {
    *function = (Function){.op = OP_CAST, .cast = dtype_find(name.start, (size_t)name.length)};
    for (Reduction reduction = REDUCE_SUM; reduction < REDUCE_COUNT; reduction++) {
        if (span_is(name, reduction_name(reduction)))
            function->reduction = reduction;
    }
    for (int op = 0; op < OP_COUNT; op++) {
        if (is_called(op) && span_is(name, OPS[op].name))
            function->op = (Op)op;
    }
    return function->cast || function->reduction != REDUCE_NONE || function->op != OP_CAST;
}

tw_status function_find(const Source *source, const Item *call, Function *function) {
    Span name = call->span;
    if (!look_up(name, function))
        return fail_unknown(source, name);
    if (function->cast && !dtype_is_written(function->cast))
        return FAIL_AT(source, name, "an operand can be %.*s, but nothing can be cast to it",
                       QUOTE(name));
    const bool is_extreme = function->reduction == REDUCE_MAX || function->reduction == REDUCE_MIN;
    if (is_extreme && call->arg_count == 2)
        return FAIL_AT(source, name,
                       "'%.*s' is a reduction of 1 argument; did you mean '%.*simum'?", QUOTE(name),
                       QUOTE(name));
    int arity = function->reduction != REDUCE_NONE
                    ? 1
                    : OPS[function->op].arity + op_is_by_block(function->op);
    if (call->arg_count != arity)
        return FAIL_AT(source, name, "'%.*s' takes %d argument%s, not %d", QUOTE(name), arity,
                       arity == 1 ? "" : "s", call->arg_count);
    return TW_OK;
}
