// Compiled kernels on disk, one file each, named by key. A file is renamed into place whole, and
// carries a checksum for the faults that renaming cannot prevent, such as a loss of power.
#include "cache/cache.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// The number is the format's version.
#define MAGIC "tilewright kernel 1\n"

// No kernel comes near this, so a larger file is not worth reading.
enum { MAX_ENTRY_BYTES = 256 << 20 };

// An entry is this header, the binary, and the SHA-256 of both.
typedef struct {
    char magic[32];
    Digest key;
    char name[192];
} Header;

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool add_folder(Text *path) {
    const char *chosen = setting("TILEWRIGHT_CACHE_DIR");
    const char *xdg = setting("XDG_CACHE_HOME");
    const char *home = setting("HOME");
    if (chosen)
        text_add(path, chosen);
    else if (xdg && xdg[0] == '/') // the XDG rule is to ignore a relative path
        text_printf(path, "%s/tilewright", xdg);
    else if (home)
        text_printf(path, "%s/.cache/tilewright", home);
    else
        return false;
    text_add(path, "/kernels");
    return !path->failed;
}

static bool add_file_name(Text *path, const Digest *key) {
    text_add(path, "/");
    for (size_t i = 0; i < sizeof key->bytes; i++)
        text_printf(path, "%02x", key->bytes[i]);
    return !path->failed;
}

static bool read_entry(const char *path, Text *entry) {
    struct stat file;
    // Opening a pipe would wait for a writer.
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size <= MAX_ENTRY_BYTES &&
           file_read(path, entry, NULL) == TW_OK;
}

static bool entry_is_sound(const Text *entry, const Digest *key) {
    if (entry->size <= sizeof(Header) + sizeof(Digest))
        return false;
    Header header;
    memcpy(&header, entry->data, sizeof header);
    size_t checked_size = entry->size - sizeof(Digest);
    Digest checksum = hash_sha256(entry->data, checked_size);
    return memcmp(header.magic, MAGIC, sizeof MAGIC) == 0 &&
           memcmp(header.key.bytes, key->bytes, sizeof key->bytes) == 0 &&
           memcmp(checksum.bytes, entry->data + checked_size, sizeof checksum.bytes) == 0;
}

bool cache_read(const Digest *key, Text *binary) {
    Text path = {0};
    Text entry = {0};
    bool present = add_folder(&path) && add_file_name(&path, key) && read_entry(path.data, &entry);
    bool hit = present && entry_is_sound(&entry, key);
    if (hit)
        text_add_bytes(binary, entry.data + sizeof(Header),
                       entry.size - sizeof(Header) - sizeof(Digest));
    else if (present)
        log_line("ignoring the damaged or foreign cache entry %s", path.data);
    text_free(&path);
    text_free(&entry);
    return hit && text_check(binary, NULL) == TW_OK;
}

static tw_status build_entry(const Digest *key, const char *name, const Text *binary, Text *entry,
                             tw_error *error) {
    Header header = {.magic = MAGIC, .key = *key};
    snprintf(header.name, sizeof header.name, "%s", name);
    text_add_bytes(entry, &header, sizeof header);
    text_add_bytes(entry, binary->data, binary->size);
    TRY(text_check(entry, error));
    Digest checksum = hash_sha256(entry->data, entry->size);
    text_add_bytes(entry, checksum.bytes, sizeof checksum.bytes);
    return text_check(entry, error);
}

static tw_status write_entry(const Digest *key, const Text *entry, Text *path, tw_error *error) {
    if (!add_folder(path))
        return FAIL(error, TW_ERROR_IO, "there is no home folder; set TILEWRIGHT_CACHE_DIR");
    TRY(file_make_directories(path->data, error));
    add_file_name(path, key);
    TRY(text_check(path, error));
    return file_write(path->data, entry->data, entry->size, error);
}

void cache_write(const Digest *key, const char *name, const Text *binary) {
    Text entry = {0};
    Text path = {0};
    tw_error error;
    if (build_entry(key, name, binary, &entry, &error) != TW_OK ||
        write_entry(key, &entry, &path, &error) != TW_OK)
        log_line("%s is not cached: %s", name, error.message);
    text_free(&entry);
    text_free(&path);
}
