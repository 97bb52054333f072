// Reads a shapes file. A cell is read as the flag of the same name is, once it has been relieved of
// what spreadsheets add.
#include "cli/shapes.h"

#include "cli/csv.h"
#include "cli/status.h"
#include "cli/values.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define DELIMITERS ",;\t|"

typedef enum { CELL_NUMBER, CELL_WORD, CELL_DTYPE, CELL_EPILOGUE, CELL_TEXT } CellType;

typedef struct {
    const char *name;
    CellType type;
    const ValueKind *kind;
    size_t offset; // of its field in a Shape
} Column;

static bool read_size(const char *text, void *field) {
    return !strchr(text, '.') && VALUE_SIZE.read(text, field);
}

static bool read_max_sms(const char *text, void *field) {
    *(int32_t *)field = 0;
    return strcmp(text, "0") == 0 || VALUE_COUNT.read(text, field);
}

static bool read_flag(const char *text, void *field) {
    static const char *const WORDS[] = {"0", "1", "false", "true", "no", "yes"};
    for (size_t i = 0; i < COUNT(WORDS); i++) {
        *(int32_t *)field = (int32_t)(i % 2);
        if (strcmp(text, WORDS[i]) == 0)
            return true;
    }
    return false;
}

static bool read_letter(const char *text, void *field) {
    *(bool *)field = strcmp(text, "t") == 0;
    return *(bool *)field || strcmp(text, "n") == 0;
}

static bool read_shared(const char *text, void *field) {
    bool *shared = field;
    shared[0] = strcmp(text, "a") == 0 || strcmp(text, "ab") == 0;
    shared[1] = strcmp(text, "b") == 0 || strcmp(text, "ab") == 0;
    return shared[0] || shared[1];
}

// The letters are those of lda, ldb and ldd.
static bool read_unaligned(const char *text, void *field) {
    static const char LETTERS[] = "abd";
    for (size_t i = 0; LETTERS[i]; i++)
        ((bool *)field)[i] = strchr(text, LETTERS[i]) != NULL;
    return !text[strspn(text, LETTERS)];
}

static bool read_out_dtype(const char *text, void *field) {
    return VALUE_DTYPE.read(strcmp(text, "tf32") == 0 ? "f32" : text, field);
}

static const ValueKind SIZE = {read_size, "a whole number such as 4096"};
static const ValueKind MAX_SMS = {read_max_sms, "a whole number"};
static const ValueKind FLAG = {read_flag, "0 or 1"};
static const ValueKind LETTER = {read_letter, "n or t"};
static const ValueKind SHARED = {read_shared, "a or b"};
static const ValueKind UNALIGNED = {read_unaligned, "some of the letters a, b and d"};
static const ValueKind OUT_DTYPE = {read_out_dtype, "a dtype such as bf16"};

#define FIELD(member) offsetof(Shape, member)

enum { REQUIRED_COLUMNS = 3 };

