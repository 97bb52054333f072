// Binds a call's tensors to an epilogue's names, settles their dtypes, and gets missing outputs.
#include "problem/binding.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

// What the caller gave for each port, or NULL.
typedef struct {
    const tw_arg *inputs[MAX_INPUTS];
    const tw_arg *outputs[MAX_OUTPUTS];
} Matches;

static const tw_arg **find_match(const Signature *signature, const char *name, Matches *matches) {
    for (int i = 0; i < signature->input_count; i++) {
        if (strcmp(signature->inputs[i].name, name) == 0)
            return &matches->inputs[i];
    }
    // The main result comes as call->out, never by name.
    for (int i = 1; i < signature->output_count; i++) {
        if (strcmp(signature->outputs[i].name, name) == 0)
            return &matches->outputs[i];
    }
    return NULL;
}

static tw_status match_names(const tw_call *call, const Signature *signature, Matches *matches,
                             tw_error *error) {
    for (int i = 0; i < signature->input_count; i++)
        matches->inputs[i] = NULL;
    for (int i = 0; i < MAX_OUTPUTS; i++)
        matches->outputs[i] = NULL;
    if (call->arg_count > 0 && !call->args)
        return FAIL(error, TW_ERROR_VALUE, "'args' is NULL, but 'arg_count' is %zu",
                    call->arg_count);

    const char *unused = NULL;
    for (size_t i = 0; i < call->arg_count; i++) {
        const tw_arg *arg = &call->args[i];
        if (!arg->name)
            return FAIL(error, TW_ERROR_VALUE, "'args[%zu]' has no name", i);
        const tw_arg **match = find_match(signature, arg->name, matches);
        if (match && *match)
            return FAIL(error, TW_ERROR_TYPE, "'%s' is given twice", arg->name);
        if (match)
            *match = arg;
        else if (!unused)
            unused = arg->name;
    }
    for (int i = 0; i < signature->input_count; i++) {
        const char *name = signature->inputs[i].name;
        if (!matches->inputs[i] && unused)
            return FAIL(error, TW_ERROR_TYPE,
                        "missing operand '%s', which the epilogue reads; '%s' is given, but unused",
                        name, unused);
        if (!matches->inputs[i])
            return FAIL(error, TW_ERROR_TYPE, "missing operand '%s', which the epilogue reads",
                        name);
    }
    if (unused)
        return FAIL(error, TW_ERROR_TYPE, "unused operand '%s': the epilogue does not name it",
                    unused);
    return TW_OK;
}

const char *extra_name(TensorRole role) {
    static const char *const NAMES[ROLE_COUNT] = {
        [TENSOR_OFFSETS] = "offsets",   [TENSOR_ROWS] = "rows",
        [TENSOR_OUT_ROWS] = "out_rows", [TENSOR_A_SCALE] = "a_scale",
        [TENSOR_B_SCALE] = "b_scale",   [TENSOR_B2_SCALE] = "b2_scale",
        [TENSOR_B_PART1] = "b_more[0]", [TENSOR_B_PART2] = "b_more[1]",
        [TENSOR_A_UPDATE] = "a_update", [TENSOR_B_UPDATE] = "b_update"};
    return NAMES[role];
}

const char *tensor_name(const Signature *signature, int index, TensorRole role) {
    static const char *const FACTORS[MAX_FACTORS] = {"a", "b", "b2"};
    if (role >= FIRST_EXTRA)
        return extra_name(role);
    const int port = index - 1 - signature->b_count;
    if (port <= 0)
        return port < 0 ? FACTORS[index] : "out";
    return port < signature->output_count ? signature->outputs[port].name
                                          : signature->inputs[port - signature->output_count].name;
}

static TensorInfo port_info(TensorRole role, const Port *port) {
    return (TensorInfo){.role = role,
                        .rows = port->axes & AXES_M ? DIM_M : DIM_NONE,
                        .cols = port->axes & AXES_N ? DIM_N : DIM_NONE,
                        .col_shift = (uint8_t)port->shift};
}

