// Broadcasting: from the tensors' shapes and strides to a Call's sizes and views.
#include "problem/binding.h"

#include <inttypes.h>

static Phrase shape_text(const tw_tensor *tensor) {
    return phrase_shape(tensor->shape, tensor->rank);
}

// The size of the dimension that is `back` places from the end, as broadcasting sees it.
static int64_t size_from_end(const tw_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->shape[tensor->rank - back] : 1;
}

int64_t shape_take_stride(BoundTensor *operand) {
    if (operand->dimensions_left == 0)
        return 0;
    const tw_tensor *tensor = operand->tensor;
    int dimension = --operand->dimensions_left;
    int64_t size = tensor->shape[dimension];
    // An empty tensor's strides can be anything, and a 0 among them would read as a broadcast.
    bool dense = !tensor->strides || extent_is_empty(operand->extent);
    int64_t stride = dense ? operand->dense_stride : tensor->strides[dimension];
    if (size > 1)
        operand->dense_stride *= size;
    return size == 1 ? 0 : stride;
}

static tw_status broadcast_batch(Binding *binding, const tw_tensor *a, const tw_tensor *b) {
    int rank = a->rank > b->rank ? a->rank : b->rank;
    binding->batch_rank = rank > 2 ? rank - 2 : 0;
    for (int i = 0; i < binding->batch_rank; i++) {
        int64_t a_size = size_from_end(a, rank - i);
        int64_t b_size = size_from_end(b, rank - i);
        if (a_size != b_size && a_size != 1 && b_size != 1)
            return FAIL(binding->error, TW_ERROR_VALUE,
                        "'a' has shape %s and 'b' has shape %s: their batch dimensions do not "
                        "broadcast",
                        shape_text(a).text, shape_text(b).text);
        binding->batch[i] = a_size == 1 ? b_size : a_size;
    }
    return TW_OK;
}

static tw_status check_factors(const tw_call *call, tw_error *error) {
    const tw_tensor *a = call->a;
    const tw_tensor *b = call->b;
    if (a->rank == 0 || b->rank == 0)
        return FAIL(error, TW_ERROR_VALUE, "'%s' has no dimensions; it needs at least one",
                    a->rank == 0 ? "a" : "b");
    int64_t a_depth = size_from_end(a, 1);
    int64_t b_depth = size_from_end(b, b->rank > 1 ? 2 : 1);
    if (a_depth != b_depth)
        return FAIL(error, TW_ERROR_VALUE,
                    "'a' has shape %s and 'b' has shape %s: their inner sizes, %" PRId64
                    " and %" PRId64 ", must be equal",
                    shape_text(a).text, shape_text(b).text, a_depth, b_depth);
    const tw_tensor *b2 = call->b2;
    if (b2 && !tensor_shapes_are_equal(b2, b))
        return FAIL(error, TW_ERROR_VALUE, "'b2' has shape %s, but must have the shape of 'b', %s",
                    shape_text(b2).text, shape_text(b).text);
    return TW_OK;
}

tw_status shape_bind_factors(Binding *binding) {
    TRY(check_factors(binding->call, binding->error));
    const tw_tensor *a = binding->call->a;
    const tw_tensor *b = binding->call->b;
    Call *call = &binding->problem->call;
    binding->result_axes = (Axes)((a->rank > 1 ? AXES_M : 0) | (b->rank > 1 ? AXES_N : 0));
    call->m = size_from_end(a, 2);
    call->n = b->rank > 1 ? size_from_end(b, 1) : 1;
    call->k = size_from_end(a, 1);

    call->tensors[0].col = shape_take_stride(&binding->operands[0]);
    call->tensors[0].row = shape_take_stride(&binding->operands[0]);
    for (BoundTensor *factor = &binding->operands[1]; factor <= &binding->operands[call->b_count];
         factor++) {
        factor->view->row = b->rank > 1 ? shape_take_stride(factor) : 0;
        factor->view->col = shape_take_stride(factor);
    }
    return broadcast_batch(binding, a, b);
}

