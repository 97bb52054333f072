// Copies the launcher's own source, which the library carries, into an export.
#include "base/amalgam.h"
#include "base/embedded.h"
#include "export/parts.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define STANDALONE "src/export/standalone/"

enum { LONGEST_PATH = 128 };

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

// A function that is first declared static stays so, however it is then defined.
static bool is_prototype(const char *line) {
    return isalpha((unsigned char)*line) && !starts_with(line, "static ") &&
           !starts_with(line, "typedef ") && !starts_with(line, "DEVICE ") &&
           line[strcspn(line, "({\n")] == '(';
}

static const char *linkage_of(const char *path, const char *line) {
    return ends_with(path, ".h") && is_prototype(line) ? "static " : "";
}

void text_add_launcher(Text *source) {
    Amalgam amalgam = {.text = source, .prefix_of = linkage_of};
    // Not every helper of the headers is used here.
    text_add(source, "\n#pragma GCC diagnostic ignored \"-Wunused-function\"\n");
    for (const char *const *path = EMBEDDED_PATHS; *path; path++)
        if (starts_with(*path, "src/") && ends_with(*path, ".c"))
            amalgam_add(&amalgam, *path);
}

void text_add_template(const char *file, const char *const words[][2], Text *text) {
    char path[LONGEST_PATH];
    snprintf(path, sizeof path, STANDALONE "%s", file);
    const char *rest = embedded_file(path);
    text->failed |= !rest;
    while (rest && *rest) {
        int found = 0;
        while (words[found][0] && !starts_with(rest, words[found][0]))
            found++;
        const char *const *word = words[found];
        if (*word)
            text_add(text, word[1]);
        else
            text_add_bytes(text, rest, 1);
        rest += *word ? strlen(*word) : 1;
    }
}
