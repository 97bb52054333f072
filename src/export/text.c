// Copies the launcher's own source, which the library carries, into an export.
#include "base/embedded.h"
#include "export/parts.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define STANDALONE "src/export/standalone/"

enum { MOST_FILES = 64, LONGEST_PATH = 128 };

typedef struct {
    Text *source;
    int count;
    const char *texts[MOST_FILES]; // those that have been added
} Amalgam;

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

// A function that is first declared static stays so, however it is then defined.
static bool is_prototype(const char *line) {
    return isalpha((unsigned char)*line) && !starts_with(line, "static ") &&
           !starts_with(line, "typedef ") && !starts_with(line, "DEVICE ") &&
           line[strcspn(line, "({\n")] == '(';
}

static void add_file(Amalgam *amalgam, const char *path) {
    static const char INCLUDE[] = "#include \"";
    const char *line = embedded_file(path);
    for (int i = 0; i < amalgam->count; i++)
        if (amalgam->texts[i] == line)
            return;
    if (!line || amalgam->count == MOST_FILES) {
        amalgam->source->failed = true;
        return;
    }
    amalgam->texts[amalgam->count++] = line;
    text_printf(amalgam->source, "\n// ==== %s ====\n\n", path);
    for (size_t length = 0; *line; line += length) {
        length = strcspn(line, "\n");
        length += line[length] == '\n';
        if (starts_with(line, INCLUDE)) {
            const char *name = line + strlen(INCLUDE);
            char included[LONGEST_PATH];
            snprintf(included, sizeof included, "%s%.*s",
                     starts_with(name, "device/") ? "" : "src/", (int)strcspn(name, "\""), name);
            add_file(amalgam, included);
            continue;
        }
        if (ends_with(path, ".h") && is_prototype(line))
            text_add(amalgam->source, "static ");
        text_add_bytes(amalgam->source, line, length);
    }
}

void text_add_launcher(Text *source) {
    Amalgam amalgam = {.source = source};
    // Not every helper of the headers is used here.
    text_add(source, "\n#pragma GCC diagnostic ignored \"-Wunused-function\"\n");
    for (const char *const *path = EMBEDDED_PATHS; *path; path++)
        if (starts_with(*path, "src/") && ends_with(*path, ".c"))
            add_file(&amalgam, *path);
}

void text_add_template(const char *file, const char *const *words, Text *text) {
    char path[LONGEST_PATH];
    snprintf(path, sizeof path, STANDALONE "%s", file);
    const char *rest = embedded_file(path);
    text->failed |= !rest;
    while (rest && *rest) {
        const char *const *word = words;
        while (*word && !starts_with(rest, *word))
            word += 2;
        if (*word)
            text_add(text, word[1]);
        else
            text_add_bytes(text, rest, 1);
        rest += *word ? strlen(*word) : 1;
    }
}