tw_status shape_bind_offsets(Binding *binding, const BoundTensor *offsets) {
    const tw_tensor *a = binding->call->a;
    const tw_tensor *b = binding->call->b;
    const tw_tensor *ends = offsets->tensor;
    if (ends->rank != 1 || ends->shape[0] == 0)
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'offsets' has shape %s, but must be (G,): the ends of one group or more",
                    shape_text(ends).text);
    if (a->rank != 2 || (b->rank != 2 && b->rank != 3))
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'a' has shape %s and 'b' has shape %s, but with 'offsets' they must be (M, K) "
                    "and (G, K, N), for groups of rows, or (M, K) and (K, N), for groups along K",
                    shape_text(a).text, shape_text(b).text);
    if (b->rank == 3 && b->shape[0] != ends->shape[0])
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'offsets' has %" PRId64 " entries, but 'b' has shape %s; give the end of each "
                    "group, with no 0 before them",
                    ends->shape[0], shape_text(b).text);
    if (b->rank == 2 && dtype_is_packed(b->dtype))
        return FAIL(binding->error, TW_ERROR_UNSUPPORTED,
                    "'b' is packed and has shape %s, so 'offsets' would cut its K, where a group "
                    "could start inside a word of codes; pack a (G, K, N) for groups of rows",
                    shape_text(b).text);
    binding->problem->call.ragged = b->rank == 3 ? RAGGED_M : RAGGED_K;
    binding->batch_rank = 1;
    binding->batch[0] = ends->shape[0];
    offsets->view->row = 0;
    offsets->view->col = 0;
    return TW_OK;
}

// Groups of rows lie end to end along M, so whatever has M has no dimension for them.
static int batch_rank_of(const Binding *binding, Axes axes) {
    return axes & binding->problem->call.ragged ? 0 : binding->batch_rank;
}

int shape_of_port(const Binding *binding, const Port *port, int64_t shape[MAX_RANK]) {
    const Axes axes = port->axes;
    int rank = 0;
    for (; rank < batch_rank_of(binding, axes); rank++)
        shape[rank] = binding->batch[rank];
    if (axes & binding->result_axes & AXES_M)
        shape[rank++] = binding->problem->call.m;
    if (axes & binding->result_axes & AXES_N)
        shape[rank++] = block_count_of(binding->problem->call.n, port->shift);
    return rank;
}

// Whether a tensor broadcasts to `shape`, with the last `exact` dimensions there in full.
static bool fits(const tw_tensor *tensor, const int64_t *shape, int rank, int exact) {
    for (int back = 1; back <= tensor->rank; back++) {
        int64_t size = tensor->shape[tensor->rank - back];
        int64_t wanted = back <= rank ? shape[rank - back] : 1;
        if (size != wanted && (size != 1 || back <= exact))
            return false;
    }
    return tensor->rank >= exact;
}

tw_status shape_bind_rows(const Binding *binding, BoundTensor *rows) {
    Call *call = &binding->problem->call;
    const tw_tensor *tensor = rows->tensor;
    if (!(binding->result_axes & AXES_M))
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'%s' chooses rows, but 'a' has shape %s, so the product has none", rows->name,
                    shape_text(binding->call->a).text);
    if (rows->view->info.role == TENSOR_ROWS) {
        call->source_rows = call->m;
        call->m = size_from_end(tensor, 1);
    }
    int64_t shape[MAX_RANK];
    int rank = shape_of_port(binding, &(Port){.axes = AXES_M}, shape);
    if (!fits(tensor, shape, rank, 1))
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'%s' has shape %s, but must have an index for each row of the product: %s%s",
                    rows->name, shape_text(tensor).text, phrase_shape(shape, rank).text,
                    rank > 1 ? ", less any batch dimensions that share them" : "");
    rows->view->col = 0;
    rows->view->row = shape_take_stride(rows);
    return TW_OK;
}

tw_status shape_bind_update(const Binding *binding, BoundTensor *factor) {
    const tw_tensor *tensor = factor->tensor;
    View *view = factor->view;
    Call *call = &binding->problem->call;
    const bool is_a = view->info.role == TENSOR_A_UPDATE;
    call->rank = is_a ? size_from_end(tensor, 1) : call->rank;
    int64_t shape[MAX_RANK + 2];
    int rank = batch_rank_of(binding, is_a ? AXES_M : AXES_N);
    for (int i = 0; i < rank; i++)
        shape[i] = binding->batch[i];
    shape[rank++] = is_a ? call->m : call->rank;
    shape[rank++] = is_a ? call->rank : call->n;
    if (!fits(tensor, shape, rank, 2))
        return FAIL(binding->error, TW_ERROR_VALUE, "'%s' has shape %s, but must have shape %s%s",
                    factor->name, shape_text(tensor).text, phrase_shape(shape, rank).text,
                    rank > 2 ? ", less any batch dimensions that share it" : "");
    *(is_a ? &view->col : &view->row) = shape_take_stride(factor);
    *(is_a ? &view->row : &view->col) = shape_take_stride(factor);
    return TW_OK;
}

