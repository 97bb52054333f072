// `micro`, which writes a micro-kernel's header, or describes it as JSON, or both.
#include "cli/output.h"
#include "cli/request.h"
#include "cli/status.h"

#include <string.h>

enum { WIDEST_COPY = 16 };

static tw_status save(const tw_micro_spec *spec, tw_format format, const char *path,
                      tw_error *error) {
    char *text = NULL;
    size_t size = 0;
    TRY(tw_micro(spec, format, &text, &size, error));
    tw_status status = output_write(path, text, size, error);
    tw_free(text);
    return status;
}

tw_status write_micro_kernel(const Request *request, tw_error *error) {
    const char *missing = !request->options.arch  ? "--arch"
                          : request->tile[0] == 0 ? "--tile"
                          : !request->name        ? "--name"
                                                  : NULL;
    if (missing)
        return WRONG_CALL(error, "%s is missing; micro needs --arch, --tile and --name", missing);
    const tw_micro_spec spec = {
        .size = sizeof spec,
        .name = request->name,
        .arch = request->options.arch,
        .layout = request->layout,
        .dtype = request_dtype(request, 0),
        .b_dtype = request->dtypes[1],
        .precision = request->options.precision,
        .tile_m = request->tile[0],
        .tile_n = request->tile[1],
        .tile_k = request->tile[2],
        .warps_m = request->warps[0],
        .warps_n = request->warps[1],
        .instruction = request->instruction,
        // No copy is wider, so a larger promise says no more.
        .align =
            request->options.align > WIDEST_COPY ? WIDEST_COPY : (int32_t)request->options.align,
    };
    char *warnings = NULL;
    TRY(tw_micro(&spec, TW_FORMAT_TEXT, &warnings, NULL, error));
    if (*warnings)
        fprintf(stderr, "tilewright: warning: %s", warnings);
    tw_free(warnings);

    // The JSON has standard output to itself.
    const char *path = request->output ? request->output : "-";
    if (!request->json || strcmp(path, "-") != 0)
        TRY(save(&spec, TW_FORMAT_CUDA, path, error));
    return request->json ? save(&spec, TW_FORMAT_JSON, "-", error) : TW_OK;
}
