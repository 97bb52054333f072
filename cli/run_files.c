// `run` on the user's own .npy files.
#include "cli/device.h"
#include "cli/job.h"
#include "cli/json.h"
#include "cli/npy.h"
#include "cli/output.h"
#include "cli/packed.h"
#include "cli/result.h"
#include "cli/status.h"
#include "cli/values.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Output files[MAX_OPERANDS];
    char *made_paths[MAX_OPERANDS];
    bool keep_untyped; // A's file was bf16 or fp8, so its owner can read such files
} Destinations;

// ---- Inputs ----

static tw_status load(const char *path, Array *array, tw_error *error) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return FAIL(error, TW_ERROR_IO, "cannot read '%s': %s", path, strerror(errno));
    tw_error reason;
    tw_status status = npy_read(file, array, &reason);
    if (file != stdin)
        fclose(file);
    if (status != TW_OK)
        return FAIL(error, status, "cannot read '%s': %.512s", path, reason.message);
    return TW_OK;
}

static tw_status load_as(const char *path, tw_dtype dtype, Array *array, bool *untyped,
                         tw_error *error) {
    TRY(load(path, array, error));
    *untyped = npy_is_untyped(array->dtype);
    // A file of single untyped bytes does not say which fp8 it holds.
    if (array->dtype == TW_E4M3 && (dtype == TW_E5M2 || dtype == TW_E8M0))
        array->dtype = dtype;
    return dtype ? array_convert(array, dtype, error) : TW_OK;
}

static tw_status check_arguments(const Job *job, tw_error *error) {
    const Request *request = job->request;
    if (request->file_count != 1 + job->b_count)
        return WRONG_CALL(error, "%s",
                          job->b_count == 2
                              ? "the epilogue reads acc2, so give three files: A, B and B2"
                              : "give two files, A and B; other operands go by --arg");
    if (!request->output)
        return WRONG_CALL(error, "-o is missing: say where the result goes, as in -o d.npy");
    for (int i = 0; i < job->input_count; i++) {
        const Operand *input = &job->inputs[i];
        if (!request_argument(request, input->name))
            return WRONG_CALL(error, "the epilogue reads '%s'; give it with --arg %s=%s",
                              input->name, input->name, input->axes ? "FILE.npy" : "NUMBER");
    }
    return TW_OK;
}

static tw_status load_inputs(Job *job, bool *a_is_untyped, tw_error *error) {
    const Request *request = job->request;
    bool ignored = false;
    TRY(load_as(request->files[0], request->dtypes[0], &job->a.array, a_is_untyped, error));
    for (int i = 0; i < job->b_count; i++)
        TRY(load_as(request->files[1 + i], request->packed ? 0 : request->dtypes[1],
                    &job->b[i].array, &ignored, error));
    for (int i = 0; i < job->input_count; i++) {
        Operand *input = &job->inputs[i];
        const char *given = request_argument(request, input->name);
        const tw_dtype dtype = request_operand_dtype(request, input->name);
        if (!value_read_number(given, &input->value))
            TRY(load_as(given, dtype, &input->array, &ignored, error));
        else if (dtype)
            TRY(operand_hold_value(input, dtype, error));
    }
    return TW_OK;
}

static tw_status load_extra(Job *job, Extra extra, tw_error *error) {
    const char *path = job->request->extra_files[extra];
    const tw_dtype dtype = job_extra_dtype(job, extra);
    Array *array = &job->extras[extra].array;
    bool ignored = false;
    TRY(load_as(path, dtype, array, &ignored, error));
    // Such scales are most often e8m0, so reading them as e4m3 would go wrong in silence.
    if (extra >= EXTRA_A_SCALE && !dtype && array->dtype == TW_E4M3)
        return WRONG_CALL(error,
                          "'%s' holds untyped bytes; say what they are, as in --dtype %s=e8m0",
                          path, EXTRA_NAMES[extra]);
    return TW_OK;
}

static tw_status load_extras(Job *job, tw_error *error) {
    const Request *request = job->request;
    for (Extra extra = 0; extra < EXTRA_COUNT; extra++)
        if (request->extra_files[extra])
            TRY(load_extra(job, extra, error));
    double zero = 0;
    const bool has_files = !packed_zero_is_number(request, &zero);
    if (!request->zeros[1] == (has_files && job->b_count == 2))
        return WRONG_CALL(error,
                          "--b2-zero goes with two Bs and a file for --b-zero, which need it");
    for (int i = 0; has_files && i < job->b_count; i++)
        TRY(load(request->zeros[i], &job->zeros[i].array, error));
    if (request->scatter == UNSET)
        return TW_OK;
    // The rows that nothing is scattered to stay zero.
    TRY(result_describe(job, error));
    return array_allocate_filled(&job->outputs[0].array, 0, error);
}

// ---- Outputs ----

