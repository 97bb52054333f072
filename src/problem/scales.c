// Block scales: works out the blocks from a scale's shape, or checks those that the caller states.
#include "problem/binding.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LEAST_K_SHIFT = 5, USUAL_SHIFT = 7 }; // A tensor-core instruction takes 32 elements of fp8.

tw_status scales_check_given(const tw_call *call, tw_error *error) {
    const bool lone_a = !call->a_scale && (call->a_block[0] || call->a_block[1]);
    if (lone_a || (!call->b_scale && (call->b_block[0] || call->b_block[1])))
        return FAIL(error, TW_ERROR_TYPE, "'%c_block' is given, but '%c_scale' is missing",
                    lone_a ? 'a' : 'b', lone_a ? 'a' : 'b');
    if (!call->b2_scale != !(call->b2 && call->b_scale))
        return FAIL(error, TW_ERROR_TYPE, "%s",
                    call->b2 ? "with two Bs, 'b_scale' and 'b2_scale' come as a pair"
                             : "'b2_scale' is given, but there is no second B");
    if ((call->a_scale || call->b_scale) && DTYPES[call->a->dtype].accumulator != TW_F32)
        return FAIL(error, TW_ERROR_TYPE,
                    "'%s' needs factors that are summed in f32, such as e4m3, but 'a' is %s; the "
                    "epilogue can scale whole rows and columns, as in acc * sa[m] * sb[n]",
                    call->a_scale ? "a_scale" : "b_scale", DTYPES[call->a->dtype].name);
    return TW_OK;
}

// One of the two dimensions of a factor's matrix, and of its scale's.
typedef struct {
    int64_t size;
    int64_t count;  // The scale's blocks along it.
    int64_t stated; // The side that the caller gave them, or 0.
    bool is_k;
} Side;

// The shift of the blocks, or -1 if there is none that gives their count.
static int find_shift(Side side) {
    const int least = side.is_k ? LEAST_K_SHIFT : 0;
    for (int shift = least; shift <= WHOLE_SHIFT; shift++) {
        const bool is_allowed = side.stated > 0
                                    ? side.stated == (int64_t)1 << shift
                                    : side.count > 1 || side.size <= 1 || shift == WHOLE_SHIFT;
        if (is_allowed && block_count_of(side.size, shift) == side.count)
            return shift;
    }
    return -1;
}

// Says which counts would fit along a side, from the most down.
static Phrase phrase_counts(Side side) {
    Phrase phrase = {"0"};
    int used = 0;
    int64_t count = side.size > 0 ? INT64_MAX : 0;
    for (int shift = side.is_k ? LEAST_K_SHIFT : 0; count > 1 && used < PHRASE_SIZE / 2; shift++) {
        count = block_count_of(side.size, shift);
        used += snprintf(phrase.text + used, PHRASE_SIZE - (size_t)used, "%s%" PRId64,
                         used == 0   ? ""
                         : count > 1 ? ", "
                                     : " or ",
                         count);
    }
    return phrase;
}

// `sides` are in the order of the factor's last dimensions, of which there are `count`.
static tw_status refuse_shape(const Binding *binding, const BoundTensor *factor,
                              const BoundTensor *scale, const Side *sides, int count) {
    const tw_tensor *tensor = factor->tensor;
    int64_t shape[MAX_RANK];
    int64_t blocks[2];
    memcpy(shape, tensor->shape, (size_t)tensor->rank * sizeof *shape);
    for (int i = 0; i < count; i++) {
        const bool is_by_row = factor == binding->operands && !sides[i].is_k;
        blocks[i] = sides[i].stated > 0 ? sides[i].stated : is_by_row ? 1 : 1 << USUAL_SHIFT;
        shape[tensor->rank - count + i] = ceil_div(sides[i].size, blocks[i]);
    }
    return FAIL(binding->error, TW_ERROR_VALUE,
                "'%s' has shape %s, which does not fit '%s', of shape %s. Blocks of %s need the "
                "shape %s. Other blocks are powers of two, and 32 or more along K, which gives %s "
                "of them%s%s",
                scale->name, phrase_shape(scale->tensor->shape, scale->tensor->rank).text,
                factor->name, phrase_shape(tensor->shape, tensor->rank).text,
                phrase_shape(blocks, count).text, phrase_shape(shape, tensor->rank).text,
                phrase_counts(sides[0]).text, count > 1 ? ", by " : "",
                count > 1 ? phrase_counts(sides[1]).text : "");
}

