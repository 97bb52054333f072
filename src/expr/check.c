// Gives each name its meaning, enforces the language's rules, and turns syntax into nodes.
#include "expr/functions.h"
#include "expr/passes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// What an item stands for.
typedef struct {
    int node;
    tw_dtype cast;       // its outermost cast, or 0
    Reduction reduction; // if set, `node` is what is reduced
    Span reduced_at;
    int shift; // it is sure to be the same all over each block of 2^shift columns
} Value;

typedef enum { ROLE_OPERAND, ROLE_TEMPORARY, ROLE_STORED } Role;

typedef struct {
    Span name;
    Role role;
    Axes axes;
    int shift;
    Value value;
} Symbol;

typedef struct {
    const Source *source;
    Program *program;
    const Item *items;
    Value *values; // one for each item
    Symbol *symbols;
    int symbol_count;
    char *free_names; // the rest of program->names
    int block_calls;
} Checker;

static Value add_node(Checker *checker, Node node) {
    Program *program = checker->program;
    for (int i = 0; i < OPS[node.op].arity; i++)
        node.axes |= program->nodes[node.args[i]].axes;
    if (node.op != OP_CAST)
        node.dtype = program->arithmetic;
    program->nodes[program->node_count] = node;
    return (Value){.node = program->node_count++,
                   .shift = node.axes & AXES_N ? 0 : MOST_BLOCK_SHIFT};
}

static Value add_constant(Checker *checker, double value) {
    double rounded = dtype_round(checker->program->arithmetic, value);
    return add_node(checker, (Node){.op = OP_CONSTANT, .value = rounded});
}

static Value add_index(Checker *checker, Axes axes) {
    checker->program->signature.indices |= axes;
    return add_node(checker, (Node){.op = OP_INDEX, .axes = axes});
}

static const char *keep_name(Checker *checker, Span name) {
    char *kept = memcpy(checker->free_names, name.start, (size_t)name.length);
    kept[name.length] = '\0';
    checker->free_names += name.length + 1;
    return kept;
}

static Symbol *find_symbol(const Checker *checker, Span name) {
    for (int i = 0; i < checker->symbol_count; i++) {
        if (spans_equal(checker->symbols[i].name, name))
            return &checker->symbols[i];
    }
    return NULL;
}

static void add_symbol(Checker *checker, const Item *item, Role role, Value value) {
    checker->symbols[checker->symbol_count++] =
        (Symbol){item->span, role, item->axes, item->shift, value};
    checker->program->signature.has_blocks |= item->shift > 0;
}

static bool is_like_acc(Span name) {
    size_t stem = strlen("acc");
    return strncmp(name.start, "acc", stem) == 0 &&
           stem + strspn(name.start + stem, "0123456789") == (size_t)name.length;
}

static tw_status refuse_reserved(const Checker *checker, Span name) {
    static const char *const RESERVED[] = {"m", "n", "k", "batch", "inf", "nan"};
    const Source *source = checker->source;
    if (is_like_acc(name))
        return FAIL_AT(source, name, "'%.*s' is reserved; the products are 'acc' and 'acc2'",
                       QUOTE(name));
    if (*name.start == '_')
        return FAIL_AT(source, name, "'%.*s' is reserved, like every name that starts with '_'",
                       QUOTE(name));
    for (size_t i = 0; i < sizeof RESERVED / sizeof *RESERVED; i++) {
        if (span_is(name, RESERVED[i]))
            return FAIL_AT(source, name, "'%s' is reserved; choose another name", RESERVED[i]);
    }
    return TW_OK;
}

static bool read_built_in(Checker *checker, Span name, Value *value) {
    bool is_second = span_is(name, "acc2");
    if (is_second)
        checker->program->signature.b_count = 2;
    if (is_second || span_is(name, "acc"))
        *value = add_node(checker, (Node){.op = OP_ACC, .axes = AXES_MN, .index = is_second});
    else if (span_is(name, "inf") || span_is(name, "nan"))
        *value = add_constant(checker, span_is(name, "inf") ? INFINITY : NAN);
    else if (span_is(name, "m") || span_is(name, "n"))
        *value = add_index(checker, span_is(name, "m") ? AXES_M : AXES_N);
    else
        return false;
    return true;
}

