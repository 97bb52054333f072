// Cuts an epilogue's text into tokens. <ctype.h> follows the locale, so it is not used.
#include "expr/lex.h"

#include "base/text.h"

#include <string.h>

// Where one begins another, the longer comes first.
static const char *const SYMBOLS[] = {"<=", ">=", "==", "!=", "<", ">", "=", "+",
                                      "-",  "*",  "/",  "(",  ")", "[", "]", ","};

// Operators of other languages, and what to write instead.
static const struct {
    const char *symbol;
    const char *advice;
} FOREIGN[] = {
    {"**", "write x * x, sqrt(x) or exp(y * log(x))"},
    {"^", "write x * x, sqrt(x) or exp(y * log(x))"},
    {"//", "divide with '/', and start a comment with '#'"},
    {"?", "write where(condition, x, y)"},
    {"&", "comparisons give 1 or 0, so multiply them"},
    {"|", "comparisons give 1 or 0, so take their maximum"},
    {"@", "the product is 'acc'"},
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_word_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c);
}

static const char *skip_digits(const char *next) {
    while (is_digit(*next))
        next++;
    return next;
}

static const char *skip_blanks(const char *next, bool in_brackets) {
    for (;;) {
        next += strspn(next, in_brackets ? " \t\r\n" : " \t\r");
        if (*next != '#')
            return next;
        next += strcspn(next, "\n");
    }
}

// number = (digits ["." [digits]] | "." digits) [("e" | "E") ["+" | "-"] digits]
static tw_status lex_number(const Source *source, Span *span) {
    const char *next = skip_digits(span->start);
    if (*next == '.')
        next = skip_digits(next + 1);
    if (*next == 'e' || *next == 'E') {
        const char *exponent = next + (next[1] == '+' || next[1] == '-' ? 2 : 1);
        if (is_digit(*exponent))
            next = skip_digits(exponent);
    }
    const char *end = next;
    while (is_word_character(*end) || *end == '.')
        end++;
    span->length = (int)(end - span->start);
    if (end != next)
        return FAIL_AT(source, *span, "'%.*s' is not a number; write one like 2, 0.5 or 1e-3",
                       QUOTE(*span));
    return TW_OK;
}

static tw_status lex_symbol(const Source *source, Span *span) {
    for (size_t i = 0; i < sizeof FOREIGN / sizeof *FOREIGN; i++) {
        if (starts_with(span->start, FOREIGN[i].symbol))
            return FAIL_AT(source, *span, "there is no operator '%s'; %s", FOREIGN[i].symbol,
                           FOREIGN[i].advice);
    }
    for (size_t i = 0; i < sizeof SYMBOLS / sizeof *SYMBOLS; i++) {
        if (starts_with(span->start, SYMBOLS[i])) {
            span->length = (int)strlen(SYMBOLS[i]);
            return TW_OK;
        }
    }
    unsigned char byte = (unsigned char)*span->start;
    if (byte > ' ' && byte <= '~')
        return FAIL_AT(source, *span, "unexpected character '%c'", byte);
    return FAIL_AT(source, *span,
                   "unexpected byte 0x%02x; outside comments, an epilogue is plain ASCII", byte);
}

static tw_status lex_token(const Source *source, const char *start, Token *token) {
    token->span = (Span){start, 0};
    if (is_digit(*start) || (*start == '.' && is_digit(start[1]))) {
        token->kind = TOKEN_NUMBER;
        return lex_number(source, &token->span);
    }
    if (is_word_character(*start)) {
        token->kind = TOKEN_NAME;
        while (is_word_character(start[token->span.length]))
            token->span.length++;
        return TW_OK;
    }
    if (*start == ';' || *start == '\n') {
        token->kind = TOKEN_SEPARATOR;
        token->span.length = 1;
        return TW_OK;
    }
    token->kind = TOKEN_SYMBOL;
    return lex_symbol(source, &token->span);
}

tw_status expr_lex(const Source *source, Token *tokens) {
    int open_brackets = 0;
    const char *next = skip_blanks(source->text, false);
    for (; *next; tokens++) {
        TRY(lex_token(source, next, tokens));
        open_brackets += (*next == '(' || *next == '[') - (*next == ')' || *next == ']');
        next = skip_blanks(next + tokens->span.length, open_brackets > 0);
    }
    *tokens = (Token){TOKEN_END, {next, 0}};
    return TW_OK;
}
