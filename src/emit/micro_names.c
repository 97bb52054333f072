// Finds the names in device code, so that a header takes only what it uses, and under its own
// prefix. It leans on the files' style: a declaration starts a line, a blank line ends it, and only
// constants, macros and types start with a capital.
#include "emit/micro_names.h"

#include "base/embedded.h"

#include <string.h>

typedef struct {
    const char *start;
    size_t length; // 0 if there is none
} Name;

static bool is_capital(char c) {
    return c >= 'A' && c <= 'Z';
}

static bool is_word_character(char c) {
    return is_capital(c) || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
}

static bool same_name(Name a, Name b) {
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

// The first word from `text` on that is in no comment or string.
static Name next_word(const char *text) {
    while (*text && !is_word_character(*text)) {
        if (*text == '"')
            text += 1 + strcspn(text + 1, "\"");
        text = starts_with(text, "//") ? next_line(text) : text + (*text != '\0');
    }
    Name word = {text, 0};
    while (is_word_character(text[word.length]))
        word.length++;
    return word;
}

static Name word_after(Name word) {
    return next_word(word.start + word.length);
}

static Name macro_name(const char *line) {
    return starts_with(line, "#define ") ? word_after(next_word(line)) : (Name){line, 0};
}

// Of the macro, function or type that this line declares.
static Name declared_name(const char *line) {
    const bool is_type = starts_with(line, "typedef ") || starts_with(line, "} ");
    if (!is_type && !starts_with(line, "DEVICE "))
        return macro_name(line);
    const char *end = line + strcspn(line, is_type ? ";\n" : "(\n");
    const char *start = end;
    while (*end != '\n' && is_word_character(start[-1]))
        start--;
    return (Name){start, (size_t)(end - start)};
}

// ---- Only what is used ----

static bool mentions(const char *code, Name name) {
    Name word = next_word(code);
    while (word.length > 0 && !same_name(word, name))
        word = word_after(word);
    return word.length > 0;
}

static bool paragraph_is_needed(const char *start, const char *end, const char *offered,
                                const char *code) {
    for (const char *line = start; line < end; line = next_line(line)) {
        const Name name = declared_name(line);
        if (starts_with(line, "enum ") ||
            (name.length > 0 && (mentions(offered, name) || mentions(code, name))))
            return true;
    }
    return false;
}

static void prepend(const char *start, size_t size, Text *code) {
    Text both = {.failed = code->failed};
    text_add_bytes(&both, start, size);
    text_add_bytes(&both, code->data, code->size);
    text_free(code);
    *code = both;
}

// Backwards, since what is kept may itself need an earlier paragraph.
void prepend_needed(const char *path, const char *offered, Text *code) {
    const size_t size = code->size;
    const char *file = embedded_file(path);
    const char *end = file + strlen(file);
    for (const char *start = end - 1; start > file && !code->failed; start--) {
        if (start[-1] != '\n' || start[0] != '\n' || start[1] == ' ')
            continue;
        if (paragraph_is_needed(start, end, offered, code->data))
            prepend(start, (size_t)(end - start), code);
        end = start;
    }
    if (code->size == size)
        return;
    Text title = {0};
    text_printf(&title, "\n// ==== %s ====\n", path);
    code->failed |= title.failed;
    prepend(title.data, title.size, code);
    text_free(&title);
}

// ---- The prefix ----

// `declared` lists the names, each with a space on both sides.
static bool is_listed(const Text *declared, Name name) {
    const char *end = declared->data + declared->size;
    for (const char *at = declared->data; at + name.length + 1 < end; at = strchr(at + 1, ' '))
        if (at[name.length + 1] == ' ' && memcmp(at + 1, name.start, name.length) == 0)
            return true;
    return false;
}

void add_prefixed(const char *prefix, const char *code, Text *header) {
    Text declared = {0};
    Text undefines = {0};
    text_add(&declared, " ");
    for (const char *line = code; *line && !declared.failed; line = next_line(line)) {
        const Name name = declared_name(line);
        if (name.length == 0 || is_listed(&declared, name))
            continue;
        text_printf(&declared, "%.*s ", (int)name.length, name.start);
        if (macro_name(line).length > 0)
            text_printf(&undefines, "#undef %s_%.*s\n", prefix, (int)name.length, name.start);
    }
    header->failed |= declared.failed || undefines.failed;
    for (Name word = next_word(code); word.length > 0 && !header->failed; word = word_after(word)) {
        if (is_capital(*word.start) || is_listed(&declared, word)) {
            text_add_bytes(header, code, (size_t)(word.start - code));
            text_printf(header, "%s_", prefix);
            code = word.start;
        }
    }
    text_printf(header, "%s\n%s", code, undefines.data ? undefines.data : "");
    text_free(&declared);
    text_free(&undefines);
}
