// Compiled kernels on disk, one file each, named by key. A file is renamed into place whole, and
// carries a checksum for the faults that renaming cannot prevent, such as a loss of power.
#include "cache/cache.h"

#include "base/file.h"
#include "base/setting.h"
#include "cache/folder.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

// The number is the format's version.
#define MAGIC "tilewright kernel 1\n"

// No kernel comes near this, so a larger file is not worth reading.
enum { MAX_ENTRY_BYTES = 256 << 20 };
enum { KIB = 1024, DEFAULT_LIMIT = 1 << 30 };

// An entry is this header, the binary, and the SHA-256 of both.
typedef struct {
    char magic[32];
    Digest key;
    char name[192];
} Header;

enum { DIGITS = 2 * sizeof(Digest) };

typedef struct {
    char text[DIGITS + 1];
} EntryName;

static EntryName entry_name(const Digest *key) {
    EntryName name;
    for (size_t i = 0; i < sizeof key->bytes; i++)
        snprintf(name.text + 2 * i, sizeof "ff", "%02x", key->bytes[i]);
    return name;
}

// ---- Reading ----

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
    if (folder_path(KERNELS_FOLDER, &path, NULL) != TW_OK)
        return false;
    text_printf(&path, "/%s", entry_name(key).text);
    bool present = !path.failed && folder_read(path.data, MAX_ENTRY_BYTES, &entry);
    bool hit = present && entry_is_sound(&entry, key);
    if (hit) {
        // The bound on the cache removes first what was used longest ago.
        utimensat(AT_FDCWD, path.data, NULL, 0);
        text_add_bytes(binary, entry.data + sizeof(Header),
                       entry.size - sizeof(Header) - sizeof(Digest));
    } else if (present) {
        log_line("ignoring the damaged or foreign cache entry %s", path.data);
    }
    text_free(&path);
    text_free(&entry);
    return hit && text_check(binary, NULL) == TW_OK;
}

// ---- The bound ----

// An entry, or what a writer that died left of one. The folder may hold a user's files too.
static bool is_ours(const char *name) {
    if (strspn(name, "0123456789abcdef") != DIGITS)
        return false;
    const char *last_dot = strrchr(name, '.');
    return !name[DIGITS] || (last_dot && strcmp(last_dot, FILE_TEMPORARY_SUFFIX) == 0);
}

static int64_t size_limit(void) {
    static const char UNITS[] = "KMG";
    const char *setting = setting_text("TILEWRIGHT_CACHE_SIZE");
    if (!setting)
        return DEFAULT_LIMIT;
    const char *end = NULL;
    double bytes = text_parse_number(setting, &end);
    const char *unit = *end ? strchr(UNITS, toupper((unsigned char)*end)) : NULL;
    const char *rest = unit ? end + 1 : end;
    bytes = ldexp(bytes, unit ? 10 * (int)(unit - UNITS + 1) : 0);
    const bool ends = !*rest || strcasecmp(rest, "B") == 0 || strcasecmp(rest, "iB") == 0;
    if (end != setting && ends && bytes >= 0 && bytes < (double)INT64_MAX)
        return (int64_t)bytes;
    log_line("ignoring TILEWRIGHT_CACHE_SIZE=%s, which is not a size such as 512M", setting);
    return DEFAULT_LIMIT;
}

// Keeps the most recently used files that fit in `limit`. A reader that loses its file misses.
static tw_status trim(int64_t limit, size_t *removed, tw_error *error) {
    Listing listing;
    tw_status status = folder_list(KERNELS_FOLDER, is_ours, &listing, error);
    int64_t total = 0;
    for (size_t i = 0; i < listing.count; i++) {
        const Listed *file = &listing.files[i];
        total += file->bytes;
        if (total <= limit)
            continue;
        if (unlink(file->path) == 0)
            ++*removed;
        else if (errno != ENOENT)
            status =
                FAIL(error, TW_ERROR_IO, "cannot remove '%s': %s", file->path, strerror(errno));
    }
    listing_free(&listing);
    return status;
}

tw_status cache_clear(Text *text, tw_error *error) {
    size_t removed = 0;
    TRY(trim(-1, &removed, error));
    text_printf(text, "Removed %zu kernel%s. Tuning records are kept.\n", removed,
                removed == 1 ? "" : "s");
    return TW_OK;
}

// ---- Writing ----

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

void cache_write(const Digest *key, const char *name, const Text *binary) {
    Text entry = {0};
    tw_error error;
    size_t removed = 0;
    if (build_entry(key, name, binary, &entry, &error) != TW_OK ||
        folder_write(KERNELS_FOLDER, entry_name(key).text, &entry, &error) != TW_OK)
        log_line("%s is not cached: %s", name, error.message);
    else if (trim(size_limit(), &removed, &error) != TW_OK)
        log_line("the cache is over its bound: %s", error.message);
    text_free(&entry);
}

// ---- Listing ----

static void describe_entry(const Listed *file, Text *text) {
    Header header = {0};
    FILE *entry = fopen(file->path, "rbe");
    const bool named = entry && fread(&header, sizeof header, 1, entry) == 1 &&
                       memcmp(header.magic, MAGIC, sizeof MAGIC) == 0;
    if (entry)
        fclose(entry);
    text_printf(text, "  %.12s %6lld KiB  %.*s\n", file->name, (long long)(file->bytes / KIB),
                (int)sizeof header.name, named ? header.name : "(damaged, or of another version)");
}

tw_status cache_list(Text *text, tw_error *error) {
    Listing listing;
    tw_status status = folder_list(KERNELS_FOLDER, is_ours, &listing, error);
    int64_t total = 0;
    for (size_t i = 0; i < listing.count; i++)
        total += listing.files[i].bytes;
    text_printf(text, "%zu kernel%s, ", listing.count, listing.count == 1 ? "" : "s");
    text_add_fixed(text, (double)total / KIB / KIB, 1);
    text_add(text, " MiB of at most ");
    text_add_fixed(text, (double)size_limit() / KIB / KIB, 1);
    text_add(text, ", in ");
    if (status == TW_OK)
        status = folder_path(KERNELS_FOLDER, text, error);
    text_add(text, "\n");
    for (size_t i = 0; i < listing.count; i++)
        describe_entry(&listing.files[i], text);
    listing_free(&listing);
    return status;
}
