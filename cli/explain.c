// `explain` and `emit`, which describe a problem to the library and pass on what it says.
#include "cli/json.h"
#include "cli/output.h"
#include "cli/sizes.h"
#include "cli/status.h"

#include <string.h>
#include <unistd.h>

static tw_status describe(const Request *request, tw_format format, char **text, size_t *size,
                          tw_error *error) {
    Job *job = NULL;
    tw_status status = job_create_without_data(request, &job, error);
    if (status == TW_OK)
        status = tw_explain(&job->call, &request->options, format, text, size, error);
    job_destroy(job);
    return status;
}

static tw_status save(const Request *request, tw_format format, const char *path, tw_error *error) {
    if (request->device == TW_CPU)
        return WRONG_CALL(error, "%s is about a GPU; name one, as in --arch sm_90a",
                          format == TW_FORMAT_SVG ? "--svg" : "emit");
    char *text = NULL;
    size_t size = 0;
    TRY(describe(request, format, &text, &size, error));
    tw_status status = output_write(path, text, size, error);
    tw_free(text);
    return status;
}

static void print_plan(const Request *request, const char *plan, const char *ir) {
    if (!ir) {
        fputs(plan, stdout);
    } else if (request->json) {
        printf("{\"ir\": ");
        json_print_string(ir);
        printf(",%s", strchr(plan, '{') + 1);
    } else {
        printf("%s\n%s", plan, ir);
    }
}

tw_status print_explanation(const Request *request, tw_error *error) {
    if (request->svg) {
        TRY(save(request, TW_FORMAT_SVG, request->svg, error));
        if (strcmp(request->svg, "-") == 0)
            return TW_OK;
    }
    char *plan = NULL;
    char *ir = NULL;
    size_t size = 0;
    TRY(describe(request, request->json ? TW_FORMAT_JSON : TW_FORMAT_TEXT, &plan, &size, error));
    tw_status status = request->ir ? describe(request, TW_FORMAT_IR, &ir, &size, error) : TW_OK;
    if (status == TW_OK)
        print_plan(request, plan, ir);
    tw_free(plan);
    tw_free(ir);
    return status;
}

tw_status write_kernel(const Request *request, tw_error *error) {
    if (request->format == TW_FORMAT_CUBIN && !request->output && isatty(STDOUT_FILENO))
        return WRONG_CALL(error, "a cubin is not text; give -o FILE");
    return save(request, request->format, request->output ? request->output : "-", error);
}
