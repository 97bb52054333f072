// Writes a file under a temporary name, and renames it once it is on the disk.
#include "cli/output.h"

#include "cli/status.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static tw_status cannot_write(const Output *output, tw_error *error) {
    return FAIL(error, TW_ERROR_IO, "cannot write '%s': %s", output->path, strerror(errno));
}

// Like realpath, for a file that need not exist.
static char *resolve(const char *path) {
    char *resolved = realpath(path, NULL);
    if (resolved || errno != ENOENT || !*path)
        return resolved;
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char given[PATH_MAX];
    char folder[PATH_MAX];
    snprintf(given, sizeof given, "%.*s.", (int)(name - path), path);
    if (!realpath(given, folder) || asprintf(&resolved, "%s/%s", folder, name) < 0)
        return NULL;
    return resolved;
}

static mode_t new_file_mode(void) {
    mode_t mask = umask(0);
    umask(mask);
    return DEFFILEMODE & ~mask;
}

static FILE *open_temporary(Output *output, mode_t mode) {
    output->target = resolve(output->path);
    if (!output->target)
        return NULL;
    int folder_length = (int)(strrchr(output->target, '/') - output->target);
    char *name = NULL;
    if (asprintf(&name, "%.*s/.tilewright-XXXXXX", folder_length, output->target) < 0)
        return NULL;
    int descriptor = mkstemp(name);
    if (descriptor < 0) {
        free(name);
        return NULL;
    }
    output->temporary = name;
    fchmod(descriptor, mode);
    return fdopen(descriptor, "wb");
}

tw_status output_open(Output *output, const char *path, tw_error *error) {
    *output = (Output){.path = path};
    struct stat existing;
    if (strcmp(path, "-") == 0)
        output->file = stdout;
    else if (stat(path, &existing) != 0)
        output->file = open_temporary(output, new_file_mode());
    else if (!S_ISREG(existing.st_mode))
        output->file = fopen(path, "wb");
    else if (access(path, W_OK) == 0)
        output->file = open_temporary(output, existing.st_mode & ACCESSPERMS);
    return output->file ? TW_OK : cannot_write(output, error);
}

tw_status output_finish(Output *output, tw_error *error) {
    if (fflush(output->file) != 0 || ferror(output->file))
        return cannot_write(output, error);
    if (output->temporary && fsync(fileno(output->file)) != 0)
        return cannot_write(output, error);
    return TW_OK;
}

tw_status output_publish(Output *output, tw_error *error) {
    if (output->temporary && rename(output->temporary, output->target) != 0)
        return cannot_write(output, error);
    free(output->temporary);
    output->temporary = NULL;
    return TW_OK;
}

void output_discard(Output *output) {
    if (output->file && output->file != stdout)
        fclose(output->file);
    if (output->temporary)
        unlink(output->temporary);
    free(output->temporary);
    free(output->target);
    *output = (Output){0};
}

tw_status output_write(const char *path, const void *bytes, size_t size, tw_error *error) {
    Output output;
    tw_status status = output_open(&output, path, error);
    if (status == TW_OK) {
        fwrite(bytes, 1, size, output.file);
        status = output_finish(&output, error);
    }
    if (status == TW_OK)
        status = output_publish(&output, error);
    output_discard(&output);
    return status;
}