static tw_status read_new_operand(Checker *checker, const Item *item, Value *value) {
    Signature *signature = &checker->program->signature;
    TRY(refuse_reserved(checker, item->span));
    if (signature->input_count == MAX_INPUTS)
        return FAIL_AT(checker->source, item->span, "too many operands; the limit is %d",
                       MAX_INPUTS);
    int index = signature->input_count++;
    signature->inputs[index] =
        (Port){.name = keep_name(checker, item->span), .axes = item->axes, .shift = item->shift};
    *value = add_node(checker, (Node){.op = OP_INPUT, .axes = item->axes, .index = index});
    value->shift += item->shift;
    add_symbol(checker, item, ROLE_OPERAND, *value);
    return TW_OK;
}

static tw_status check_name(Checker *checker, const Item *item, Value *value) {
    const Source *source = checker->source;
    Span name = item->span;
    if (read_built_in(checker, name, value))
        return item->indexed ? FAIL_AT(source, name, "'%.*s' takes no indices", QUOTE(name))
                             : TW_OK;
    const Symbol *symbol = find_symbol(checker, name);
    if (!symbol)
        return read_new_operand(checker, item, value);
    if (symbol->value.reduction != REDUCE_NONE)
        return FAIL_AT(source, name,
                       "'%.*s' is a reduction, which is complete only when the whole product is; "
                       "read it in a later call",
                       QUOTE(name));
    if (symbol->role == ROLE_TEMPORARY && item->indexed)
        return FAIL_AT(source, name, "'%.*s' is a temporary, so it takes no indices", QUOTE(name));
    if ((symbol->role == ROLE_OPERAND || item->indexed) &&
        (item->axes != symbol->axes || item->shift != symbol->shift))
        return FAIL_AT(source, name, "'%.*s' is %.*s%s earlier, and must be the same here",
                       QUOTE(name), QUOTE(name),
                       symbol->axes ? indices_text(symbol->axes, symbol->shift) : ", a scalar,");
    *value = symbol->value;
    return TW_OK;
}

static tw_status refuse_reduction(const Checker *checker, Value value) {
    if (value.reduction == REDUCE_NONE)
        return TW_OK;
    return FAIL_AT(checker->source, value.reduced_at,
                   "a reduction can only be stored, as in 'r[m] = %.*s(...)', with [m], [n] or []",
                   QUOTE(value.reduced_at));
}

static tw_status check_block_call(Checker *checker, const Item *item, Op op, Value *value) {
    Signature *signature = &checker->program->signature;
    const Item *width = &checker->items[item->args[1]];
    const Value terms = checker->values[item->args[0]];
    int shift = 0;
    TRY(refuse_reduction(checker, terms));
    TRY(parse_block_shift(checker->source, width->span, width->kind == ITEM_NUMBER, &shift));
    if (++checker->block_calls > MAX_BLOCK_CALLS)
        return FAIL_AT(checker->source, item->span,
                       "too many calls of block_sum and block_max; the limit is %d",
                       MAX_BLOCK_CALLS);
    signature->has_blocks = true;
    signature->reduced_columns = greater(signature->reduced_columns, 1 << shift);
    *value = add_node(checker, (Node){op, AXES_MN, .args = {terms.node}, .index = shift});
    value->shift = shift;
    return TW_OK;
}

static tw_status check_operation(Checker *checker, const Item *item, Value *value) {
    Function function = {.op = item->op};
    if (item->kind == ITEM_CALL)
        TRY(function_find(checker->source, item, &function));
    if (op_is_by_block(function.op))
        return check_block_call(checker, item, function.op, value);
    Value first = checker->values[item->args[0]];
    // A cast of a reduction chooses its output's dtype.
    if (function.cast && first.reduction != REDUCE_NONE && !first.cast) {
        *value = first;
        value->cast = function.cast;
        return TW_OK;
    }

    Node node = {.op = function.op, .dtype = function.cast};
    int shift = MOST_BLOCK_SHIFT;
    for (int i = 0; i < item->arg_count; i++) {
        shift = smaller(shift, checker->values[item->args[i]].shift);
        TRY(refuse_reduction(checker, checker->values[item->args[i]]));
        node.args[i] = checker->values[item->args[i]].node;
    }
    if (function.reduction != REDUCE_NONE) {
        *value = (Value){first.node, TW_DTYPE_DEFAULT, function.reduction, item->span, 0};
        return TW_OK;
    }
    if (node.op == OP_SCALE_OR_ZERO && checker->program->nodes[first.node].axes != AXES_NONE)
        return FAIL_AT(checker->source, item->span,
                       "the first argument of 'scale_or_zero' must be a scalar; for a tensor, "
                       "write where(s == 0, 0, s * x)");
    *value = add_node(checker, node);
    value->shift = shift;
    value->cast = function.cast;
    return TW_OK;
}

