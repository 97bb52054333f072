// Whole files, and the folders that hold them.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The umask trims the two modes.
enum { FILE_MODE = 0666, DIRECTORY_MODE = 0777, CHUNK_SIZE = 4096, NAME_ATTEMPTS = 100 };

// The helpers here return 0, or the errno of what failed.
static tw_status report(int code, const char *action, const char *path, tw_error *error) {
    if (code == 0)
        return TW_OK;
    tw_status status = code == ENOMEM ? TW_ERROR_MEMORY : TW_ERROR_IO;
    return FAIL(error, status, "cannot %s '%s': %s", action, path, strerror(code));
}

static int read_all(int file, Text *text) {
    char chunk[CHUNK_SIZE];
    while (!text->failed) {
        ssize_t count = read(file, chunk, sizeof chunk);
        if (count < 0 && errno != EINTR)
            return errno;
        if (count >= 0)
            text_add_bytes(text, chunk, (size_t)count);
        if (count == 0)
            break;
    }
    return text->failed ? ENOMEM : 0;
}

tw_status file_read(const char *path, Text *text, tw_error *error) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    int code = file < 0 ? errno : read_all(file, text);
    if (file >= 0)
        close(file);
    if (code != 0)
        text_free(text);
    return report(code, "read", path, error);
}

static int write_and_close(int file, const char *bytes, size_t size) {
    int code = 0;
    while (size > 0 && code == 0) {
        ssize_t count = write(file, bytes, size);
        if (count >= 0) {
            bytes += count;
            size -= (size_t)count;
        } else if (errno != EINTR) {
            code = errno;
        }
    }
    if (close(file) != 0 && code == 0)
        code = errno;
    return code;
}

// Containers that share a folder can have the same process number, so a name may be taken.
static int create_temporary(const char *path, Text *name, int *file) {
    static atomic_uint counter;
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        name->size = 0;
        text_printf(name, "%s.%ld.%u" FILE_TEMPORARY_SUFFIX, path, (long)getpid(),
                    atomic_fetch_add(&counter, 1));
        if (name->failed)
            return ENOMEM;
        *file = open(name->data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);
        if (*file >= 0)
            return 0;
        if (errno != EEXIST)
            return errno;
    }
    return EEXIST;
}

tw_status file_write(const char *path, const void *bytes, size_t size, tw_error *error) {
    Text temporary = {0};
    int file = -1;
    int code = create_temporary(path, &temporary, &file);
    if (file >= 0) {
        code = write_and_close(file, bytes, size);
        if (code == 0 && rename(temporary.data, path) != 0)
            code = errno;
        if (code != 0)
            unlink(temporary.data);
    }
    text_free(&temporary);
    return report(code, "write", path, error);
}

static int make_directory(const char *path) {
    if (mkdir(path, DIRECTORY_MODE) == 0)
        return 0;
    int code = errno;
    struct stat found;
    return stat(path, &found) == 0 && S_ISDIR(found.st_mode) ? 0 : code;
}

tw_status file_make_directories(const char *path, tw_error *error) {
    Text prefix = {0};
    text_add(&prefix, path);
    int code = prefix.failed ? ENOMEM : 0;
    for (size_t i = 1; i < prefix.size && code == 0; i++) {
        if (path[i] != '/')
            continue;
        prefix.data[i] = '\0';
        code = make_directory(prefix.data);
        prefix.data[i] = '/';
    }
    text_free(&prefix);
    return report(code != 0 ? code : make_directory(path), "make the folder", path, error);
}