static const Column COLUMNS[] = {
    {"m", CELL_NUMBER, &SIZE, FIELD(request.m)},
    {"n", CELL_NUMBER, &SIZE, FIELD(request.n)},
    {"k", CELL_NUMBER, &SIZE, FIELD(request.k)},
    {"batch", CELL_NUMBER, &SIZE, FIELD(request.batch)},
    {"groups", CELL_NUMBER, &SIZE, FIELD(request.groups)},
    {"ragged", CELL_WORD, &VALUE_RAGGED, FIELD(request.ragged)},
    {"gather", CELL_NUMBER, &VALUE_ROWS, FIELD(request.gather)},
    {"scatter", CELL_NUMBER, &VALUE_ROWS, FIELD(request.scatter)},
    {"a_block", CELL_WORD, &VALUE_BLOCK, FIELD(request.blocks[0])},
    {"b_block", CELL_WORD, &VALUE_BLOCK, FIELD(request.blocks[1])},
    {"a_scale", CELL_DTYPE, &VALUE_DTYPE, FIELD(request.extra_dtypes[EXTRA_A_SCALE])},
    {"b_scale", CELL_DTYPE, &VALUE_DTYPE, FIELD(request.extra_dtypes[EXTRA_B_SCALE])},
    {"b2_scale", CELL_DTYPE, &VALUE_DTYPE, FIELD(request.extra_dtypes[EXTRA_B2_SCALE])},
    {"packed", CELL_WORD, &VALUE_TEXT, FIELD(request.packed)},
    {"b_zero", CELL_DTYPE, &VALUE_TEXT, FIELD(request.zeros[0])},
    {"name", CELL_TEXT, &VALUE_TEXT, FIELD(request.name)},
    {"dtype", CELL_DTYPE, &VALUE_DTYPES, FIELD(request)},
    {"out", CELL_DTYPE, &OUT_DTYPE, FIELD(request.out_dtype)},
    {"out_dtype", CELL_DTYPE, &OUT_DTYPE, FIELD(request.out_dtype)},
    {"layout", CELL_WORD, &VALUE_LAYOUT, FIELD(request.layout)},
    {"epilogue", CELL_EPILOGUE, &VALUE_TEXT, FIELD(request.epilogue)},
    {"out_layout", CELL_WORD, &LETTER, FIELD(out_by_columns)},
    {"lda", CELL_NUMBER, &SIZE, FIELD(pitches[0])},
    {"ldb", CELL_NUMBER, &SIZE, FIELD(pitches[1])},
    {"ldd", CELL_NUMBER, &SIZE, FIELD(pitches[2])},
    {"unaligned", CELL_WORD, &UNALIGNED, FIELD(unaligned)},
    {"shared", CELL_WORD, &SHARED, FIELD(shared)},
    {"precision", CELL_WORD, &VALUE_PRECISION, FIELD(request.options.precision)},
    {"batch_invariant", CELL_WORD, &FLAG, FIELD(request.options.batch_invariant)},
    {"fast_accum", CELL_WORD, &FLAG, FIELD(request.options.fast_accum)},
    {"max_sms", CELL_NUMBER, &MAX_SMS, FIELD(request.options.max_sms)},
    {"workspace_limit", CELL_NUMBER, &VALUE_LIMIT, FIELD(request.options.workspace_limit)},
};

typedef struct {
    char delimiter; // 0 until a header has been found
    int width;
    int places[COUNT(COLUMNS)]; // -1 for a column that the file lacks
    const char *repeated;
} Header;

typedef struct {
    const Request *defaults;
    FILE *notes;
    Shapes *shapes;
    Header header;
    char *rest;
    int line;
    int rows; // that are not empty
} Reader;

// ---- Cells ----

static void lower(char *text) {
    for (; *text; text++)
        *text = (char)tolower((unsigned char)*text);
}

// Turns 4.096E+03 into 4096. It leaves 4.10E+03, whose last digit a narrow column has lost.
static void expand_exponent(char *text) {
    if (!isdigit((unsigned char)*text))
        return;
    const size_t point = text[1] == '.' || text[1] == ',';
    const size_t decimals = point ? strspn(text + 2, DIGITS) : 0;
    const char *mark = text + 1 + point + decimals;
    char *end = NULL;
    if (*mark != 'e' && *mark != 'E')
        return;
    const size_t exponent = strtoul(mark + 1, &end, 10);
    if (end == mark + 1 || *end || exponent > decimals ||
        strspn(text + 1 + point + exponent, "0") != decimals - exponent)
        return;
    memmove(text + 1, text + 1 + point, exponent);
    text[1 + exponent] = '\0';
}

// Turns 4,096 and 4096.0 into 4096. It leaves 4.000, which may be either 4 or 4000.
static void plain_number(char *text) {
    enum { GROUP = 3 };
    expand_exponent(text);
    const size_t lead = strspn(text, DIGITS);
    const char separator = text[lead];
    const char *rest = text + lead;
    bool grouped =
        lead >= 1 && lead <= GROUP && *text != '0' && separator && strchr(",.' _", separator);
    while (grouped && *rest == separator && strspn(rest + 1, DIGITS) == GROUP)
        rest += 1 + GROUP;
    grouped &= rest > text + lead;
    const bool zeros_follow = (*rest == '.' || *rest == ',') && !rest[1 + strspn(rest + 1, "0")];
    const bool ambiguous = strcmp(text + lead, ".000") == 0 || strcmp(text + lead, ",000") == 0;
    if (lead == 0 || (*rest && !zeros_follow) || (grouped && ambiguous))
        return;
    char *to = text;
    for (const char *from = text; from < rest; from++)
        if (isdigit((unsigned char)*from))
            *to++ = *from;
    *to = '\0';
}

