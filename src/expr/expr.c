// Runs the epilogue compiler's passes in order.
#include "base/stack.h"
#include "expr/passes.h"

#include <stdlib.h>
#include <string.h>

// The parser takes about 500 bytes of stack for each level of parentheses.
enum { MOST_LEVELS_IN_PLACE = 16 };

typedef struct {
    const Source *source;
    const Token *tokens;
    Syntax *syntax;
} Parsing;

static bool nests_deeply(const Token *token) {
    int depth = 0;
    for (; token->kind != TOKEN_END && depth <= MOST_LEVELS_IN_PLACE; token++)
        depth += span_is(token->span, "(") - span_is(token->span, ")");
    return depth > MOST_LEVELS_IN_PLACE;
}

static tw_status parse(void *context) {
    const Parsing *parsing = context;
    return expr_parse(parsing->source, parsing->tokens, parsing->syntax);
}

static tw_status read_syntax(const Source *source, size_t length, Syntax *syntax) {
    Token *tokens = calloc(length + 1, sizeof *tokens);
    // A statement has an item of its own, for which the token that ends it makes room.
    syntax->items = calloc(length + 1, sizeof *syntax->items);
    tw_status status =
        tokens && syntax->items ? expr_lex(source, tokens) : FAIL_MEMORY(source->error);
    Parsing parsing = {source, tokens, syntax};
    if (status == TW_OK)
        status =
            nests_deeply(tokens) ? on_large_stack(parse, &parsing, source->error) : parse(&parsing);
    free(tokens);
    return status;
}

static tw_status run_passes(const Source *source, Syntax *syntax, Program *program) {
    size_t length = strnlen(source->text, MAX_SOURCE_BYTES + 1);
    if (length > MAX_SOURCE_BYTES)
        return FAIL(source->error, TW_ERROR_VALUE, "epilogue: too long; the limit is %d bytes",
                    MAX_SOURCE_BYTES);
    TRY(read_syntax(source, length, syntax));
    program->nodes = calloc((size_t)syntax->count, sizeof *program->nodes);
    program->names = malloc(length + 1);
    if (!program->nodes || !program->names)
        return FAIL_MEMORY(source->error);
    TRY(expr_check(source, syntax, program));
    TRY(expr_simplify(program, source->error));
    return expr_place(program, source->error);
}

tw_status expr_compile(const char *text, tw_dtype arithmetic, Program **program, tw_error *error) {
    *program = NULL;
    Program *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return FAIL_MEMORY(error);
    fresh->arithmetic = arithmetic;
    Source source = {text ? text : "acc", error};
    Syntax syntax = {0};
    tw_status status = run_passes(&source, &syntax, fresh);
    free(syntax.items);
    if (status == TW_OK)
        *program = fresh;
    else
        expr_free(fresh);
    return status;
}

void expr_free(Program *program) {
    if (!program)
        return;
    free(program->nodes);
    free(program->names);
    free(program);
}

bool expr_is_identity(const Program *program) {
    const Node *result = &program->nodes[program->results[0]];
    return program->signature.output_count == 1 && result->op == OP_ACC && result->index == 0;
}
