// Text that a spreadsheet saved, cut into rows of cells.
#include "cli/csv.h"

#include <stdlib.h>
#include <string.h>

enum { ASCII_END = 0x80, NO_BREAK_SPACE = 0xA0 };

static bool starts_with(const unsigned char *bytes, size_t size, const char *start) {
    return size >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0;
}

// Returns how many bytes it took. No value that the reader uses is beyond ASCII.
static size_t read_utf16(const unsigned char *bytes, bool big_endian, char *c) {
    const unsigned unit = (unsigned)bytes[big_endian] | (unsigned)bytes[!big_endian] << 8;
    *c = (char)(unit == NO_BREAK_SPACE ? ' ' : unit < ASCII_END ? unit : '?');
    return 2;
}

static size_t read_utf8(const unsigned char *bytes, size_t size, char *c) {
    // A byte-order mark, which joined files have in the middle too, and two kinds of no-break
    // space.
    static const char *const BLANKS[] = {"\xEF\xBB\xBF", "\xC2\xA0", "\xE2\x80\xAF"};
    *c = ' ';
    for (size_t i = 0; i < sizeof BLANKS / sizeof *BLANKS; i++)
        if (starts_with(bytes, size, BLANKS[i]))
            return strlen(BLANKS[i]);
    *c = (char)*bytes;
    return 1;
}

char *csv_decode(const unsigned char *bytes, size_t size) {
    const bool big_endian = starts_with(bytes, size, "\xFE\xFF");
    const bool wide = big_endian || starts_with(bytes, size, "\xFF\xFE");
    char *text = malloc(size + 1);
    size_t length = 0;
    char previous = 0;
    for (size_t i = wide ? 2 : 0; text && i + wide < size;) {
        char c = 0;
        i += wide ? read_utf16(bytes + i, big_endian, &c) : read_utf8(bytes + i, size - i, &c);
        // DOS ends a file with a control character, and a NUL would hide the rest.
        const bool is_control = (unsigned char)c < ' ' && c != '\t' && c != '\n';
        if (c != '\n' || previous != '\r')
            text[length++] = (char)(c == '\r' ? '\n' : is_control ? ' ' : c);
        previous = c;
    }
    if (text)
        text[length] = '\0';
    return text;
}

static bool is_blank(char c, char delimiter) {
    return (c == ' ' || c == '\t') && c != delimiter;
}

// Copies what is between the quotes at `from` to *to. Returns what follows them, or NULL.
static char *take_quoted(char *from, char **to, int *line) {
    for (from++; *from != '"' || from[1] == '"'; from++) {
        if (!*from)
            return NULL;
        *line += *from == '\n';
        from += *from == '"';
        *(*to)++ = *from;
    }
    return from + 1;
}

bool csv_take_row(char **rest, char delimiter, CsvRow *row, int *line) {
    char *from = *rest;
    row->count = 0;
    for (char ending = delimiter; ending == delimiter;) {
        while (is_blank(*from, delimiter))
            from++;
        char *cell = from;
        char *end = from;
        if (*from == '"' && !(from = take_quoted(from, &end, line)))
            return false;
        while (*from && *from != delimiter && *from != '\n')
            *end++ = *from++;
        ending = *from;
        from += ending != '\0';
        row->ends_line = ending == '\n';
        while (end > cell && is_blank(end[-1], 0))
            end--;
        *end = '\0';
        if (row->count < MAX_CELLS)
            row->cells[row->count++] = cell + strspn(cell, " \t");
    }
    ++*line;
    *rest = from;
    return true;
}