// Checks what every tensor must satisfy, and makes it the call's tensor with this index.
static tw_status add_operand(Binding *binding, int index, TensorInfo info, const tw_tensor *tensor,
                             const Port *port, bool supplied) {
    const char *name = tensor_name(binding->signature, index, info.role);
    View *view = &binding->problem->call.tensors[index];
    BoundTensor *operand = &binding->operands[binding->operand_count++];
    operand->name = name;
    operand->tensor = tensor;
    operand->port = port;
    operand->view = view;
    operand->supplied = supplied;
    operand->dimensions_left = tensor->rank;
    operand->dense_stride = 1;
    view->fresh = !supplied;
    view->has_parts = false;
    view->data = tensor->data;
    view->value = 0;
    TRY(tensor_check(tensor, name, &operand->extent, binding->error));
    info.dtype = (uint8_t)tensor->dtype;
    info.bits = (uint8_t)DTYPES[tensor->dtype].bits;
    view->info = info;
    int device = binding->problem->device;
    if (tensor->device < 0)
        return FAIL(binding->error, TW_ERROR_VALUE, "'%s' has no valid device (its code is %d)",
                    name, tensor->device);
    if (tensor->device != device)
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'%s' is on %s, but 'a' is on %s; all tensors must be on one device", name,
                    phrase_device(tensor->device).text, phrase_device(device).text);
    if (supplied && binding->mode == BIND_TO_RUN)
        return tensor_check_data(tensor, name, operand->extent, binding->error);
    return TW_OK;
}

static BoundTensor *last_operand(Binding *binding) {
    return &binding->operands[binding->operand_count - 1];
}

// A B, or a later part of one. It is the `number`th of those.
static tw_status add_b(Binding *binding, int index, TensorRole role, int number,
                       const tw_tensor *tensor) {
    TensorInfo info = {role, .rows = DIM_N, .cols = DIM_K};
    if (!dtype_is_packed(tensor->dtype))
        return add_operand(binding, index, info, tensor, NULL, true);
    const char *name = tensor_name(binding->signature, index, role);
    PackedBytes *bytes = &binding->packed[number];
    info.row_shift = BRICK_N_SHIFT;
    info.coding = tensor->dtype;
    TRY(packed_as_bytes(tensor, name, bytes, binding->error));
    TRY(add_operand(binding, index, info, &bytes->tensor, NULL, true));
    return binding->mode == BIND_TO_RUN ? packed_check_data(bytes, name, binding->error) : TW_OK;
}

static tw_status check_packed_dtypes(const tw_call *call, tw_error *error) {
    const tw_dtype a = call->a->dtype;
    if (call->b2 && call->b2->dtype != call->b->dtype)
        return FAIL(
            error, TW_ERROR_TYPE,
            "one main loop unpacks both 'b' and 'b2', so both must be packed, with the same "
            "format and blocks, and with scales and zero points of the same kind");
    if (a != TW_F16 && a != TW_BF16 && a != TW_F32)
        return FAIL(error, TW_ERROR_TYPE,
                    "'a' is %s, but beside a packed 'b' it must be f16 or bf16, or f32 on the CPU",
                    DTYPES[a].name);
    return TW_OK;
}

static tw_status check_factor_dtypes(const tw_call *call, tw_error *error) {
    tw_dtype a = call->a->dtype;
    tw_dtype b = call->b->dtype;
    if (dtype_is_packed(b) || (call->b2 && dtype_is_packed(call->b2->dtype)))
        return check_packed_dtypes(call, error);
    if (a != b && !(dtype_is_fp8(a) && dtype_is_fp8(b)))
        return FAIL(error, TW_ERROR_TYPE,
                    "'a' is %s, but 'b' is %s; they must have one dtype, or both be fp8",
                    DTYPES[a].name, DTYPES[b].name);
    if (!dtype_is_multiplied(a))
        return FAIL(error, TW_ERROR_TYPE, "'a' and 'b' are %s; they may be %s", DTYPES[a].name,
                    phrase_dtypes(dtype_is_multiplied).text);
    if (call->b2 && call->b2->dtype != b)
        return FAIL(error, TW_ERROR_TYPE, "'b2' is %s, but must have the dtype of 'b', %s",
                    DTYPES[call->b2->dtype].name, DTYPES[b].name);
    return TW_OK;
}

