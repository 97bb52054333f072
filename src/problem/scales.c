// Binds a call's block scales.
#include "problem/binding.h"
#include "problem/blocks.h"

enum { LEAST_K_SHIFT = 5 }; // A tensor-core instruction takes 32 elements of fp8.

tw_status scales_check_given(const tw_call *call, tw_error *error) {
    const bool lone_a = !call->a_scale && (call->a_block[0] || call->a_block[1]);
    if (lone_a || (!call->b_scale && (call->b_block[0] || call->b_block[1])))
        return FAIL(error, TW_ERROR_TYPE, "'%c_block' is given, but '%c_scale' is missing",
                    lone_a ? 'a' : 'b', lone_a ? 'a' : 'b');
    if (!call->b2_scale != !(call->b2 && call->b_scale))
        return FAIL(error, TW_ERROR_TYPE, "%s",
                    call->b2 ? "with two Bs, 'b_scale' and 'b2_scale' come as a pair"
                             : "'b2_scale' is given, but there is no second B");
    if ((call->a_scale || call->b_scale) && dtype_is_packed(call->b->dtype))
        return FAIL(error, TW_ERROR_UNSUPPORTED, "%s",
                    call->b_scale ? "'b_scale' is given, but 'b' is packed with its own scales"
                                  : "'a_scale' cannot go with a packed 'b', whose products are "
                                    "summed with no stop for blocks; the epilogue can scale whole "
                                    "rows, as in acc * sa[m]");
    if ((call->a_scale || call->b_scale) && DTYPES[call->a->dtype].accumulator != TW_F32)
        return FAIL(error, TW_ERROR_TYPE,
                    "'%s' needs factors that are summed in f32, such as e4m3, but 'a' is %s; the "
                    "epilogue can scale whole rows and columns, as in acc * sa[m] * sb[n]",
                    call->a_scale ? "a_scale" : "b_scale", DTYPES[call->a->dtype].name);
    return TW_OK;
}

tw_status scales_bind(const Binding *binding, int factor, BoundTensor *scale) {
    const tw_call *call = binding->call;
    const tw_tensor *tensor = scale->tensor;
    const BoundTensor *scaled = &binding->operands[factor];
    const bool is_a = factor == 0;
    const Blocked blocked = {scaled->name,
                             scaled->tensor,
                             scale->name,
                             tensor,
                             is_a ? "a_block" : "b_block",
                             is_a ? call->a_block : call->b_block,
                             LEAST_K_SHIFT,
                             is_a};
    TRY(scale_check_dtype(tensor, scale->name, binding->error));
    if (factor == 2 && !tensor_shapes_are_equal(tensor, call->b_scale))
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'b2_scale' has shape %s, but must have the shape of 'b_scale', %s",
                    phrase_shape(tensor->shape, tensor->rank).text,
                    phrase_shape(call->b_scale->shape, call->b_scale->rank).text);
    int shifts[2];
    TRY(blocks_find(&blocked, shifts, binding->error));

    // A factor of one dimension has only K.
    View *view = scale->view;
    view->row = 0;
    for (int back = 1; back <= 2 && back <= tensor->rank; back++) {
        const int place = tensor->rank == 1 ? is_a : 2 - back;
        const bool is_k = place == is_a;
        *(is_k ? &view->info.col_shift : &view->info.row_shift) = (uint8_t)shifts[place];
        *(is_k ? &view->col : &view->row) = shape_take_stride(scale);
        const Dim dim = is_k ? DIM_K : view->info.rows;
        if (tensor->shape[tensor->rank - back] <= 1 && blocked.stated[place] == 0 && dim < DIM_NONE)
            binding->problem->unsure_blocks[dim] = (uint8_t)(TENSOR_A_SCALE + !is_a);
    }
    return TW_OK;
}