static const char *plain_dtype(const char *text) {
    static const char *const ALIASES[][2] = {
        {"fp64", "f64"},  {"fp32", "f32"}, {"fp16", "f16"},         {"double", "f64"},
        {"float", "f32"}, {"half", "f16"}, {"float8_e4m3", "e4m3"}, {"i8", "s8"}};
    static const char PREFIX[] = "torch.";
    text += strncmp(text, PREFIX, strlen(PREFIX)) == 0 ? strlen(PREFIX) : 0;
    for (size_t i = 0; i < COUNT(ALIASES); i++)
        if (strcmp(text, ALIASES[i][0]) == 0)
            return ALIASES[i][1];
    return text;
}

static tw_status read_cell(const Column *column, char *cell, Shape *shape, tw_error *error) {
    // An epilogue's names keep their case, unless it has been put in capitals, `acc` and all.
    const bool keeps_case =
        column->type == CELL_TEXT || (column->type == CELL_EPILOGUE && strstr(cell, "acc"));
    if (column->type == CELL_NUMBER)
        plain_number(cell);
    else if (!keeps_case)
        lower(cell);
    const char *value = column->type == CELL_DTYPE ? plain_dtype(cell) : cell;
    if (column->kind->read(value, (char *)shape + column->offset))
        return TW_OK;
    return WRONG_CALL(error, "line %d: %s takes %s, not '%.60s'", shape->line, column->name,
                      column->kind->wanted, cell);
}

// ---- Rows ----

static bool read_header(char *line, char delimiter, Header *header) {
    CsvRow row;
    int lines = 0;
    if (!csv_take_row(&line, delimiter, &row, &lines))
        return false;
    *header = (Header){.delimiter = delimiter, .width = row.count};
    memset(header->places, -1, sizeof header->places);
    for (int i = 0; i < row.count; i++) {
        char *name = row.cells[i] + strspn(row.cells[i], "# ");
        lower(name);
        for (char *gap = name; (gap = strpbrk(gap, " -"));)
            *gap = '_';
        for (size_t j = 0; j < COUNT(COLUMNS); j++) {
            if (strcmp(name, COLUMNS[j].name) != 0)
                continue;
            header->repeated = header->places[j] < 0 ? header->repeated : COLUMNS[j].name;
            header->places[j] = i;
        }
    }
    return header->places[0] >= 0 && header->places[1] >= 0 && header->places[2] >= 0;
}

// Any line may be a header, so that files can be joined. This leaves the text as it was.
static bool find_header(const char *rest, Header *header) {
    bool found = false;
    for (const char *delimiter = DELIMITERS; *delimiter && !found; delimiter++) {
        Header tried;
        char *line = strndup(rest, strcspn(rest, "\n"));
        found = line && read_header(line, *delimiter, &tried);
        if (found)
            *header = tried;
        free(line);
    }
    return found;
}

static tw_status read_row(const Header *header, const CsvRow *row, Shape *shape, tw_error *error) {
    for (int i = header->width; i < row->count; i++)
        if (*row->cells[i])
            return WRONG_CALL(error,
                              "line %d has more cells than the header; put quotes round a cell "
                              "that holds a '%c'",
                              shape->line, header->delimiter);
    for (size_t i = 0; i < COUNT(COLUMNS); i++) {
        const int place = header->places[i];
        if (place >= 0 && place < row->count && *row->cells[place])
            TRY(read_cell(&COLUMNS[i], row->cells[place], shape, error));
        else if (i < REQUIRED_COLUMNS)
            return WRONG_CALL(error, "line %d: %s is missing", shape->line, COLUMNS[i].name);
    }
    return TW_OK;
}

// NULL if the row is empty.
static const char *first_cell(const CsvRow *row) {
    for (int i = 0; i < row->count; i++)
        if (*row->cells[i])
            return row->cells[i];
    return NULL;
}

