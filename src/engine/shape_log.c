// Appends each new problem to a shapes file, which other processes may be writing too.
#include "engine/shape_log.h"

#include "base/hash.h"
#include "base/setting.h"
#include "engine/record_key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_any(const Entry *entry, const void *key) {
    (void)entry;
    (void)key;
    return true;
}

static bool is_first_of(uint64_t hash) {
    static Registry logged = {.matches = is_any};
    Entry *entry = calloc(1, sizeof *entry);
    if (entry && registry_add(&logged, hash, NULL, entry) == entry)
        return true;
    free(entry);
    return false;
}

static bool file_starts_with(const char *path, const char *columns) {
    char start[sizeof ALL_COLUMNS] = {0};
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const bool is_read = file >= 0 && read(file, start, strlen(columns)) > 0;
    if (file >= 0)
        close(file);
    return is_read && strcmp(start, columns) == 0;
}

// One write, so that the rows of several processes do not mix. The reader allows a header on any
// line, so a row brings its own unless the file starts with the `columns` that it needs.
static void append(const char *path, const char *columns, const Text *text) {
    const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE);
    struct stat found;
    const bool opened = file >= 0 && fstat(file, &found) == 0;
    const bool has_header = opened && found.st_size > 0 && file_starts_with(path, columns);
    const size_t skipped = has_header ? strlen(ALL_COLUMNS) : 0;
    if (!opened || write(file, text->data + skipped, text->size - skipped) < 0)
        log_line("cannot log shapes to '%s': %s", path, strerror(errno));
    if (file >= 0)
        close(file);
}

void shape_log(const Request *request, const tw_options *options) {
    const char *path = setting_text("TILEWRIGHT_LOG_SHAPES");
    const Call *call = &request->problem.call;
    // A call with a schedule uses no record, and a row cannot describe parts or an update.
    if (!path || request_is_empty(request) || options_have_schedule(options) ||
        call_factor(call, 1)->has_parts || call_extra(call, TENSOR_A_UPDATE))
        return;
    Text text = {0};
    text_add(&text, ALL_COLUMNS);
    const bool is_plain = record_row(request, options, &text);
    const uint64_t path_hash = hash_bytes(path, strlen(path), 0);
    if (!text.failed && is_first_of(hash_bytes(text.data, text.size, path_hash)))
        append(path, is_plain ? PLAIN_COLUMNS : ALL_COLUMNS, &text);
    text_free(&text);
}
