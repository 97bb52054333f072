// Builds a tw_call from the command's arrays, and supplies the memory that the library asks for.
#include "cli/job.h"

#include "cli/device.h"
#include "cli/packed.h"
#include "cli/status.h"

#include <stdlib.h>
#include <string.h>

// ---- Names ----

static void add_name(void *context, const char *name, int32_t axes, int32_t is_output) {
    Job *job = context;
    if (strcmp(name, "acc2") == 0) {
        job->b_count = 2;
        return;
    }
    int *count = is_output ? &job->output_count : &job->input_count;
    char *copy = *count < MAX_OPERANDS ? strdup(name) : NULL;
    if (!copy) {
        job->callback_status = FAIL_MEMORY(&job->callback_error);
        return;
    }
    Operand *operands = is_output ? job->outputs : job->inputs;
    operands[(*count)++] = (Operand){.name = copy,
                                     .axes = axes & (TW_AXIS_M | TW_AXIS_N),
                                     .shift = __builtin_ctz(TW_BLOCK_COLUMNS(axes))};
}

static tw_status with_callback_error(const Job *job, tw_status status, tw_error *error) {
    if (job->callback_status == TW_OK)
        return status;
    *error = job->callback_error;
    return job->callback_status;
}

static bool is_assigned(const Operand *operands, int count, const Assignment *assignment,
                        const Request *request) {
    for (int i = 0; i < count; i++) {
        if (request_assignment(request, operands[i].name, assignment->is_dtype) == assignment)
            return true;
    }
    return false;
}

const char *const EXTRA_NAMES[EXTRA_COUNT] = {"offsets", "rows",    "out_rows",
                                              "a_scale", "b_scale", "b2_scale"};

bool job_wants_extra(const Job *job, Extra extra) {
    return request_has_extra(job->request, extra) && (extra != EXTRA_B2_SCALE || job->b_count == 2);
}

// The --dtype for this tensor, or NULL. As in Python, a name that the epilogue uses is its own.
static const Assignment *extra_assignment(const Job *job, Extra extra) {
    const Request *request = job->request;
    const Assignment *given = request_assignment(request, EXTRA_NAMES[extra], true);
    const bool is_used = job_wants_extra(job, extra);
    return given && is_used && !is_assigned(job->inputs, job->input_count, given, request) ? given
                                                                                           : NULL;
}

static tw_dtype given_dtype(const Job *job, Extra extra) {
    const Assignment *given = extra_assignment(job, extra);
    const tw_dtype cell = job->request->extra_dtypes[extra];
    return given && !cell ? number_type_find(given->value, strlen(given->value)) : cell;
}

tw_dtype job_extra_dtype(const Job *job, Extra extra) {
    const tw_dtype own = given_dtype(job, extra);
    return !own && extra == EXTRA_B2_SCALE ? given_dtype(job, EXTRA_B_SCALE) : own;
}

static bool is_for_an_extra(const Job *job, const Assignment *assignment) {
    for (Extra extra = 0; extra < EXTRA_COUNT; extra++)
        if (extra_assignment(job, extra) == assignment)
            return true;
    return false;
}

static tw_status check_assignments(const Job *job, tw_error *error) {
    const Request *request = job->request;
    int output_count = request->form == FORM_RUN_FILES ? job->output_count - 1 : 0;
    for (int i = 0; i < request->assignment_count; i++) {
        const Assignment *assignment = &request->assignments[i];
        if (is_for_an_extra(job, assignment))
            continue;
        if (assignment->is_dtype &&
            is_assigned(job->outputs, job->output_count, assignment, request))
            return WRONG_CALL(
                error, "--dtype %.*s names an output; cast it in the epilogue, as in %s(...)",
                assignment->name_length, assignment->name, assignment->value);
        if (!is_assigned(job->inputs, job->input_count, assignment, request) &&
            !is_assigned(job->outputs + 1, output_count, assignment, request))
            return WRONG_CALL(error, "%s %.*s is given twice, or the epilogue does not read it",
                              assignment->is_dtype ? "--dtype" : "--arg", assignment->name_length,
                              assignment->name);
    }
    return TW_OK;
}

tw_status job_create(const Request *request, Job **created, tw_error *error) {
    Job *job = calloc(1, sizeof *job);
    *created = job;
    if (!job)
        return FAIL_MEMORY(error);
    job->request = request;
    if (!request->packed && (request->zeros[0] || request->zeros[1]))
        return WRONG_CALL(error, "a zero point belongs to packed weights, so it needs --packed");
    job->b_count = 1;
    add_name(job, TW_RESULT, TW_AXIS_M | TW_AXIS_N, true);
    tw_status status = tw_epilogue_names(request->epilogue, add_name, job, error);
    TRY(with_callback_error(job, status, error));
    return check_assignments(job, error);
}

static void free_operands(Operand *operands, int count) {
    for (int i = 0; i < count; i++) {
        free(operands[i].name);
        array_free(&operands[i].array);
        device_free(operands[i].gpu_copy);
    }
}

void job_destroy(Job *job) {
    if (!job)
        return;
    free_operands(&job->a, 1);
    free_operands(job->b, job->b_count);
    free_operands(job->zeros, job->b_count);
    free_operands(job->packed, job->b_count);
    free_operands(job->extras, EXTRA_COUNT);
    free_operands(job->inputs, job->input_count);
    free_operands(job->outputs, job->output_count);
    if (job->request->device == TW_CPU)
        free(job->workspace);
    else
        device_free(job->workspace);
    free(job);
}

const char *job_output_name(const Operand *output) {
    return strcmp(output->name, TW_RESULT) == 0 ? "the result" : output->name;
}

