// What a tensor's address and strides allow.
#ifndef TW_RUNTIME_OPERAND_H
#define TW_RUNTIME_OPERAND_H

#include "runtime/variant.h"

// A matrix seen as lines, which are either its rows or its columns.
typedef struct {
    const View *view;
    int size;               // The bytes of an element.
    int64_t count;          // The number of lines.
    int64_t length;         // The elements in each line.
    int64_t line_stride;    // The distance in elements from one line to the next.
    int64_t element_stride; // The distance in elements between neighbours in a line.
    Dim along;              // The size that gives a line's length.
} Lines;

// A factor's rows run along K, so its lines are `by_columns` where it is MN-major.
Lines lines_of(const Call *call, const View *view, bool by_columns);

// A factor is K-major if its lines run along K, and MN-major if they run along M or N. A Call holds
// every factor as rows of K, so an MN-major factor's lines are its columns.
static inline Lines factor_lines(const Call *call, int factor, bool mn_major) {
    return lines_of(call, call_factor(call, factor), mn_major);
}

// Whether a matrix lies column by column. One with a single column is taken to lie row by row.
static inline bool lies_by_columns(const Call *call, const View *view) {
    return tensor_is_matrix(view->info) && view->row == 1 && view->col != 1 &&
           tensor_cols(call, view->info) > 1;
}

bool lines_are_contiguous(const Lines *lines);
// Whether a kernel may have to start or stop at any element of a line, because the line runs across
// groups, or across rows that indices choose.
bool lines_are_cut(const Call *call, const Lines *lines);
// Whether each line is contiguous, and starts at a multiple of `bytes`, which is a power of two.
// Lines that are cut are aligned only to their elements.
bool lines_are_aligned(const Call *call, const Lines *lines, int bytes);
// Whether each line is contiguous, and both starts and ends at a multiple of `bytes`.
bool lines_are_whole(const Call *call, const Lines *lines, int bytes);
// TMA needs contiguous lines that start at multiples of 16 bytes, and no negative stride.
bool tma_can_read(const Call *call, const Lines *lines);
// Whether the Hopper kernel can read a factor where it lies, by TMA or by gathering.
bool hopper_can_read(const Call *call, const Lines *lines);

// Whether some lines start inside one of L2's 32-byte sectors, which slows TMA down. If the lines
// are aligned to 16 bytes, every other one then does.
bool lines_are_skewed(const Lines *lines);

// How many different matrices the tensor has among the batch entries of one launch.
int64_t distinct_entries(const Call *call, const View *view);

// A factor that a kernel cannot read is repacked: copied to the workspace with aligned lines. This
// is the number of elements in a line of the copy. Limbs come in whole layers.
int64_t repacked_length(const Variant *v, const Lines *lines);
// The distance in bytes from one line of the copy to the next.
int64_t repacked_pitch(const Variant *v, const Lines *lines);
// The bytes of that copy. It is -1 if the copy would reach 32 GiB, if the factor overlaps itself
// so much that the copy would be far bigger than it, or if it is in parts.
int64_t repacked_size(const Variant *v, const Call *call, const Lines *lines);

// The bytes of a draft of the main result, or -1 if it can have none.
int64_t draft_size(const Call *call);
// Puts a draft at `memory` in the place of the call's main result.
void call_draft(Call *call, char *memory);

// Whether a kernel that assumes `layout` for this port is right for the call.
bool layout_fits(const Call *call, int port, Layout layout);

// The same product, transposed: A trades places with B, and m with n. A second B stays the third
// factor, and becomes a second A, which only a kernel for packed weights takes.
void call_transpose(const Call *call, Call *transposed);

#endif
