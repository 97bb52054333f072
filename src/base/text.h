// A growing string. Running out of memory is sticky, so that writers check once, at the end.
#ifndef TW_BASE_TEXT_H
#define TW_BASE_TEXT_H

#include "base/error.h"

#include <stdbool.h>
#include <string.h>

// Start from {0}. `data` ends in a NUL once anything has been added.
typedef struct {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} Text;

void text_add(Text *text, const char *string);
void text_add_bytes(Text *text, const void *bytes, size_t size);

// Not for %f, %g or %a, which follow the locale: use the two below.
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_add_fixed(Text *text, double value, int decimals);
// The shortest decimal that reads back as `value`, or inf, -inf or nan.
void text_add_number(Text *text, double value);

// strtod, whatever the locale.
double text_parse_number(const char *string, const char **end);

// TW_ERROR_MEMORY, and the text freed, if anything was lost.
tw_status text_check(Text *text, tw_error *error);
void text_free(Text *text);

static inline bool starts_with(const char *string, const char *start) {
    return strncmp(string, start, strlen(start)) == 0;
}

// Just past the next newline, or else the string's end.
static inline const char *next_line(const char *string) {
    string += strcspn(string, "\n");
    return string + (*string == '\n');
}

#endif
