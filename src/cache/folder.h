// The two folders of the cache: where they are, and the files in them.
#ifndef TW_CACHE_FOLDER_H
#define TW_CACHE_FOLDER_H

#include "base/text.h"

#include <time.h>

#define KERNELS_FOLDER "kernels"
#define RECORDS_FOLDER "tuning"

// Adds the path of one of those two, which need not exist.
tw_status folder_path(const char *part, Text *path, tw_error *error);

// Whether `path` is a plain file of at most `most` bytes, and could be read.
bool folder_read(const char *path, int64_t most, Text *text);

// Makes the folder if it is missing. The file appears whole or not at all.
tw_status folder_write(const char *part, const char *name, const Text *text, tw_error *error);

typedef struct {
    char *path;
    const char *name; // within the path
    int64_t bytes;
    struct timespec used;
} Listed;

typedef struct {
    Listed *files; // the most recently used first
    size_t count;
} Listing;

// Lists the plain files whose names pass. A missing folder has none. End with listing_free.
tw_status folder_list(const char *part, bool (*passes)(const char *name), Listing *listing,
                      tw_error *error);
void listing_free(Listing *listing);

#endif
