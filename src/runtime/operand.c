// What a tensor's address and strides allow.
#include "runtime/operand.h"

#include <stddef.h>
#include <string.h>

// A tensor map's strides must be under this many bytes.
#define TMA_STRIDE_LIMIT (1LL << 40)

Lines lines_of(const Call *call, const View *view, bool by_columns) {
    const int64_t rows = tensor_rows(call, view->info);
    const int64_t cols = tensor_cols(call, view->info);
    if (by_columns)
        return (Lines){view, view_size(view), cols, rows, view->col, view->row, view->info.rows};
    return (Lines){view, view_size(view), rows, cols, view->row, view->col, view->info.cols};
}

bool lines_are_contiguous(const Lines *lines) {
    return lines->element_stride == 1 || lines->length <= 1;
}

bool lines_are_cut(const Call *call, const Lines *lines) {
    return lines->along == DIM_SOURCE || lines->along == DIM_TARGET ||
           call_cuts(call, lines->along);
}

bool lines_are_aligned(const Call *call, const Lines *lines, int bytes) {
    // Several numbers are all multiples of a power of two just if their bitwise OR is.
    uint64_t bits = (uintptr_t)lines->view->data | (uint64_t)(lines->line_stride * lines->size);
    for (int i = 0; i < call->batch_rank; i++)
        bits |= (uint64_t)(lines->view->batch[i] * lines->size);
    for (int i = 0; i < LATER_PARTS && lines->view->has_parts && call->part_starts[i] > 0; i++)
        bits |= (uintptr_t)call_extra(call, TENSOR_B_PART1 + i)->data;
    return lines_are_contiguous(lines) && (bytes <= lines->size || !lines_are_cut(call, lines)) &&
           (bits & (uint64_t)(bytes - 1)) == 0;
}

bool lines_are_whole(const Call *call, const Lines *lines, int bytes) {
    return lines->length * lines->size % bytes == 0 && lines_are_aligned(call, lines, bytes);
}

static bool is_tma_stride(int64_t stride, int size) {
    return stride >= 0 && stride < TMA_STRIDE_LIMIT / size;
}

bool tma_can_read(const Call *call, const Lines *lines) {
    for (int i = 0; i < call->batch_rank && i < BATCH_DIMS; i++)
        if (!is_tma_stride(lines->view->batch[i], lines->size))
            return false;
    // The Hopper kernel loads whole vectors along a ragged K, and clears what is another group's.
    Lines loaded = *lines;
    loaded.along = lines->along == DIM_K ? DIM_NONE : lines->along;
    return lines_are_aligned(call, &loaded, VECTOR_BYTES) &&
           is_tma_stride(lines->line_stride, lines->size) &&
           (lines->line_stride != 0 || lines->count == 1);
}

bool lines_are_skewed(const Lines *lines) {
    return lines->line_stride * lines->size % SECTOR_BYTES != 0;
}

// Gathering threads copy whole vectors, and nothing stops them at a line's end as it does TMA.
bool hopper_can_read(const Call *call, const Lines *lines) {
    if (lines->view->info.rows == DIM_SOURCE)
        return lines_are_whole(call, lines, VECTOR_BYTES) &&
               (uint64_t)(lines->line_stride * lines->size) <= UINT32_MAX;
    return tma_can_read(call, lines);
}

int64_t distinct_entries(const Call *call, const View *view) {
    int64_t entries = 1;
    for (int i = 0; i < call->batch_rank && i < BATCH_DIMS; i++)
        entries *= view->batch[i] != 0 ? call->batch[i] : 1;
    return entries;
}

int64_t repacked_length(const Variant *v, const Lines *lines) {
    return v->limbs ? LIMB_LAYERS * round_up(lines->length, v->step_k) : lines->length;
}

// A box's line is 128 bytes long, so it touches two of L2's lines unless it starts where one does.
// Long lines are therefore padded to L2's, and short ones only to the vectors that TMA needs.
int64_t repacked_pitch(const Variant *v, const Lines *lines) {
    const int64_t bytes = repacked_length(v, lines) * lines->size;
    return round_up(bytes, bytes > L2_LINE_BYTES ? L2_LINE_BYTES : VECTOR_BYTES);
}

// The distance in elements between the first and the last of `count` items.
static double reach(int64_t count, int64_t stride) {
    return (double)(count - 1) * (double)(stride < 0 ? -stride : stride);
}

int64_t repacked_size(const Variant *v, const Call *call, const Lines *lines) {
    const int64_t entries = distinct_entries(call, lines->view);
    double span = 1 + reach(lines->count, lines->line_stride);
    span += reach(lines->length, lines->element_stride);
    for (int i = 0; i < call->batch_rank && i < BATCH_DIMS; i++)
        span += reach(call->batch[i], lines->view->batch[i]);
    const double elements = (double)entries * (double)lines->count * (double)lines->length;
    // The repacking kernel counts threads in 31 bits, which limits the copy's size.
    const double bytes = (double)entries * (double)lines->count * (double)repacked_pitch(v, lines);
    if (lines->view->has_parts || elements > 2 * span || bytes >= (double)INT32_MAX * VECTOR_BYTES)
        return -1;
    return round_up((int64_t)bytes, L2_LINE_BYTES);
}

bool layout_fits(const Call *call, int port, Layout layout) {
    if (layout == LAYOUT_ANY)
        return true;
    const Lines lines = lines_of(call, call_port(call, port), layout == LAYOUT_TMA_COLUMNS);
    const int size = lines.size;
    if (layout == LAYOUT_ROWS)
        return lines_are_contiguous(&lines);
    if (layout == LAYOUT_PAIRS)
        return size < 8 && lines_are_whole(call, &lines, 2 * size);
    if (layout == LAYOUT_VECTORS)
        return lines_are_whole(call, &lines, VECTOR_BYTES);
    // TMA stores whole 16-byte vectors. If a line ends inside one, it would overwrite what follows.
    const bool ragged = lines.length * size % VECTOR_BYTES != 0;
    return tma_can_read(call, &lines) && !(ragged && port < call->output_count);
}

static uint8_t transpose_dim(Dim dim) {
    return dim == DIM_M ? DIM_N : dim == DIM_N ? DIM_M : dim;
}

// A and B are both held as rows of K, so a factor keeps its strides, and only trades M for N. So do
// scales and updates. Every other tensor has its rows and columns exchanged.
static View transpose_view(const View *view) {
    const bool keeps_rows = view->info.cols == DIM_K || view->info.cols == DIM_RANK;
    View turned = *view;
    turned.info.rows = transpose_dim(keeps_rows ? view->info.rows : view->info.cols);
    turned.info.cols = transpose_dim(keeps_rows ? view->info.cols : view->info.rows);
    turned.info.row_shift = keeps_rows ? view->info.row_shift : view->info.col_shift;
    turned.info.col_shift = keeps_rows ? view->info.col_shift : view->info.row_shift;
    turned.row = keeps_rows ? view->row : view->col;
    turned.col = keeps_rows ? view->col : view->row;
    return turned;
}

void call_transpose(const Call *call, Call *transposed) {
    // Most of a Call is room for tensors that it does not have.
    memcpy(transposed, call, offsetof(Call, tensors));
    transposed->m = call->n;
    transposed->n = call->m;
    if (call->ragged & AXES_MN)
        transposed->ragged ^= AXES_MN;
    for (int i = 0; i < call->tensor_count; i++)
        transposed->tensors[i < 2 ? 1 - i : i] = transpose_view(&call->tensors[i]);
}
