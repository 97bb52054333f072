// A recursive-descent parser, with one function for each rule of the grammar. Each leaves what it
// parsed as the last item.
#include "expr/parse.h"

typedef struct {
    const Source *source;
    const Token *token; // the next one
    Syntax *syntax;
    int nesting;
    int operations;
} Parser;

static tw_status parse_expression(Parser *parser);

static bool take(Parser *parser, const char *spelling) {
    bool found = span_is(parser->token->span, spelling);
    if (found)
        parser->token++;
    return found;
}

static tw_status fail_expecting(const Parser *parser, const char *wanted) {
    Span span = parser->token->span;
    if (parser->token->kind == TOKEN_END || *span.start == '\n')
        return FAIL_AT(parser->source, span, "expected %s, but the %s ends", wanted,
                       *span.start ? "line" : "text");
    return FAIL_AT(parser->source, span, "expected %s, not '%.*s'", wanted, QUOTE(span));
}

static int last_item(const Parser *parser) {
    return parser->syntax->count - 1;
}

static tw_status add_item(Parser *parser, Item item) {
    bool is_operation = item.kind == ITEM_OPERATOR || item.kind == ITEM_CALL;
    if (is_operation && ++parser->operations > MAX_OPERATIONS)
        return FAIL_AT(parser->source, item.span,
                       "too many operations; the limit is %d operators and calls", MAX_OPERATIONS);
    parser->syntax->items[parser->syntax->count++] = item;
    return TW_OK;
}

// The binary operator from `first` to `last` that the next token spells, or else OP_COUNT.
static Op peek_operator(const Parser *parser, Op first, Op last) {
    for (int op = (int)first; op <= (int)last; op++) {
        if (span_is(parser->token->span, OPS[op].symbol))
            return (Op)op;
    }
    return OP_COUNT;
}

// Takes an operator and its right operand. The left one is the last item.
static tw_status finish_binary(Parser *parser, Op op, tw_status (*parse_operand)(Parser *)) {
    Item item = {.kind = ITEM_OPERATOR, .span = parser->token->span, .op = op, .arg_count = 2};
    item.args[0] = last_item(parser);
    parser->token++;
    TRY(parse_operand(parser));
    item.args[1] = last_item(parser);
    return add_item(parser, item);
}

tw_status parse_block_shift(const Source *source, Span span, bool is_number, int *shift) {
    for (*shift = 1; is_number && *shift <= MOST_BLOCK_SHIFT; ++*shift)
        if (text_parse_number(span.start, NULL) == 1 << *shift)
            return TW_OK;
    return FAIL_AT(source, span, "a block's columns must be written as 2, 4, 8, 16, 32, 64 or 128");
}

// reference = name ["[" ["m" | "n" | "m" "," "n" ["/" number]] "]"]
static tw_status parse_reference(Parser *parser, Item *item) {
    item->span = parser->token->span;
    parser->token++;
    item->indexed = take(parser, "[");
    if (!item->indexed)
        return TW_OK;
    bool has_m = take(parser, "m");
    bool wants_n = has_m && take(parser, ",");
    bool has_n = (wants_n || !has_m) && take(parser, "n");
    item->axes = (Axes)((has_m ? AXES_M : 0) | (has_n ? AXES_N : 0));
    if (item->axes == AXES_MN && take(parser, "/")) {
        TRY(parse_block_shift(parser->source, parser->token->span,
                              parser->token->kind == TOKEN_NUMBER, &item->shift));
        parser->token++;
    }
    if ((wants_n && !has_n) || !take(parser, "]"))
        return fail_expecting(parser, "the indices [m], [n], [m,n], [m,n/C] or []");
    return TW_OK;
}

// call = name "(" [expression {"," expression}] ")"
static tw_status parse_call(Parser *parser) {
    Item item = {.kind = ITEM_CALL, .span = parser->token->span};
    parser->token += 2;
    if (take(parser, ")"))
        return add_item(parser, item);
    do {
        TRY(parse_expression(parser));
        if (item.arg_count < MAX_ARITY)
            item.args[item.arg_count] = last_item(parser);
        item.arg_count++;
    } while (take(parser, ","));
    return take(parser, ")") ? add_item(parser, item) : fail_expecting(parser, "',' or ')'");
}