static tw_status bind_factors(Binding *binding) {
    const tw_call *call = binding->call;
    Problem *problem = binding->problem;
    tw_error *error = binding->error;
    if (!call->a || !call->b)
        return FAIL(error, TW_ERROR_TYPE, "missing operand '%s'", call->a ? "b" : "a");
    if (binding->signature->b_count == 2 && !call->b2)
        return FAIL(error, TW_ERROR_TYPE,
                    "missing operand 'b2': the epilogue reads acc2, which needs a second B");
    if (binding->signature->b_count != 2 && call->b2)
        return FAIL(error, TW_ERROR_TYPE,
                    "unused operand 'b2': there is a second B, but the epilogue has no acc2");

    problem->device = call->a->device;
    const TensorInfo info = {TENSOR_FACTOR, .rows = call->rows ? DIM_SOURCE : DIM_M, .cols = DIM_K};
    TRY(add_operand(binding, 0, info, call->a, NULL, true));
    TRY(add_b(binding, 1, TENSOR_FACTOR, 0, call->b));
    if (call->b2)
        TRY(add_b(binding, 2, TENSOR_FACTOR, 1, call->b2));
    TRY(check_factor_dtypes(call, error));
    return shape_bind_factors(binding);
}

static tw_status bind_indices(Binding *binding, TensorRole role, const tw_tensor *tensor) {
    if (!tensor)
        return TW_OK;
    const Dim rows = role == TENSOR_OFFSETS ? DIM_NONE : DIM_M;
    const TensorInfo info = {role, .rows = rows, .cols = DIM_NONE};
    TRY(add_operand(binding, binding->problem->call.tensor_count++, info, tensor, NULL, true));
    if (tensor->dtype != TW_S32 && tensor->dtype != TW_S64)
        return FAIL(binding->error, TW_ERROR_TYPE, "'%s' is %s, but must be s32 or s64",
                    extra_name(role), DTYPES[tensor->dtype].name);
    BoundTensor *indices = last_operand(binding);
    return role == TENSOR_OFFSETS ? shape_bind_offsets(binding, indices)
                                  : shape_bind_rows(binding, indices);
}

static tw_status bind_scales(Binding *binding) {
    const tw_call *call = binding->call;
    const tw_tensor *scales[MAX_FACTORS] = {call->a_scale, call->b_scale, call->b2_scale};
    TRY(scales_check_given(call, binding->error));
    for (int i = 0; i < MAX_FACTORS; i++) {
        if (!scales[i])
            continue;
        TensorInfo info = binding->operands[i].view->info;
        info.role = (uint8_t)(TENSOR_A_SCALE + i);
        TRY(add_operand(binding, binding->problem->call.tensor_count++, info, scales[i], NULL,
                        true));
        TRY(scales_bind(binding, i, last_operand(binding)));
    }
    return TW_OK;
}

static tw_status bind_parts(Binding *binding) {
    const tw_call *call = binding->call;
    if (call->b_more[0] || call->b_more[1])
        TRY(parts_check_given(binding));
    for (int i = 0; i < LATER_PARTS && call->b_more[i]; i++) {
        TRY(add_b(binding, binding->problem->call.tensor_count++, TENSOR_B_PART1 + i, 1 + i,
                  call->b_more[i]));
        TRY(parts_bind(binding, i, last_operand(binding)));
    }
    return TW_OK;
}

static tw_status bind_update(Binding *binding) {
    const tw_tensor *factors[] = {binding->call->a_update, binding->call->b_update};
    if (!factors[0] != !factors[1])
        return FAIL(binding->error, TW_ERROR_TYPE, "'a_update' and 'b_update' come as a pair");
    if (!factors[0])
        return TW_OK;
    for (int i = 0; i < 2; i++) {
        const TensorInfo info = {TENSOR_A_UPDATE + i, .rows = i ? DIM_N : DIM_M, .cols = DIM_RANK};
        TRY(add_operand(binding, binding->problem->call.tensor_count++, info, factors[i], NULL,
                        true));
        TRY(shape_bind_update(binding, last_operand(binding)));
    }
    const tw_dtype dtype = factors[0]->dtype;
    if ((dtype != TW_F16 && dtype != TW_BF16) || factors[1]->dtype != dtype)
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "'a_update' is %s and 'b_update' is %s, but they must both be f16 or both bf16",
                    DTYPES[dtype].name, DTYPES[factors[1]->dtype].name);
    if (DTYPES[binding->call->a->dtype].accumulator != TW_F32)
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "an update needs factors that are summed in f32, but 'a' is %s",
                    DTYPES[binding->call->a->dtype].name);
    return TW_OK;
}

