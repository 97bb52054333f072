// What an operand's address and strides allow.
#ifndef TW_RUNTIME_OPERAND_H
#define TW_RUNTIME_OPERAND_H

#include "runtime/variant.h"

// A matrix seen as lines that run along one of its axes.
typedef struct {
    const View *view;
    int size; // of an element
    int64_t count;
    int64_t length;
    int64_t line_stride; // in elements
    int64_t element_stride;
} Lines;

// A factor's rows run along K, so its lines are `by_columns` where it is MN-major.
Lines lines_of(const Call *call, const View *view, bool by_columns);

static inline Lines factor_lines(const Call *call, int factor, bool mn_major) {
    return lines_of(call, call_factor(call, factor), mn_major);
}

// Whether a matrix lies column by column. One with a single column is taken to lie row by row.
static inline bool lies_by_columns(const Call *call, const View *view) {
    return tensor_is_matrix(view->info) && view->row == 1 && view->col != 1 &&
           call_size(call, view->info.cols) > 1;
}

bool lines_are_contiguous(const Lines *lines);
// Each line is contiguous, and starts at a multiple of `bytes`, a power of two.
bool lines_are_aligned(const Call *call, const Lines *lines, int bytes);
// And each ends at such a multiple too.
bool lines_are_whole(const Call *call, const Lines *lines, int bytes);
bool tma_can_read(const Call *call, const Lines *lines);

// Whether every other line starts in the middle of one of L2's sectors, which slows TMA down.
bool lines_are_skewed(const Lines *lines);

// How many different matrices the operand has among the batch entries of one launch.
int64_t distinct_entries(const Call *call, const View *view);

int64_t repacked_pitch(const Lines *lines);
// Bytes; or -1 if the operand overlaps itself so much that a copy would be far bigger than it.
int64_t repacked_size(const Call *call, const Lines *lines);

bool layout_fits(const Call *call, int port, Layout layout);

// The same product with A and B, and m and n, trading places. Not for two Bs.
void call_transpose(const Call *call, Call *transposed);

#endif
