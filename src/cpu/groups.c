// Cuts a call with groups, or with a B in parts, into plain ones.
#include "cpu/groups.h"

#include <string.h>

// It is 0 for a tensor that lacks the size.
static int64_t stride_along(const View *view, Dim dim) {
    return view->info.rows == dim ? view->row : view->info.cols == dim ? view->col : 0;
}

View group_view(const Call *whole, const View *view, int64_t group, int64_t start) {
    // A group may start inside a block, so a scale is not cut. The problem says where it starts.
    const int64_t cut =
        role_is_scale(view->info.role) ? 0 : start * stride_along(view, call_ragged_dim(whole));
    View part = *view;
    if (part.data)
        part.data += (call_batch_offset(whole, view, group) + cut) * view_size(view);
    return part;
}

void group_problem(const Problem *whole, int64_t group, int64_t start, int64_t end, Problem *part) {
    const Call *call = &whole->call;
    memcpy(part, whole, offsetof(Problem, call.tensors));
    for (int i = 0; i < call->tensor_count; i++)
        part->call.tensors[i] = group_view(call, &call->tensors[i], group, start);
    *(call->ragged == RAGGED_K ? &part->call.k : &part->call.m) = end - start;
    *(call->ragged == RAGGED_K ? &part->first_k : &part->first_m) = start;
    part->call.ragged = RAGGED_NONE;
    part->call.batch_rank = 0;
}

void groups_clear_rest(const Call *call, int64_t end) {
    for (int i = 0; i < call->output_count; i++) {
        const View *view = call_output(call, i);
        const int64_t pitch = tensor_cols(call, view->info) * view_size(view);
        if (view->fresh && call_cuts(call, view->info.rows) && pitch > 0 && end < call->m)
            memset(view->data + end * pitch, 0, (size_t)((call->m - end) * pitch));
    }
}

View part_view(const View *view, int64_t start) {
    View part = *view;
    if (part.data)
        part.data += start * stride_along(view, DIM_N) * view_size(view);
    return part;
}

void part_problem(const Problem *whole, int index, Problem *part) {
    const Call *call = &whole->call;
    const int64_t start = index > 0 ? call->part_starts[index - 1] : 0;
    const bool is_last = index == LATER_PARTS || call->part_starts[index] == 0;
    memcpy(part, whole, offsetof(Problem, call.tensors));
    for (int i = 0; i < call->tensor_count; i++)
        if (i == 1 || role_is_part(call->tensors[i].info.role))
            part->call.tensors[i] = call->tensors[i];
        else
            part->call.tensors[i] = part_view(&call->tensors[i], start);
    if (index > 0)
        part->call.tensors[1].data = call_extra(call, TENSOR_B_PART1 + index - 1)->data;
    part->call.n = (is_last ? call->n : call->part_starts[index]) - start;
    part->first_n = start;
}