static tw_status bind_input(Binding *binding, int index, const tw_arg *arg) {
    const Port *port = &binding->signature->inputs[index];
    Call *call = &binding->problem->call;
    const int place = call_port_index(call, call->output_count + index);
    const TensorInfo info = port_info(TENSOR_INPUT, port);
    if (!arg->tensor && port->axes != AXES_NONE)
        return FAIL(binding->error, TW_ERROR_TYPE, "'%s' is a number, but %s%s needs a tensor",
                    port->name, port->name, port_indices(port));
    if (!arg->tensor) {
        call->tensors[place] = (View){info, .value = arg->value};
        return TW_OK;
    }
    TRY(add_operand(binding, place, info, arg->tensor, port, true));
    return shape_bind_input(binding, last_operand(binding));
}

// The dtype of an output that was not supplied.
static tw_dtype default_dtype(const Binding *binding, int index) {
    const Port *port = &binding->signature->outputs[index];
    tw_dtype input = binding->call->a->dtype;
    if (index == 0 && binding->call->out_dtype)
        return (tw_dtype)binding->call->out_dtype;
    if (port->cast)
        return port->cast;
    if (port->reduction != REDUCE_NONE || port->shift > 0)
        return port->reduction == REDUCE_ARGMAX ? TW_S32 : dtype_arithmetic(input);
    const Call *call = &binding->problem->call;
    return index > 0 && call_has_result(call) ? call_output(call, 0)->info.dtype
                                              : DTYPES[input].result;
}

static const tw_tensor *describe_output(Binding *binding, int index) {
    int64_t *shape = binding->wanted_shapes[index];
    binding->wanted[index] = (tw_tensor){
        .dtype = default_dtype(binding, index),
        .rank = shape_of_port(binding, &binding->signature->outputs[index], shape),
        .shape = shape,
        .device = binding->problem->device,
    };
    return &binding->wanted[index];
}

static tw_status bind_output(Binding *binding, int index, const tw_tensor *supplied) {
    const Port *port = &binding->signature->outputs[index];
    const int place = call_port_index(&binding->problem->call, index);
    if (!supplied && binding->mode == BIND_TO_RUN && !binding->call->allocator)
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "missing output '%s': give a buffer for it, or an allocator",
                    tensor_name(binding->signature, place, TENSOR_OUTPUT));
    const tw_tensor *tensor = supplied ? supplied : describe_output(binding, index);
    TensorInfo info = port_info(TENSOR_OUTPUT, port);
    if (index == 0 && binding->call->out_rows)
        info.rows = DIM_TARGET;
    TRY(add_operand(binding, place, info, tensor, port, supplied != NULL));
    if (!dtype_is_written(tensor->dtype))
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "'%s' is %s, which can be read but not written; an output may be %s",
                    last_operand(binding)->name, DTYPES[tensor->dtype].name,
                    phrase_dtypes(dtype_is_written).text);
    if (port->reduction == REDUCE_ARGMAX && tensor->dtype != TW_S32)
        return FAIL(binding->error, TW_ERROR_TYPE, "'%s' is %s, but an argmax is stored as s32",
                    port->name, DTYPES[tensor->dtype].name);
    BoundTensor *output = last_operand(binding);
    TRY(shape_bind_output(binding, output));
    return alias_check_output(tensor, output->extent, output->name, binding->error);
}

static tw_status bind_result(Binding *binding) {
    const tw_call *call = binding->call;
    if (call->out_dtype < 0 || call->out_dtype >= DTYPE_COUNT)
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "'out_dtype' is no valid dtype (its code is %" PRId64 ")", call->out_dtype);
    if (!signature_has_result(binding->signature)) {
        Call *bound = &binding->problem->call;
        bound->tensors[call_port_index(bound, 0)] =
            (View){.info = port_info(TENSOR_OUTPUT, binding->signature->outputs)};
        if (!call->out && !call->out_dtype && !call->out_rows)
            return TW_OK;
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "'%s' is for the main result, but the epilogue has none; a stored output takes "
                    "its buffer by name, and its dtype from that or from a cast",
                    call->out        ? "out"
                    : call->out_rows ? "out_rows"
                                     : "out_dtype");
    }
    if (call->out_rows && !call->out)
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "'out_rows' needs 'out', whose other rows keep their values");
    TRY(bind_output(binding, 0, call->out));
    if (call->out && call->out_dtype && call->out_dtype != call->out->dtype)
        return FAIL(binding->error, TW_ERROR_TYPE, "'out' is %s, but 'out_dtype' is %s",
                    DTYPES[call->out->dtype].name, DTYPES[call->out_dtype].name);
    return TW_OK;
}