tw_status operand_hold_value(Operand *scalar, tw_dtype dtype, tw_error *error) {
    scalar->array = (Array){.dtype = dtype, .count = 1};
    TRY(array_allocate(&scalar->array, error));
    number_store(dtype, scalar->array.data, scalar->value);
    return TW_OK;
}

// ---- The call ----

static tw_status place(Operand *operand, int device, tw_error *error) {
    const Array *array = &operand->array;
    operand->tensor =
        (tw_tensor){array->data, array->dtype, array->rank, array->shape, array->strides, device};
    if (device == TW_CPU || !array->data)
        return TW_OK;
    TRY(device_allocate(array_bytes(array), &operand->gpu_copy, error));
    operand->tensor.data = operand->gpu_copy;
    return device_upload(operand->gpu_copy, array->data, array_bytes(array), error);
}

static tw_status make_output(Operand *output, const tw_tensor *wanted, tw_error *error) {
    Array *array = &output->array;
    *array = (Array){.dtype = wanted->dtype, .rank = wanted->rank};
    for (int i = 0; i < wanted->rank && i < MAX_RANK; i++)
        array->shape[i] = wanted->shape[i];
    if (wanted->rank > MAX_RANK || !array_lay_out(array, ORDER_ROWS))
        return FAIL(error, TW_ERROR_MEMORY, "%s is too large", job_output_name(output));
    TRY(array_allocate_filled(array, UNWRITTEN, error));
    return place(output, wanted->device, error);
}

// Every run is the same call, so the first one's workspace is enough for the rest.
static tw_status make_workspace(Job *job, const tw_tensor *wanted, tw_error *error) {
    Array array = {.dtype = wanted->dtype, .count = wanted->shape[0]};
    if (wanted->device != TW_CPU)
        return device_allocate(array_bytes(&array), &job->workspace, error);
    TRY(array_allocate(&array, error));
    job->workspace = array.data;
    return TW_OK;
}

static void *supply_memory(void *context, const char *name, const tw_tensor *wanted) {
    Job *job = context;
    for (Operand *output = job->outputs; output < job->outputs + job->output_count; output++) {
        if (strcmp(name, output->name) != 0)
            continue;
        if (!output->array.data && job->callback_status == TW_OK)
            job->callback_status = make_output(output, wanted, &job->callback_error);
        return job->callback_status == TW_OK ? output->tensor.data : NULL;
    }
    if (!job->workspace && job->callback_status == TW_OK)
        job->callback_status = make_workspace(job, wanted, &job->callback_error);
    return job->workspace;
}

tw_status job_bind(Job *job, int device, tw_error *error) {
    const Request *request = job->request;
    TRY(place(&job->a, device, error));
    for (int i = 0; i < job->b_count; i++) {
        TRY(place(&job->b[i], device, error));
        TRY(place(&job->zeros[i], device, error));
    }
    for (int i = 0; i < job->input_count; i++) {
        Operand *input = &job->inputs[i];
        TRY(place(input, device, error));
        job->args[i] = (tw_arg){input->name, operand_tensor(input), input->value};
    }
    for (int i = 0; i < EXTRA_COUNT; i++)
        TRY(place(&job->extras[i], device, error));
    TRY(place(&job->outputs[0], device, error));
    const tw_tensor *out = operand_tensor(&job->outputs[0]);
    job->call =
        (tw_call){.size = sizeof job->call,
                  .a = &job->a.tensor,
                  .b = &job->b[0].tensor,
                  .b2 = operand_tensor(&job->b[1]),
                  .out = out,
                  .epilogue = request->epilogue,
                  .args = job->args,
                  .arg_count = (size_t)job->input_count,
                  .allocator = supply_memory,
                  .allocator_context = job,
                  .out_dtype = request->out_dtype,
                  .offsets = operand_tensor(&job->extras[EXTRA_OFFSETS]),
                  .rows = operand_tensor(&job->extras[EXTRA_ROWS]),
                  // A scatter needs a result, and result_describe binds the job to learn of that.
                  .out_rows = out ? operand_tensor(&job->extras[EXTRA_OUT_ROWS]) : NULL,
                  .a_scale = operand_tensor(&job->extras[EXTRA_A_SCALE]),
                  .b_scale = operand_tensor(&job->extras[EXTRA_B_SCALE]),
                  .b2_scale = operand_tensor(&job->extras[EXTRA_B2_SCALE])};
    memcpy(job->call.a_block, request->blocks[0].sides, sizeof job->call.a_block);
    memcpy(job->call.b_block, request->blocks[1].sides, sizeof job->call.b_block);
    return request->packed ? packed_bind(job, error) : TW_OK;
}

tw_status job_list_epilogue(Job *job, char **listing, tw_error *error) {
    TRY(job_bind(job, TW_CPU, error));
    TRY(tw_explain(&job->call, NULL, TW_FORMAT_IR, listing, NULL, error));
    // The space keeps a name such as row_result from matching.
    job->first_output = !strstr(*listing, " " TW_RESULT "[");
    return TW_OK;
}

tw_status job_run(Job *job, const tw_kernels *kernels, tw_error *error) {
    if (job->request->packed)
        TRY(packed_fill(job, error));
    tw_status status = kernels ? tw_launch(kernels, &job->call, error)
                               : tw_matmul(&job->call, &job->request->options, error);
    return with_callback_error(job, status, error);
}

tw_status job_collect(Job *job, tw_error *error) {
    if (job->request->device == TW_CPU)
        return TW_OK;
    for (int i = job->first_output; i < job->output_count; i++) {
        const Operand *output = &job->outputs[i];
        TRY(device_download(output->array.data, output->gpu_copy, array_bytes(&output->array),
                            error));
    }
    return TW_OK;
}
