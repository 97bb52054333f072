// Cuts an epilogue's text into tokens.
#ifndef TW_EXPR_LEX_H
#define TW_EXPR_LEX_H

#include "expr/source.h"

typedef enum {
    TOKEN_END,
    TOKEN_SEPARATOR, // a semicolon, or a newline outside brackets
    TOKEN_NUMBER,
    TOKEN_NAME,
    TOKEN_SYMBOL
} TokenKind;

typedef struct {
    TokenKind kind;
    Span span;
} Token;

// `tokens` has room for one token for each byte of the text, and for the TOKEN_END after them.
tw_status expr_lex(const Source *source, Token *tokens);

#endif
