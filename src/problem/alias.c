// Which tensors of a call may share memory: inputs with inputs, and an output with the [m,n]
// operand that it replaces element for element.
#include "problem/binding.h"
#include "problem/overlap.h"

static const char *verb(Overlap overlap) {
    return overlap == OVERLAP_YES ? "overlaps" : "has strides too tangled to show that it avoids";
}

tw_status alias_check_output(const tw_tensor *tensor, Extent extent, const char *name,
                             tw_error *error) {
    const bool may_overlap = tensor->strides && !extent_is_empty(extent);
    Overlap overlap = may_overlap ? overlap_within(tensor) : OVERLAP_NO;
    if (overlap == OVERLAP_NO)
        return TW_OK;
    return FAIL(error, TW_ERROR_VALUE,
                "'%s' %s itself (shape %s, strides %s); each element of an output needs its own "
                "memory",
                name, verb(overlap), phrase_shape(tensor->shape, tensor->rank).text,
                phrase_shape(tensor->strides, tensor->rank).text);
}

static bool is_in_place(const Call *call, const BoundTensor *output, const BoundTensor *input) {
    if (!input->port || !port_is_full(input->port) || !port_is_full(output->port) ||
        output->view->info.rows == DIM_TARGET)
        return false;
    const View *written = output->view;
    const View *read = input->view;
    bool same = output->tensor->dtype == input->tensor->dtype && written->data == read->data &&
                written->row == read->row && written->col == read->col;
    for (int i = 0; i < call->batch_rank; i++)
        same &= written->batch[i] == read->batch[i];
    return same;
}

static tw_status check_pair(const Binding *binding, const BoundTensor *output,
                            const BoundTensor *other) {
    bool is_input = other < binding->operands + binding->first_output;
    if (is_input && is_in_place(&binding->problem->call, output, other))
        return TW_OK;
    Overlap overlap = overlap_between(output->tensor, output->extent, other->tensor, other->extent);
    if (overlap == OVERLAP_NO)
        return TW_OK;
    return FAIL(binding->error, TW_ERROR_VALUE, "'%s' %s '%s'; %s", output->name, verb(overlap),
                other->name,
                output->view->info.rows == DIM_TARGET ? "with 'out_rows' it needs its own memory"
                : is_input ? "an output may share memory only by being exactly an [m,n] operand"
                           : "each output needs its own memory");
}

static tw_status check_workspace(const Binding *binding) {
    const tw_call *call = binding->call;
    if (!call->workspace)
        return TW_OK;
    if (call->workspace_size > (uint64_t)MAX_TENSOR_BYTES)
        return FAIL(binding->error, TW_ERROR_VALUE, "'workspace_size' is too large: %zu bytes",
                    call->workspace_size);
    int64_t size = (int64_t)call->workspace_size;
    tw_tensor bytes = {.data = call->workspace, .dtype = TW_S8, .rank = 1, .shape = &size};
    Extent extent = {(uintptr_t)bytes.data, (uintptr_t)bytes.data + call->workspace_size};
    TRY(tensor_check_data(&bytes, "workspace", extent, binding->error));
    for (int i = 0; i < binding->operand_count; i++) {
        const BoundTensor *operand = &binding->operands[i];
        if (!operand->supplied || !extents_meet(operand->extent, extent))
            continue;
        Overlap overlap = overlap_between(operand->tensor, operand->extent, &bytes, extent);
        if (overlap != OVERLAP_NO)
            return FAIL(binding->error, TW_ERROR_VALUE, "'%s' %s 'workspace'", operand->name,
                        verb(overlap));
    }
    return TW_OK;
}

tw_status alias_check_all(const Binding *binding) {
    for (int i = binding->first_output; i < binding->operand_count; i++) {
        const BoundTensor *output = &binding->operands[i];
        for (const BoundTensor *other = binding->operands; other < output; other++) {
            if (output->supplied && other->supplied && extents_meet(output->extent, other->extent))
                TRY(check_pair(binding, output, other));
        }
    }
    return check_workspace(binding);
}
