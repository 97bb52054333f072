// Errors that point into an epilogue's text, and guesses at what a wrong word should be.
#include "expr/source.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    REASON_SIZE = 512,
    PLACE_SIZE = 48,
    CONTEXT_BYTES = 48, // of a long line, on each side of the caret
    EXCERPT_SIZE = 2 * CONTEXT_BYTES + 1,
    LONGEST_WORD = 24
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

static bool same_letter(char a, char b) {
    return (a >= 'A' && a <= 'Z' ? a - 'A' + 'a' : a) == b;
}

static int smaller(int a, int b) {
    return a < b ? a : b;
}

// How many letters must be added, dropped, changed or swapped with a neighbour. Case is free.
static int count_slips(Span word, const char *target) {
    int length = smaller((int)strlen(target), LONGEST_WORD);
    int slips[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (int i = 0; i <= word.length; i++) {
        for (int j = 0; j <= length; j++) {
            if (i == 0 || j == 0) {
                slips[i][j] = i + j;
                continue;
            }
            int changed = slips[i - 1][j - 1] + !same_letter(word.start[i - 1], target[j - 1]);
            slips[i][j] = smaller(changed, smaller(slips[i - 1][j], slips[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(word.start[i - 1], target[j - 2]) &&
                same_letter(word.start[i - 2], target[j - 1]))
                slips[i][j] = smaller(slips[i][j], slips[i - 2][j - 2] + 1);
        }
    }
    return slips[word.length][length];
}

const char *span_nearest(Span word, const char *const *candidates, int count) {
    const char *nearest = NULL;
    int fewest = word.length > 4 ? 3 : 2; // too many for a word of this length
    for (int i = 0; i < count && word.length <= LONGEST_WORD; i++) {
        int slips = count_slips(word, candidates[i]);
        if (slips < fewest) {
            fewest = slips;
            nearest = candidates[i];
        }
    }
    return nearest;
}
