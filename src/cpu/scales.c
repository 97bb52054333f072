// Multiplies packed elements by their blocks' scales.
#include "cpu/scales.h"

enum { SPAN = 256 }; // the elements along the contiguous side whose scales are spelled out at once

// One of the two sides of what is packed.
typedef struct {
    int64_t first; // as the blocks count it
    int64_t count;
    int shift;
    int64_t stride; // of the scale, in bytes
} Side;

// Where the block that has element `i` of the side ends.
static int64_t block_end(Side side, int64_t i) {
    return min64(((((side.first + i) >> side.shift) + 1) << side.shift) - side.first, side.count);
}

static int64_t block_offset(Side side, int64_t i) {
    return ((side.first + i) >> side.shift) * side.stride;
}

static void spell_out(float *span, tw_dtype dtype, const char *scales, Side inner, int64_t from,
                      int64_t to) {
    for (int64_t i = from; i < to;) {
        const float scale = (float)dtype_load(dtype, scales + block_offset(inner, i));
        for (const int64_t end = min64(block_end(inner, i), to); i < end; i++)
            span[i - from] = scale;
    }
}

void scales_apply(const Plan *plan, const View *scale, const Packing *part) {
    const TensorInfo info = scale->info;
    const Problem *problem = plan->problem;
    const int size = view_size(scale);
    if (part->depth == 0)
        return;
    const char *scales = entry_matrix(&problem->call, scale, info.dtype, part->entry).data;
    const Side rows = {part->row + (info.rows == DIM_M ? problem->first_m : 0), part->rows,
                       info.row_shift, scale->row * size};
    const Side depth = {part->k + problem->first_k, part->depth, info.col_shift, scale->col * size};
    const Side inner = part->along_k ? depth : rows;
    const Side outer = part->along_k ? rows : depth;
    for (int64_t from = 0; from < inner.count; from += SPAN) {
        const int64_t count = min64(SPAN, inner.count - from);
        for (int64_t line = 0; line < outer.count;) {
            float span[SPAN];
            spell_out(span, info.dtype, scales + block_offset(outer, line), inner, from,
                      from + count);
            for (const int64_t end = block_end(outer, line); line < end; line++)
                for (int64_t i = 0; i < count; i++)
                    part->data[line * part->stride + from + i] *= span[i];
        }
    }
}