static tw_status bind_outputs(Binding *binding, const Matches *matches) {
    binding->first_output = binding->operand_count;
    TRY(bind_result(binding));
    for (int i = 1; i < binding->signature->output_count; i++) {
        const tw_arg *arg = matches->outputs[i];
        if (arg && !arg->tensor)
            return FAIL(binding->error, TW_ERROR_TYPE,
                        "'%s' is a number, but the epilogue stores to it, so it needs a tensor",
                        arg->name);
        TRY(bind_output(binding, i, arg ? arg->tensor : NULL));
    }
    return TW_OK;
}

static tw_status allocate_outputs(const Binding *binding) {
    const tw_call *call = binding->call;
    for (int i = binding->first_output; i < binding->operand_count; i++) {
        const BoundTensor *output = &binding->operands[i];
        if (output->supplied)
            continue;
        tw_tensor tensor = *output->tensor;
        tensor.data = call->allocator(call->allocator_context, output->port->name, output->tensor);
        if (!tensor.data && !extent_is_empty(output->extent))
            return FAIL(binding->error, TW_ERROR_MEMORY, "cannot allocate '%s': %s of shape %s",
                        output->name, DTYPES[tensor.dtype].name,
                        phrase_shape(tensor.shape, tensor.rank).text);
        TRY(tensor_check_data(&tensor, output->name, output->extent, binding->error));
        output->view->data = tensor.data;
    }
    return TW_OK;
}

tw_status signature_check_indices(const Signature *signature, int64_t m, int64_t n,
                                  tw_error *error) {
    const int64_t most = (int64_t)1 << FLT_MANT_DIG;
    const bool is_m = signature->indices & AXES_M && m > most;
    if (is_m || (signature->indices & AXES_N && n > most))
        return FAIL(error, TW_ERROR_VALUE,
                    "%c is %" PRId64 ", but may be 2^24 at most where the epilogue reads its index "
                    "or takes an argmax along it",
                    is_m ? 'M' : 'N', is_m ? m : n);
    return TW_OK;
}

tw_status problem_bind(const tw_call *call, const Signature *signature, BindMode mode,
                       Problem *problem, tw_error *error) {
    // Set field by field: clearing its kilobytes would take longer than all the rest.
    Binding binding;
    binding.call = call;
    binding.signature = signature;
    binding.mode = mode;
    binding.problem = problem;
    binding.error = error;
    binding.operand_count = 0;
    memset(problem->unsure_blocks, 0, sizeof problem->unsure_blocks);
    problem->reads_m = signature->indices & AXES_M;
    problem->first_m = 0;
    problem->first_n = 0;
    problem->first_k = 0;
    problem->call.rank = 0;
    memset(problem->call.part_starts, 0, sizeof problem->call.part_starts);
    problem->call.source_rows = 0;
    problem->call.target_rows = 0;
    problem->call.ragged = RAGGED_NONE;
    problem->call.b_count = signature->b_count;
    problem->call.output_count = signature->output_count;
    problem->call.input_count = signature->input_count;
    problem->call.tensor_count =
        1 + signature->b_count + signature->output_count + signature->input_count;

    Matches matches;
    TRY(bind_factors(&binding));
    TRY(bind_indices(&binding, TENSOR_OFFSETS, call->offsets));
    TRY(bind_indices(&binding, TENSOR_ROWS, call->rows));
    TRY(bind_indices(&binding, TENSOR_OUT_ROWS, call->out_rows));
    TRY(bind_scales(&binding));
    TRY(bind_parts(&binding));
    TRY(bind_update(&binding));
    TRY(signature_check_indices(signature, problem->call.m, problem->call.n, error));
    TRY(match_names(call, signature, &matches, error));
    for (int i = 0; i < signature->input_count; i++)
        TRY(bind_input(&binding, i, matches.inputs[i]));
    TRY(bind_outputs(&binding, &matches));
    TRY(shape_bind_batch(&binding));
    if (mode == BIND_TO_DESCRIBE)
        return TW_OK;
    TRY(alias_check_all(&binding));
    return allocate_outputs(&binding);
}