static void take_matrix_strides(const Binding *binding, BoundTensor *operand) {
    unsigned axes = operand->port->axes & binding->result_axes;
    operand->view->col = axes & AXES_N ? shape_take_stride(operand) : 0;
    operand->view->row = axes & AXES_M ? shape_take_stride(operand) : 0;
}

tw_status shape_bind_input(const Binding *binding, BoundTensor *input) {
    const tw_tensor *tensor = input->tensor;
    Axes axes = input->port->axes;
    if (axes == AXES_NONE && !fits(tensor, NULL, 0, 0))
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'%s' has shape %s, but the epilogue uses it as a scalar; a tensor is written "
                    "with its indices: [m], [n] or [m,n]",
                    input->name, shape_text(tensor).text);
    int64_t shape[MAX_RANK];
    int rank = shape_of_port(binding, input->port, shape);
    if (!fits(tensor, shape, rank, 0))
        return FAIL(binding->error, TW_ERROR_VALUE,
                    "'%s' has shape %s, but as %s%s it must broadcast to %s", input->name,
                    shape_text(tensor).text, input->name, port_indices(input->port),
                    phrase_shape(shape, rank).text);
    take_matrix_strides(binding, input);
    return TW_OK;
}

tw_status shape_bind_output(const Binding *binding, BoundTensor *output) {
    const tw_tensor *tensor = output->tensor;
    int64_t shape[MAX_RANK];
    int rank = shape_of_port(binding, output->port, shape);
    // An argmax gives one index, which could not also say from which batch entry it came.
    const Reduction reduction = output->port->reduction;
    bool spans_batch = reduction != REDUCE_NONE && reduction != REDUCE_ARGMAX;
    int batch_rank = batch_rank_of(binding, output->port->axes);
    int exact = spans_batch ? rank - batch_rank : rank;
    if (output->view->info.rows == DIM_TARGET && tensor->rank == rank)
        binding->problem->call.target_rows = shape[batch_rank] = tensor->shape[batch_rank];
    if (!fits(tensor, shape, rank, exact) || (!spans_batch && tensor->rank != rank))
        return FAIL(binding->error, TW_ERROR_VALUE, "'%s' has shape %s, but must have shape %s%s",
                    output->name, shape_text(tensor).text, phrase_shape(shape, rank).text,
                    exact < rank ? ", less any batch dimensions to reduce over" : "");
    take_matrix_strides(binding, output);
    return TW_OK;
}

// Whether, for every operand, a dimension with these strides carries on from the previous one.
static bool continues_previous(const Binding *binding, const int64_t *strides) {
    const Call *call = &binding->problem->call;
    int previous = call->batch_rank - 1;
    if (previous < 0)
        return false;
    for (int i = 0; i < binding->operand_count; i++) {
        if (strides[i] != binding->operands[i].view->batch[previous] * call->batch[previous])
            return false;
    }
    return true;
}

tw_status shape_bind_batch(Binding *binding) {
    Call *call = &binding->problem->call;
    call->batch_rank = 0;
    for (int dimension = binding->batch_rank - 1; dimension >= 0; dimension--) {
        int64_t strides[MAX_TENSORS];
        for (int i = 0; i < binding->operand_count; i++)
            strides[i] = shape_take_stride(&binding->operands[i]);
        int64_t size = binding->batch[dimension];
        if (size == 1)
            continue;
        if (continues_previous(binding, strides)) {
            call->batch[call->batch_rank - 1] *= size;
            continue;
        }
        if (call->batch_rank == MAX_BATCH_RANK)
            return FAIL(binding->error, TW_ERROR_UNSUPPORTED,
                        "the batch %s of 'a' and 'b' has over %d dimensions that the strides keep "
                        "from merging; make the tensors dense",
                        phrase_shape(binding->batch, binding->batch_rank).text, MAX_BATCH_RANK);
        for (int i = 0; i < binding->operand_count; i++)
            binding->operands[i].view->batch[call->batch_rank] = strides[i];
        call->batch[call->batch_rank++] = size;
    }
    return TW_OK;
}
