// The two folders of the cache: where they are, and the files in them.
#include "cache/folder.h"

#include "base/file.h"
#include "base/setting.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

tw_status folder_path(const char *part, Text *path, tw_error *error) {
    const char *records = setting_text("TILEWRIGHT_TUNING_DIR");
    const char *chosen = setting_text("TILEWRIGHT_CACHE_DIR");
    const char *xdg = setting_text("XDG_CACHE_HOME");
    const char *home = setting_text("HOME");
    if (records && strcmp(part, RECORDS_FOLDER) == 0)
        text_add(path, records);
    else if (chosen)
        text_printf(path, "%s/%s", chosen, part);
    else if (xdg && xdg[0] == '/') // the XDG rule is to ignore a relative path
        text_printf(path, "%s/tilewright/%s", xdg, part);
    else if (home)
        text_printf(path, "%s/.cache/tilewright/%s", home, part);
    else
        return FAIL(error, TW_ERROR_IO, "there is no home folder; set TILEWRIGHT_CACHE_DIR");
    return text_check(path, error);
}

bool folder_read(const char *path, int64_t most, Text *text) {
    struct stat file;
    // Opening a pipe would wait for a writer.
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size <= most &&
           file_read(path, text, NULL) == TW_OK;
}

tw_status folder_write(const char *part, const char *name, const Text *text, tw_error *error) {
    Text path = {0};
    TRY(folder_path(part, &path, error));
    tw_status status = file_make_directories(path.data, error);
    text_printf(&path, "/%s", name);
    if (status == TW_OK)
        status = text_check(&path, error);
    if (status == TW_OK)
        status = file_write(path.data, text->data, text->size, error);
    text_free(&path);
    return status;
}

static int newest_first(const void *left, const void *right) {
    const Listed *a = left;
    const Listed *b = right;
    if (a->used.tv_sec != b->used.tv_sec)
        return a->used.tv_sec > b->used.tv_sec ? -1 : 1;
    if (a->used.tv_nsec != b->used.tv_nsec)
        return a->used.tv_nsec > b->used.tv_nsec ? -1 : 1;
    return strcmp(a->name, b->name);
}

// Another process may remove a file at any time, so one that has gone is left out.
static void add_file(const Text *folder, const char *name, Text *files) {
    Text path = {0};
    struct stat file;
    text_printf(&path, "%s/%s", folder->data, name);
    if (!path.failed && stat(path.data, &file) == 0 && S_ISREG(file.st_mode)) {
        const Listed listed = {path.data, path.data + folder->size + 1, file.st_size, file.st_mtim};
        text_add_bytes(files, &listed, sizeof listed);
        if (!files->failed)
            return;
    }
    files->failed |= path.failed;
    text_free(&path);
}

tw_status folder_list(const char *part, bool (*passes)(const char *name), Listing *listing,
                      tw_error *error) {
    Text path = {0};
    Text files = {0};
    *listing = (Listing){0};
    TRY(folder_path(part, &path, error));
    tw_status status = TW_OK;
    DIR *folder = opendir(path.data);
    if (!folder && errno != ENOENT)
        status = FAIL(error, TW_ERROR_IO, "cannot read '%s': %s", path.data, strerror(errno));
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (passes(entry->d_name))
            add_file(&path, entry->d_name, &files);
    if (folder)
        closedir(folder);
    text_free(&path);
    *listing = (Listing){(Listed *)files.data, files.size / sizeof(Listed)};
    if (listing->count > 1)
        qsort(listing->files, listing->count, sizeof(Listed), newest_first);
    return files.failed ? FAIL_MEMORY(error) : status;
}

void listing_free(Listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        free(listing->files[i].path);
    free(listing->files);
    *listing = (Listing){0};
}
