// Turns tokens into syntax: the text's structure, with no meaning given to any name.
#ifndef TW_EXPR_PARSE_H
#define TW_EXPR_PARSE_H

#include "expr/expr.h"
#include "expr/lex.h"

typedef enum {
    ITEM_NUMBER,
    ITEM_NAME,
    ITEM_OPERATOR,
    ITEM_CALL,
    ITEM_ASSIGNMENT, // of args[0], to the name
    ITEM_RESULT      // args[0] is the main result
} ItemKind;

typedef struct {
    ItemKind kind;
    Span span;    // its number, name or symbol
    Op op;        // of an operator
    bool indexed; // a name that brackets follow
    Axes axes;    // what is in them
    int shift;    // in [m,n/C], the logarithm of C
    int arg_count;
    int args[MAX_ARITY]; // earlier items; a call with too many arguments keeps only the first
} Item;

// Each item comes after its arguments, so later passes are loops and need no recursion.
typedef struct {
    Item *items;
    int count;
} Syntax;

// `syntax` starts empty, with room for an item for each token.
tw_status expr_parse(const Source *source, const Token *tokens, Syntax *syntax);

// Reads the C of block_sum(e, C) or of x[m,n/C], as its logarithm.
tw_status parse_block_shift(const Source *source, Span span, bool is_number, int *shift);

#endif