// Unless --arg says otherwise, `pre` goes beside d.npy as d.pre.npy.
static tw_status choose_path(const Job *job, int index, Destinations *destinations,
                             const char **path, tw_error *error) {
    const char *result = job->request->output;
    const char *name = job->outputs[index].name;
    *path = index == 0 ? result : request_argument(job->request, name);
    double number = 0;
    if (*path && (index == 0 || !value_read_number(*path, &number)))
        return TW_OK;
    if (*path || !destinations->files[0].target)
        return WRONG_CALL(error, "the epilogue stores '%s'; say where with --arg %s=FILE.npy", name,
                          name);
    const char *suffix = strrchr(result, '.');
    size_t stem =
        suffix && strcmp(suffix, ".npy") == 0 ? (size_t)(suffix - result) : strlen(result);
    char *made = NULL;
    if (asprintf(&made, "%.*s.%s.npy", (int)stem, result, name) < 0)
        return FAIL_MEMORY(error);
    destinations->made_paths[index] = made;
    *path = made;
    return TW_OK;
}

static tw_status open_outputs(const Job *job, Destinations *destinations, tw_error *error) {
    Output *files = destinations->files;
    // With no main result its file is opened only to learn whether others can go beside it.
    for (int i = 0; i < job->output_count; i++) {
        const char *path = NULL;
        TRY(choose_path(job, i, destinations, &path, error));
        TRY(output_open(&files[i], path, error));
        for (int j = job->first_output; j < i; j++) {
            if (files[i].target && files[j].target && strcmp(files[i].target, files[j].target) == 0)
                return WRONG_CALL(error, "two outputs would both go to '%s'", path);
        }
    }
    return TW_OK;
}

static tw_status write_outputs(Job *job, Destinations *destinations, tw_error *error) {
    for (int i = job->first_output; i < job->output_count; i++) {
        Array *array = &job->outputs[i].array;
        // f32 holds these dtypes exactly, and plain NumPy can read it.
        if (npy_is_untyped(array->dtype) && !destinations->keep_untyped)
            TRY(array_convert(array, TW_F32, error));
        npy_write(destinations->files[i].file, array);
        TRY(output_finish(&destinations->files[i], error));
    }
    for (int i = job->first_output; i < job->output_count; i++)
        TRY(output_publish(&destinations->files[i], error));
    return TW_OK;
}

// ---- The report ----

static void print_shape(const Array *array) {
    printf("[");
    for (int i = 0; i < array->rank; i++)
        printf("%s%" PRId64, i > 0 ? ", " : "", array->shape[i]);
    printf("]");
}

static void report_text(const Job *job, const Destinations *destinations) {
    for (int i = job->first_output; i < job->output_count; i++) {
        const Array *array = &job->outputs[i].array;
        tw_dtype computed = job->outputs[i].tensor.dtype;
        printf("wrote %s: %s ", destinations->files[i].path, NUMBER_TYPES[computed].name);
        print_shape(array);
        printf("%s, from the %s\n", computed != array->dtype ? " as f32" : "", device_name());
    }
}

static void report_json(const Job *job, const Destinations *destinations) {
    printf("{\"ok\": true");
    json_add_string("device", job->request->device == TW_CPU ? "cpu" : "cuda");
    json_add_string("device_name", device_name());
    printf(", \"outputs\": [");
    for (int i = job->first_output; i < job->output_count; i++) {
        const Operand *output = &job->outputs[i];
        printf("%s{\"shape\": ", i > job->first_output ? ", " : "");
        print_shape(&output->array);
        json_add_string("dtype", NUMBER_TYPES[output->tensor.dtype].name);
        json_add_string("name", output->name);
        json_add_string("path", destinations->files[i].path);
        printf("}");
    }
    printf("]}\n");
}

static void report(const Job *job, const Destinations *destinations) {
    // It would spoil an array that went to standard output, which any pipe or device may be.
    for (int i = job->first_output; i < job->output_count; i++) {
        if (!destinations->files[i].target)
            return;
    }
    if (job->request->json)
        report_json(job, destinations);
    else
        report_text(job, destinations);
}

static tw_status run_job(Job *job, Destinations *destinations, tw_error *error) {
    TRY(check_arguments(job, error));
    TRY(load_inputs(job, &destinations->keep_untyped, error));
    TRY(load_extras(job, error));
    char *listing = NULL;
    TRY(job_list_epilogue(job, &listing, error));
    tw_free(listing);
    TRY(device_open(job->request->device, error));
    TRY(job_bind(job, job->request->device, error));
    TRY(job_run(job, NULL, error));
    TRY(job_collect(job, error));
    TRY(open_outputs(job, destinations, error));
    TRY(write_outputs(job, destinations, error));
    report(job, destinations);
    return TW_OK;
}

tw_status run_files(const Request *request, tw_error *error) {
    Job *job = NULL;
    Destinations destinations = {0};
    tw_status status = job_create(request, &job, error);
    if (status == TW_OK)
        status = run_job(job, &destinations, error);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        output_discard(&destinations.files[i]);
        free(destinations.made_paths[i]);
    }
    job_destroy(job);
    return status;
}