// primary = number | call | reference | "(" expression ")"
static tw_status parse_primary(Parser *parser) {
    const Token *token = parser->token;
    if (token->kind == TOKEN_NUMBER) {
        parser->token++;
        return add_item(parser, (Item){.kind = ITEM_NUMBER, .span = token->span});
    }
    if (token->kind == TOKEN_NAME && span_is(token[1].span, "("))
        return parse_call(parser);
    if (token->kind == TOKEN_NAME) {
        Item item = {.kind = ITEM_NAME};
        TRY(parse_reference(parser, &item));
        return add_item(parser, item);
    }
    if (!take(parser, "("))
        return fail_expecting(parser, "a number, a name or '('");
    TRY(parse_expression(parser));
    return take(parser, ")") ? TW_OK : fail_expecting(parser, "')'");
}

// signed = {"+" | "-"} primary
static tw_status parse_signed(Parser *parser) {
    Item negation = {.kind = ITEM_OPERATOR, .span = parser->token->span, .op = OP_NEG};
    bool negative = false;
    for (Op op; (op = peek_operator(parser, OP_ADD, OP_SUB)) != OP_COUNT; parser->token++)
        negative ^= op == OP_SUB;
    TRY(parse_primary(parser));
    negation.args[negation.arg_count++] = last_item(parser);
    return negative ? add_item(parser, negation) : TW_OK;
}

// product = signed {("*" | "/") signed}
static tw_status parse_product(Parser *parser) {
    TRY(parse_signed(parser));
    for (Op op; (op = peek_operator(parser, OP_MUL, OP_DIV)) != OP_COUNT;)
        TRY(finish_binary(parser, op, parse_signed));
    return TW_OK;
}

// sum = product {("+" | "-") product}
static tw_status parse_sum(Parser *parser) {
    TRY(parse_product(parser));
    for (Op op; (op = peek_operator(parser, OP_ADD, OP_SUB)) != OP_COUNT;)
        TRY(finish_binary(parser, op, parse_product));
    return TW_OK;
}

// expression = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
static tw_status parse_expression(Parser *parser) {
    // All recursion passes through here, so this bounds the stack.
    if (parser->nesting++ > MAX_NESTING)
        return FAIL_AT(parser->source, parser->token->span,
                       "nested too deeply; the limit is %d levels of parentheses", MAX_NESTING);
    TRY(parse_sum(parser));
    Op op = peek_operator(parser, OP_LT, OP_NE);
    if (op != OP_COUNT)
        TRY(finish_binary(parser, op, parse_sum));
    if (peek_operator(parser, OP_LT, OP_NE) != OP_COUNT)
        return FAIL_AT(parser->source, parser->token->span,
                       "comparisons do not chain; write (a < b) * (b < c)");
    parser->nesting--;
    return TW_OK;
}

// statement = [reference "="] expression
static tw_status parse_statement(Parser *parser) {
    const Token *start = parser->token;
    Item item = {.kind = ITEM_ASSIGNMENT};
    if (start->kind == TOKEN_NAME)
        TRY(parse_reference(parser, &item));
    if (start->kind != TOKEN_NAME || !take(parser, "=")) {
        parser->token = start;
        item = (Item){.kind = ITEM_RESULT, .span = start->span};
    }
    TRY(parse_expression(parser));
    if (span_is(parser->token->span, "="))
        return FAIL_AT(parser->source, parser->token->span,
                       "only a name can be assigned; did you mean '=='?");
    if (parser->token->kind != TOKEN_SEPARATOR && parser->token->kind != TOKEN_END)
        return fail_expecting(parser, "an operator or ';'");
    item.args[item.arg_count++] = last_item(parser);
    return add_item(parser, item);
}

// epilogue = {[statement] separator} [statement], in which only the last statement may assign
// nothing
tw_status expr_parse(const Source *source, const Token *tokens, Syntax *syntax) {
    Parser parser = {.source = source, .token = tokens, .syntax = syntax};
    const Item *statement = NULL;
    while (parser.token->kind != TOKEN_END) {
        if (parser.token->kind == TOKEN_SEPARATOR) {
            parser.token++;
            continue;
        }
        if (statement && statement->kind == ITEM_RESULT)
            return FAIL_AT(source, statement->span,
                           "only the last statement is the result; give this one a name, or put "
                           "parentheses round an expression of several lines");
        TRY(parse_statement(&parser));
        statement = &syntax->items[last_item(&parser)];
    }
    if (!statement || (statement->kind != ITEM_RESULT && !statement->indexed))
        return FAIL_AT(source, parser.token->span,
                       "there is no main result; end with an expression, such as 'acc', or with a "
                       "stored output, such as 'r[m] = sum(acc)'");
    return TW_OK;
}
