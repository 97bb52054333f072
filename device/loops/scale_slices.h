// Block scales in the portable kernel. Each slice of K is summed alone, and then added to the total
// by a multiply-add. A lane reads its own rows' and columns' scales from global memory.
//
//     multiply_slice  takes the place of multiply_fragments, with scales or without
//     clear_head      zeroes what precedes a group in its first stage
//
// A whole warp calls the first, and the whole CTA the second.
#ifndef TW_DEVICE_LOOPS_SCALE_SLICES_H
#define TW_DEVICE_LOOPS_SCALE_SLICES_H

#include "device/epilogue/slab.h"
#include "device/loops/scale.h"
#include "device/micro/product.h"

// A warp's way along K, and a lane's scales for the run that it has reached.
typedef struct {
    Place at;
    int k;
    float rows[2 * BANDS];
    float columns[ACC_SETS][2 * BLOCKS];
} Scaling;

DEVICE float line_scale(const Params *p, const Scaling *scaling, int factor, int line) {
    return scale_port(factor) && run_has_scales(p, scaling->at, scaling->k)
               ? scale_value(load_scale(p, factor, scaling->at, line, scaling->k), factor)
               : 1.0F;
}

DEVICE void begin_run(const Params *p, Scaling *scaling) {
    UNROLL
    for (int i = 0; i < 2 * BANDS; i++)
        scaling->rows[i] =
            line_scale(p, scaling, 0, scaling->at.row + i / 2 * BLOCK_M + value_row(2 * i));
    UNROLL
    for (int i = 0; i < ACC_SETS * 2 * BLOCKS; i++) {
        const int j = i % (2 * BLOCKS);
        scaling->columns[i / (2 * BLOCKS)][j] =
            line_scale(p, scaling, 1 + i / (2 * BLOCKS),
                       scaling->at.col + value_col(j / 2 * BLOCK_SUMS + j % 2));
    }
    scaling->k += SCALE_K;
}

// `slice` counts within the step, and is a constant.
DEVICE void multiply_slice(const Params *p, Scaling *scaling, u32 slice, Fragments *fragments,
                           accum *sums) {
    if (!SCALED) {
        multiply_fragments(sums, fragments);
        return;
    }
    if (slice * SLICE_K % SCALE_K == 0)
        begin_run(p, scaling);
    accum slice_sums[LANE_SUMS];
    UNROLL
    for (int i = 0; i < LANE_SUMS; i++)
        slice_sums[i] = 0;
    multiply_fragments(slice_sums, fragments);
    UNROLL
    for (int i = 0; i < LANE_SUMS; i++) {
        const int block = i / BLOCK_SUMS;
        const float row = scaling->rows[block / BLOCKS / ACC_SETS * 2 + i / 2 % 2];
        const float column =
            scaling->columns[block / BLOCKS % ACC_SETS][block % BLOCKS * 2 + i % 2];
        sums[i] = (accum)f32_fma((float)slice_sums[i], row * column, (float)sums[i]);
    }
}

// With a ragged K, a group's steps start where a run does, and so may begin with `count` elements
// of earlier groups. `extent` is the tile's rows.
DEVICE void clear_head(Tile tile, u32 extent, u32 count) {
    NO_UNROLL
    for (u32 i = (u32)thread_index(); i < extent * count; i += TILE_THREADS)
        shared_store(tile.address + element_offset(tile, i % extent, i / extent), 0, FACTOR_SIZE);
}

#endif
