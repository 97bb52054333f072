// An epilogue's text, its limits, and errors that point into it.
#ifndef TW_EXPR_SOURCE_H
#define TW_EXPR_SOURCE_H

#include "base/error.h"

#include <stdbool.h>

enum { MAX_SOURCE_BYTES = 32768, MAX_OPERATIONS = 1024, MAX_NESTING = 128, MAX_QUOTED_BYTES = 64 };

typedef struct {
    const char *text;
    tw_error *error;
} Source;

// A stretch of the text.
typedef struct {
    const char *start;
    int length;
} Span;

// The arguments of a "%.*s" that quotes a span.
#define QUOTE(span) \
    ((span).length < MAX_QUOTED_BYTES ? (span).length : MAX_QUOTED_BYTES), (span).start

bool span_is(Span span, const char *string);
bool spans_equal(Span a, Span b);

// Writes the message with its column, then the line of text and a caret under `at`.
void source_error(const Source *source, Span at, const char *format, ...) PRINTF_LIKE(3, 4);

#define FAIL_AT(source, at, ...) (source_error(source, at, __VA_ARGS__), TW_ERROR_VALUE)

#endif
