// Whole files, and the folders that hold them. A failure is TW_ERROR_IO, and names the path.
#ifndef TW_BASE_FILE_H
#define TW_BASE_FILE_H

#include "base/text.h"

// Adds the file's bytes to `text`. After a failure, `text` is empty and needs no freeing.
tw_status file_read(const char *path, Text *text, tw_error *error);

// Readers see the old file or the new one, never a part: the bytes go to a new file beside it,
// whose name ends in FILE_TEMPORARY_SUFFIX, and that is then renamed. It does not wait for the
// disk.
tw_status file_write(const char *path, const void *bytes, size_t size, tw_error *error);
#define FILE_TEMPORARY_SUFFIX ".tmp"

// Makes a folder and any missing parents. It is fine if they exist.
tw_status file_make_directories(const char *path, tw_error *error);

#endif