static void set_output(Checker *checker, int index, const char *name, Axes axes, Value value) {
    checker->program->signature.outputs[index] = (Port){name, axes, value.reduction, value.cast, 0};
    checker->program->results[index] = value.node;
}

static tw_status store_output(Checker *checker, const Item *item, Value value) {
    Signature *signature = &checker->program->signature;
    Span name = item->span;
    if (item->axes != AXES_MN && value.reduction == REDUCE_NONE)
        return FAIL_AT(
            checker->source, name,
            "'%.*s%s' leaves out an index, so it must be a sum(...), max(...), min(...), "
            "logsumexp(...) or argmax(...)",
            QUOTE(name), indices_text(item->axes, 0));
    if (value.shift < item->shift)
        return FAIL_AT(checker->source, name,
                       "'%.*s%s' has one value for each block, but this one can vary within a "
                       "block; store a block_sum(e, %d) or a block_max(e, %d)",
                       QUOTE(name), indices_text(item->axes, item->shift), 1 << item->shift,
                       1 << item->shift);
    if (value.reduction == REDUCE_ARGMAX && item->axes == AXES_NONE)
        return FAIL_AT(checker->source, value.reduced_at,
                       "an argmax runs along one index, so store it as '%.*s[m]' or '%.*s[n]'",
                       QUOTE(name), QUOTE(name));
    if (value.reduction == REDUCE_ARGMAX)
        signature->indices |= AXES_MN & ~item->axes;
    if (signature->output_count == MAX_OUTPUTS)
        return FAIL_AT(checker->source, name,
                       "too many stored outputs; the limit is %d, besides the main result",
                       MAX_OUTPUTS - 1);
    set_output(checker, signature->output_count++, keep_name(checker, name), item->axes, value);
    signature->outputs[signature->output_count - 1].shift = item->shift;
    // Unless a main result follows, output 0 is a blank. It shares a node, and so needs none.
    set_output(checker, 0, TW_RESULT, AXES_NONE, (Value){.node = value.node});
    add_symbol(checker, item, ROLE_STORED, value);
    return TW_OK;
}

static tw_status check_assignment(Checker *checker, const Item *item) {
    Span name = item->span;
    Value value = checker->values[item->args[0]];
    TRY(refuse_reserved(checker, name));
    if (!item->indexed || item->axes == AXES_MN)
        TRY(refuse_reduction(checker, value));
    Symbol *symbol = find_symbol(checker, name);
    if (symbol && symbol->role == ROLE_OPERAND)
        return FAIL_AT(checker->source, name,
                       "'%.*s' has been read as an operand, so it cannot be assigned; choose "
                       "another name",
                       QUOTE(name));
    if (symbol && (symbol->role == ROLE_STORED || item->indexed))
        return FAIL_AT(checker->source, name,
                       "'%.*s' is already assigned, and a stored output needs a name of its own",
                       QUOTE(name));
    if (item->indexed)
        return store_output(checker, item, value);
    if (symbol)
        symbol->value = value;
    else
        add_symbol(checker, item, ROLE_TEMPORARY, value);
    return TW_OK;
}

static tw_status check_item(Checker *checker, const Item *item, Value *value) {
    switch (item->kind) {
    case ITEM_NUMBER:
        *value = add_constant(checker, text_parse_number(item->span.start, NULL));
        return TW_OK;
    case ITEM_NAME:
        return check_name(checker, item, value);
    case ITEM_OPERATOR:
    case ITEM_CALL:
        return check_operation(checker, item, value);
    case ITEM_ASSIGNMENT:
        return check_assignment(checker, item);
    default:
        set_output(checker, 0, TW_RESULT, AXES_MN, checker->values[item->args[0]]);
        return refuse_reduction(checker, checker->values[item->args[0]]);
    }
}

tw_status expr_check(const Source *source, const Syntax *syntax, Program *program) {
    program->signature.b_count = 1;
    program->signature.output_count = 1;
    Value *values = calloc((size_t)syntax->count, sizeof *values);
    Symbol *symbols = calloc((size_t)syntax->count, sizeof *symbols);
    Checker checker = {source, program, syntax->items, values, symbols, 0, program->names, 0};
    tw_status status = values && symbols ? TW_OK : FAIL_MEMORY(source->error);
    for (int i = 0; i < syntax->count && status == TW_OK; i++)
        status = check_item(&checker, &syntax->items[i], &values[i]);
    free(values);
    free(symbols);
    return status;
}
