// Errors that point into an epilogue's text.
#include "expr/source.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    REASON_SIZE = 512,
    PLACE_SIZE = 48,
    CONTEXT_BYTES = 48, // of a long line, on each side of the caret
    EXCERPT_SIZE = 2 * CONTEXT_BYTES + 1
};

bool spans_equal(Span a, Span b) {
    return a.length == b.length && memcmp(a.start, b.start, (size_t)a.length) == 0;
}

bool span_is(Span span, const char *string) {
    return spans_equal(span, (Span){string, (int)strlen(string)});
}

// Copies one character for each byte, all printable, so that the caret lines up and the message is
// valid in any encoding. Returns whether the line goes on.
static bool copy_excerpt(const char *from, char excerpt[EXCERPT_SIZE]) {
    int length = 0;
    for (; length < EXCERPT_SIZE - 1 && !strchr("\r\n", from[length]); length++) {
        excerpt[length] = from[length];
        if (from[length] < ' ' || from[length] > '~')
            excerpt[length] = from[length] == '\t' ? ' ' : '?';
    }
    excerpt[length] = '\0';
    return !strchr("\r\n", from[length]);
}

void source_error(const Source *source, Span at, const char *format, ...) {
    char reason[REASON_SIZE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(reason, sizeof reason, format, args);
    va_end(args);

    int line = 1;
    const char *line_start = source->text;
    for (const char *next = source->text; next < at.start; next++) {
        if (*next == '\n') {
            line++;
            line_start = next + 1;
        }
    }
    int column = (int)(at.start - line_start) + 1;
    char place[PLACE_SIZE];
    if (strchr(source->text, '\n'))
        (void)snprintf(place, sizeof place, "line %d, column %d", line, column);
    else
        (void)snprintf(place, sizeof place, "column %d", column);

    bool cut = column > CONTEXT_BYTES + 1;
    const char *lead = cut ? "..." : "";
    int before = cut ? CONTEXT_BYTES : column - 1;
    char excerpt[EXCERPT_SIZE];
    bool goes_on = copy_excerpt(at.start - before, excerpt);
    error_set(source->error, "epilogue, %s: %s\n    %s%s%s\n    %*s^", place, reason, lead, excerpt,
              goes_on ? "..." : "", (int)strlen(lead) + before, "");
}