static tw_status check_stated(const int64_t *stated, bool is_a, tw_error *error) {
    for (int i = 0; i < 2; i++) {
        const int64_t least = i == is_a ? 1 << LEAST_K_SHIFT : 1;
        if (stated[i] != 0 && (stated[i] < least || stated[i] > (int64_t)1 << WHOLE_SHIFT ||
                               (stated[i] & (stated[i] - 1)) != 0))
            return FAIL(error, TW_ERROR_VALUE,
                        "'%c_block' is %s, but a block's sides are powers of two, and 32 or more "
                        "along K",
                        is_a ? 'a' : 'b', phrase_shape(stated, 2).text);
    }
    return TW_OK;
}

static bool batch_fits(const tw_tensor *scale, const tw_tensor *factor) {
    bool fits = scale->rank == factor->rank;
    for (int i = 0; fits && i < factor->rank - 2; i++)
        fits = scale->shape[i] == factor->shape[i] || scale->shape[i] == 1;
    return fits;
}

tw_status scales_bind(const Binding *binding, int factor, BoundTensor *scale) {
    const tw_call *call = binding->call;
    const tw_tensor *tensor = scale->tensor;
    const tw_tensor *scaled = binding->operands[factor].tensor;
    const int64_t *stated = factor == 0 ? call->a_block : call->b_block;
    if (dtype_is_integer(tensor->dtype))
        return FAIL(binding->error, TW_ERROR_TYPE,
                    "'%s' is %s, but a scale has a float dtype, such as f32, or is e8m0",
                    scale->name, DTYPES[tensor->dtype].name);
    TRY(check_stated(stated, factor == 0, binding->error));
    if (factor == 2 && (tensor->rank != call->b_scale->rank ||
                        memcmp(tensor->shape, call->b_scale->shape,
                               (size_t)tensor->rank * sizeof *tensor->shape) != 0))
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'b2_scale' has shape %s, but must have the shape of 'b_scale', %s",
                    phrase_shape(tensor->shape, tensor->rank).text,
                    phrase_shape(call->b_scale->shape, call->b_scale->rank).text);

    // A factor of one dimension has only K.
    const int count = scaled->rank > 1 ? 2 : 1;
    bool fits = batch_fits(tensor, scaled);
    Side sides[2];
    for (int i = 0; i < count; i++) {
        const int place = count == 1 ? factor == 0 : i;
        const int dimension = scaled->rank - count + i;
        sides[i] = (Side){scaled->shape[dimension], fits ? tensor->shape[dimension] : 0,
                          stated[place], place == (factor == 0)};
    }
    View *view = scale->view;
    view->row = 0;
    for (int i = count - 1; i >= 0 && fits; i--) {
        const int shift = find_shift(sides[i]);
        fits = shift >= 0;
        *(sides[i].is_k ? &view->info.col_shift : &view->info.row_shift) = (uint8_t)shift;
        *(sides[i].is_k ? &view->col : &view->row) = shape_take_stride(scale);
        const Dim dim = sides[i].is_k ? DIM_K : view->info.rows;
        if (sides[i].count <= 1 && sides[i].stated == 0 && dim < DIM_NONE)
            binding->problem->unsure_blocks[dim] = (uint8_t)(TENSOR_A_SCALE + (factor > 0));
    }
    return fits ? TW_OK : refuse_shape(binding, &binding->operands[factor], scale, sides, count);
}
