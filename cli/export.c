// `export`: writes the library's two texts into a folder, both or neither.
#include "cli/output.h"
#include "cli/sizes.h"
#include "cli/status.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

enum { HEADER, SOURCE, FILE_COUNT };

static tw_status make_folder(const char *folder, tw_error *error) {
    char path[PATH_MAX];
    for (size_t end = 1; end <= strlen(folder); end++) {
        if (folder[end] != '/' && folder[end] != '\0')
            continue;
        snprintf(path, sizeof path, "%.*s", (int)end, folder);
        if (mkdir(path, ACCESSPERMS) != 0 && errno != EEXIST)
            return FAIL(error, TW_ERROR_IO, "cannot make the folder '%s': %s", folder,
                        strerror(errno));
    }
    return TW_OK;
}

static tw_status save(const char *folder, const char *name, char *const *texts, tw_error *error) {
    char paths[FILE_COUNT][2 * PATH_MAX];
    Output outputs[FILE_COUNT] = {0};
    tw_status status = make_folder(folder, error);
    for (int i = 0; i < FILE_COUNT && status == TW_OK; i++) {
        snprintf(paths[i], sizeof paths[i], "%s/%s.%c", folder, name, i == HEADER ? 'h' : 'c');
        status = output_open(&outputs[i], paths[i], error);
        if (status == TW_OK) {
            fputs(texts[i], outputs[i].file);
            status = output_finish(&outputs[i], error);
        }
    }
    for (int i = 0; i < FILE_COUNT; i++) {
        if (status == TW_OK)
            status = output_publish(&outputs[i], error);
        output_discard(&outputs[i]);
    }
    if (status == TW_OK)
        printf("Wrote %s and %s\n", paths[HEADER], paths[SOURCE]);
    return status;
}

static void show_members(const Job *job) {
    for (int i = 1; i < job->output_count; i++)
        printf("  output%d is %s\n", i, job->outputs[i].name);
    for (int i = 0; i < job->input_count; i++)
        printf("  input%d is %s\n", i + 1, job->inputs[i].name);
}

tw_status export_kernels(const Request *request, tw_error *error) {
    if (!request->name || !request->output || !*request->output)
        return WRONG_CALL(error, "export needs --name NAME and -o FOLDER");
    tw_options options = request->options;
    options.arch = options.arch ? request->arches : NULL;
    char *texts[FILE_COUNT] = {NULL};
    Job *job = NULL;
    tw_status status = job_create_without_data(request, &job, error);
    if (status == TW_OK)
        status =
            tw_export(&job->call, &options, request->name, &texts[HEADER], &texts[SOURCE], error);
    if (status == TW_OK)
        status = save(request->output, request->name, texts, error);
    if (status == TW_OK)
        show_members(job);
    job_destroy(job);
    tw_free(texts[HEADER]);
    tw_free(texts[SOURCE]);
    return status;
}
