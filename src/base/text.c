// A growing string, and numbers to and from text that ignore the host program's locale.
#include "base/text.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 256, NUMBER_SIZE = 32 };

// Makes room for `extra` more bytes and a NUL.
static bool reserve(Text *text, size_t extra) {
    if (text->failed || extra >= SIZE_MAX / 2 - text->size) {
        text->failed = true;
        return false;
    }
    size_t needed = text->size + extra + 1;
    if (needed <= text->capacity)
        return true;
    size_t capacity = text->capacity ? text->capacity * 2 : FIRST_CAPACITY;
    if (capacity < needed)
        capacity = needed;
    char *data = realloc(text->data, capacity);
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    text->capacity = capacity;
    return true;
}

void text_add_bytes(Text *text, const void *bytes, size_t size) {
    if (!reserve(text, size))
        return;
    if (size > 0)
        memcpy(text->data + text->size, bytes, size);
    text->size += size;
    text->data[text->size] = '\0';
}

void text_add(Text *text, const char *string) {
    text_add_bytes(text, string, strlen(string));
}

void text_printf(Text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (size < 0 || !reserve(text, (size_t)size)) {
        text->failed = true;
        return;
    }
    va_start(args, format);
    (void)vsnprintf(text->data + text->size, (size_t)size + 1, format, args);
    va_end(args);
    text->size += (size_t)size;
}

// Switches this thread alone to the "C" locale. Returns what to give to leave_c_locale.
static locale_t enter_c_locale(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

static void leave_c_locale(locale_t previous) {
    if (previous)
        freelocale(uselocale(previous));
}

void text_add_fixed(Text *text, double value, int decimals) {
    locale_t previous = enter_c_locale();
    text_printf(text, "%.*f", decimals, value);
    leave_c_locale(previous);
}

void text_add_number(Text *text, double value) {
    if (!isfinite(value)) {
        const char *infinity = value < 0 ? "-inf" : "inf";
        text_add(text, isnan(value) ? "nan" : infinity);
        return;
    }
    // %g would write 100 as 1e+02.
    if (value == trunc(value) && fabs(value) < 1e15) {
        text_add_fixed(text, value, 0);
        return;
    }
    char number[NUMBER_SIZE];
    locale_t previous = enter_c_locale();
    for (int digits = 1; digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(number, sizeof number, "%.*g", digits, value);
        if (strtod(number, NULL) == value)
            break;
    }
    leave_c_locale(previous);
    text_add(text, number);
}

double text_parse_number(const char *string, const char **end) {
    char *stop = NULL;
    locale_t previous = enter_c_locale();
    double value = strtod(string, &stop);
    leave_c_locale(previous);
    if (end)
        *end = stop;
    return value;
}

tw_status text_check(Text *text, tw_error *error) {
    if (!text->failed)
        return TW_OK;
    text_free(text);
    return FAIL_MEMORY(error);
}

void text_free(Text *text) {
    free(text->data);
    *text = (Text){0};
}
