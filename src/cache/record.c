// Tuning records on disk. Each has a file to itself, named by its key's hash, so processes need no
// lock, and copying one folder over another merges them.
#include "cache/record.h"

#include "base/hash.h"
#include "cache/folder.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The number is the format's version.
#define MAGIC "tilewright tuning record 1"
#define SUFFIX ".txt"
#define PLANNER "planner"
#define BLANKS " \t"
#define LINE_ENDS "\r\n"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { NAME_WIDTH = 11, MAX_RECORD_BYTES = 1 << 20 };

typedef struct {
    char text[sizeof "0123456789abcdef" SUFFIX];
} FileName;

static FileName file_name(const Text *key) {
    const Digest digest = hash_sha256(key->data, key->size);
    uint64_t start = 0;
    for (size_t i = 0; i < sizeof start; i++)
        start = start << 8 | digest.bytes[i];
    FileName name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 SUFFIX, start);
    return name;
}

// ---- Text ----

void record_add_name(const char *name, Text *key) {
    text_printf(key, "%-*s ", NAME_WIDTH, name);
}

static void add_time(const char *name, double microseconds, Text *text) {
    record_add_name(name, text);
    text_add_fixed(text, microseconds, 2);
    text_add(text, "\n");
}

void record_print(const Text *key, const Record *record, Text *text) {
    text_add(text, MAGIC "\n");
    text_add_bytes(text, key->data, key->size);
    record_add_name("schedule", text);
    text_printf(text, "%s\n", record->schedule[0] ? record->schedule : PLANNER);
    add_time("tuned_us", record->tuned_us, text);
    add_time("planned_us", record->planned_us, text);
    record_add_name("search", text);
    text_add(text, record->complete ? "complete\n" : "partial\n");
}

// Cuts the next line that is not blank out of *rest, without the blanks at its ends. NULL if there
// is none.
static char *take_line(char **rest) {
    char *line = *rest + strspn(*rest, BLANKS LINE_ENDS);
    char *end = line + strcspn(line, LINE_ENDS);
    *rest = end + (*end != '\0');
    while (end > line && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    return *line ? line : NULL;
}

// NULL unless the line has this name.
static const char *value_of(const char *line, const char *name) {
    const size_t length = strlen(name);
    if (!line || strcspn(line, BLANKS) != length || strncmp(line, name, length) != 0)
        return NULL;
    return line + length + strspn(line + length, BLANKS);
}

// With the spacing that the key's hash was taken of.
static void add_key_line(const char *line, Text *key) {
    const int length = (int)strcspn(line, BLANKS);
    text_printf(key, "%-*.*s %s\n", NAME_WIDTH, length, line,
                line + length + strspn(line + length, BLANKS));
}

static bool read_time(const char *value, double *microseconds) {
    const double longest = 1e12;
    const char *end = NULL;
    *microseconds = value ? text_parse_number(value, &end) : NAN;
    return end && !*end && *microseconds >= 0 && *microseconds < longest;
}

static bool parse_lines(char *rest, Text *key, Record *record) {
    if (starts_with(rest, BYTE_ORDER_MARK))
        rest += strlen(BYTE_ORDER_MARK);
    const char *line = take_line(&rest);
    if (!line || strcmp(line, MAGIC) != 0)
        return false;
    while ((line = take_line(&rest)) && !value_of(line, "schedule"))
        add_key_line(line, key);
    const char *schedule = value_of(line, "schedule");
    if (!schedule || strlen(schedule) >= sizeof record->schedule || key->size == 0 ||
        !read_time(value_of(take_line(&rest), "tuned_us"), &record->tuned_us) ||
        !read_time(value_of(take_line(&rest), "planned_us"), &record->planned_us))
        return false;
    if (strcmp(schedule, PLANNER) != 0)
        memcpy(record->schedule, schedule, strlen(schedule));
    const char *search = value_of(take_line(&rest), "search");
    record->complete = search && strcmp(search, "complete") == 0;
    return record->complete || (search && strcmp(search, "partial") == 0);
}

bool record_parse(const char *text, size_t size, Text *key, Record *record) {
    Text copy = {0};
    *record = (Record){0};
    text_add_bytes(&copy, text, size);
    const bool parsed = size > 0 && !copy.failed && parse_lines(copy.data, key, record);
    text_free(&copy);
    return parsed && !key->failed;
}

// ---- Files ----

static bool read_file(const char *path, Text *key, Record *record) {
    Text text = {0};
    const bool present = folder_read(path, MAX_RECORD_BYTES, &text);
    const bool parsed = present && record_parse(text.data, text.size, key, record);
    if (present && !parsed)
        log_line("ignoring the damaged or foreign tuning record %s", path);
    text_free(&text);
    return parsed;
}

bool record_read(const Text *key, Record *record) {
    Text path = {0};
    Text found = {0};
    if (key->failed || folder_path(RECORDS_FOLDER, &path, NULL) != TW_OK)
        return false;
    text_printf(&path, "/%s", file_name(key).text);
    const bool hit =
        !path.failed && read_file(path.data, &found, record) && strcmp(found.data, key->data) == 0;
    text_free(&path);
    text_free(&found);
    return hit;
}

tw_status record_write(const Text *key, const Record *record, tw_error *error) {
    Text text = {0};
    record_print(key, record, &text);
    text.failed |= key->failed;
    TRY(text_check(&text, error));
    const tw_status status = folder_write(RECORDS_FOLDER, file_name(key).text, &text, error);
    text_free(&text);
    return status;
}

static bool is_record_name(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, SUFFIX) == 0;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const Listed *)a)->name, ((const Listed *)b)->name);
}

void records_visit(KeyVisitor *visit, void *context) {
    Listing listing;
    if (folder_list(RECORDS_FOLDER, is_record_name, &listing, NULL) == TW_OK && listing.count > 0)
        qsort(listing.files, listing.count, sizeof *listing.files, by_name);
    for (size_t i = 0; i < listing.count; i++) {
        Text key = {0};
        Record record;
        if (read_file(listing.files[i].path, &key, &record))
            visit(context, key.data);
        text_free(&key);
    }
    listing_free(&listing);
}

static void describe_file(const Listed *file, Text *text) {
    Text key = {0};
    Text printed = {0};
    Record record;
    const bool sound =
        read_file(file->path, &key, &record) && strcmp(file->name, file_name(&key).text) == 0;
    text_printf(text, "  %s%s\n", file->name,
                sound ? "" : " is ignored: it is damaged, renamed or of another version");
    if (sound)
        record_print(&key, &record, &printed);
    char *rest = sound && !printed.failed ? printed.data + sizeof MAGIC : NULL;
    for (const char *line; rest && (line = take_line(&rest));)
        text_printf(text, "    %s\n", line);
    text_free(&key);
    text_free(&printed);
}

tw_status records_list(Text *text, tw_error *error) {
    Listing listing;
    tw_status status = folder_list(RECORDS_FOLDER, is_record_name, &listing, error);
    text_printf(text, "%zu tuning record%s in ", listing.count, listing.count == 1 ? "" : "s");
    if (status == TW_OK)
        status = folder_path(RECORDS_FOLDER, text, error);
    text_add(text, "\n");
    for (size_t i = 0; i < listing.count; i++)
        describe_file(&listing.files[i], text);
    listing_free(&listing);
    return status;
}
