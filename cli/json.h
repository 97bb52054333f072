// Printing JSON's strings and numbers.
#ifndef TW_CLI_JSON_H
#define TW_CLI_JSON_H

#include <math.h>
#include <stdio.h>

static inline void json_print_string(const char *string) {
    putchar('"');
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c < ' ')
            printf("\\u%04x", *c);
        else
            printf(*c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
    }
    putchar('"');
}

// These print a member that is not its object's first.
static inline void json_add_string(const char *key, const char *value) {
    printf(", \"%s\": ", key);
    json_print_string(value);
}

static inline void json_add_number(const char *key, double value) {
    if (isfinite(value))
        printf(value == rint(value) ? ", \"%s\": %.0f" : ", \"%s\": %.6g", key, value);
    else
        printf(", \"%s\": null", key);
}

#endif
