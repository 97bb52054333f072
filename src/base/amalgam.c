// Joins embedded source files into one text, by following their includes.
#include "base/amalgam.h"

#include "base/embedded.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_PATH = 128 };

static const char INCLUDE[] = "#include \"";

bool amalgam_omit(Amalgam *amalgam, const char *path) {
    const char *file = embedded_file(path);
    for (int i = 0; i < amalgam->count; i++)
        if (amalgam->seen[i] == file)
            return false;
    amalgam->text->failed |= !file || amalgam->count == AMALGAM_MOST_FILES;
    if (!amalgam->text->failed)
        amalgam->seen[amalgam->count++] = file;
    return !amalgam->text->failed;
}

void amalgam_add(Amalgam *amalgam, const char *path) {
    if (!amalgam_omit(amalgam, path))
        return;
    const char *file = embedded_file(path);
    for (const char *line = file; *line; line = next_line(line)) {
        if (!starts_with(line, INCLUDE))
            continue;
        const char *name = line + strlen(INCLUDE);
        char included[LONGEST_PATH];
        snprintf(included, sizeof included, "%s%.*s", starts_with(name, "device/") ? "" : "src/",
                 (int)strcspn(name, "\""), name);
        amalgam_add(amalgam, included);
    }
    text_printf(amalgam->text, "\n// ==== %s ====\n\n", path);
    for (const char *line = file; *line; line = next_line(line)) {
        if (starts_with(line, INCLUDE))
            continue;
        text_add(amalgam->text, amalgam->prefix_of ? amalgam->prefix_of(path, line) : "");
        text_add_bytes(amalgam->text, line, (size_t)(next_line(line) - line));
    }
}
