// Binds the later parts of a B whose columns lie in several matrices.
#include "problem/binding.h"

#include <inttypes.h>

tw_status parts_check_given(const Binding *binding) {
    const tw_call *call = binding->call;
    const char *other = call->b2                         ? "a second B"
                        : call->offsets                  ? "'offsets'"
                        : call->b_scale                  ? "'b_scale'"
                        : binding->signature->has_blocks ? "blocks of columns"
                                                         : NULL;
    if (!call->b_more[0])
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "'b_more[1]' is given, but 'b_more[0]' is missing");
    if (other)
        return FAIL(binding->error, TW_ERROR_UNSUPPORTED,
                    "'b_more' cannot go with %s; join the parts into one matrix", other);
    return TW_OK;
}

// One main loop reads all the parts, and no tile may lie in two of them.
static tw_status check_part(const Binding *binding, const tw_tensor *part, const char *name,
                            const View *view) {
    const Call *call = &binding->problem->call;
    if (part->dtype != binding->call->b->dtype)
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "'%s' must have the dtype of 'b', or be packed just as 'b' is", name);
    if (part->rank != 2 || part->shape[0] != call->k || part->shape[1] == 0 ||
        part->shape[1] % PART_COLUMNS != 0)
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'%s' has shape %s, but with 'b_more' each part of B must be (%" PRId64
                    ", N), where N is a positive multiple of %d",
                    name, phrase_shape(part->shape, part->rank).text, call->k, PART_COLUMNS);
    const bool is_like_b = view->col == 1 && view->row == call_factor(call, 1)->row;
    if (call->k > 1 && !view->info.coding && !is_like_b)
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "with 'b_more', each column of '%s' must be contiguous, as in a transposed "
                    "weight, and they must lie as far apart in every part",
                    name);
    return TW_OK;
}

tw_status parts_bind(const Binding *binding, int index, BoundTensor *part) {
    Call *call = &binding->problem->call;
    const tw_tensor *given = binding->call->b_more[index];
    View *b = &call->tensors[1];
    if (index == 0)
        TRY(check_part(binding, binding->call->b, "b", b));
    part->view->row = shape_take_stride(part);
    part->view->col = shape_take_stride(part);
    TRY(check_part(binding, given, part->name, part->view));
    // Each part passes for all of B, whose other columns are never read through it.
    if (b->info.coding)
        b->row = part->view->row = course_bytes(coding_from(b->info.coding), call->k);
    b->has_parts = true;
    call->part_starts[index] = call->n;
    call->n += given->shape[1];
    return TW_OK;
}