static tw_status add_shape(const Shape *shape, Shapes *shapes, tw_error *error) {
    // The room doubles whenever the count reaches a power of two.
    if ((shapes->count & (shapes->count - 1)) == 0) {
        Shape *grown = realloc(shapes->all, (2 * shapes->count + 1) * sizeof *grown);
        if (!grown)
            return FAIL_MEMORY(error);
        shapes->all = grown;
    }
    shapes->all[shapes->count++] = *shape;
    return TW_OK;
}

// ---- The file ----

static void note_row(const Reader *reader, int line, const char *text, const char *reason) {
    enum { QUOTED = 40 };
    const size_t length = strcspn(text, "\n");
    fprintf(reader->notes, "tilewright: line %d: ignored '%.*s%s', %s\n", line,
            length < QUOTED ? (int)length : QUOTED, text, length > QUOTED ? "..." : "", reason);
}

static bool is_read(const Header *header, int place) {
    for (size_t i = 0; i < COUNT(COLUMNS); i++)
        if (header->places[i] == place)
            return true;
    return false;
}

static tw_status take_header(Reader *reader, tw_error *error) {
    const Header *header = &reader->header;
    const int line = reader->line;
    if (header->repeated)
        return WRONG_CALL(error, "line %d: two columns are called %s", line, header->repeated);
    CsvRow row;
    csv_take_row(&reader->rest, header->delimiter, &row, &reader->line);
    for (int i = 0; i < row.count; i++)
        if (!is_read(header, i))
            fprintf(reader->notes, "tilewright: line %d: ignored column %d, '%.40s', %s\n", line,
                    i + 1, row.cells[i],
                    *row.cells[i] ? "whose name is unknown" : "which has no name");
    return TW_OK;
}

static tw_status take_row(Reader *reader, tw_error *error) {
    const Header *header = &reader->header;
    const int line = reader->line;
    CsvRow row;
    if (!csv_take_row(&reader->rest, header->delimiter, &row, &reader->line))
        return WRONG_CALL(error, "line %d: a quote is never closed", line);
    const char *first = first_cell(&row);
    if (!first)
        return TW_OK;
    if (strcasecmp(first, "total") == 0) {
        note_row(reader, line, first, "as a row of totals");
        return TW_OK;
    }
    if (!row.ends_line && row.count < header->width)
        return WRONG_CALL(error,
                          "line %d is cut short: the file ends after %d of its %d cells. If the "
                          "row is whole, end it with a newline",
                          line, row.count, header->width);
    Shape shape = {.request = *reader->defaults, .line = line};
    TRY(read_row(header, &row, &shape, error));
    return add_shape(&shape, reader->shapes, error);
}

static tw_status take_line(Reader *reader, tw_error *error) {
    const char *text = reader->rest + strspn(reader->rest, " ");
    const bool is_empty = strspn(text, " " DELIMITERS) == strcspn(text, "\n");
    if (!is_empty && ++reader->rows > MOST_SHAPES_ROWS)
        return WRONG_CALL(error, "line %d: a shapes file may have %d rows at most; split it",
                          reader->line, MOST_SHAPES_ROWS);
    if (!is_empty && find_header(reader->rest, &reader->header))
        return take_header(reader, error);
    if (!is_empty && reader->header.delimiter && *text != '#')
        return take_row(reader, error);
    if (!is_empty)
        note_row(reader, reader->line, text,
                 *text == '#' ? "as a comment" : "which comes before the header");
    reader->rest += strcspn(reader->rest, "\n");
    reader->rest += *reader->rest == '\n';
    reader->line++;
    return TW_OK;
}

tw_status shapes_parse(const unsigned char *bytes, size_t size, const Request *defaults,
                       FILE *notes, Shapes *shapes, tw_error *error) {
    *shapes = (Shapes){.text = csv_decode(bytes, size)};
    if (!shapes->text)
        return FAIL_MEMORY(error);
    Reader reader = {defaults, notes, shapes, .rest = shapes->text, .line = 1};
    while (*reader.rest)
        TRY(take_line(&reader, error));
    if (!reader.header.delimiter)
        return WRONG_CALL(error, "no line names the columns m, n and k; a shapes file is CSV text");
    return TW_OK;
}

void shapes_free(Shapes *shapes) {
    free(shapes->all);
    free(shapes->text);
    *shapes = (Shapes){0};
}
