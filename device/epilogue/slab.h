// The slab, which is the unit in which results leave the registers. This file says which values of
// a slab a lane holds, and where they lie in shared and global memory. It needs only a Place. Any
// lane may call these functions.
//
// A slab is 16 rows by SLAB_N columns, held by one warp. wgmma and mma.sync both leave each 16x8
// block of it spread over the lanes like this, two neighbouring values to a lane:
//
//                columns 0 1   2 3   4 5   6 7
//     row 0, 8      lane 0     1     2     3       values 0, 1 are in the upper row,
//     row 1, 9           4     5     6     7       values 2, 3 eight rows below,
//     ...                                          and values 4 to 7 in the next block
//     row 7, 15         28    29    30    31
#ifndef TW_DEVICE_EPILOGUE_SLAB_H
#define TW_DEVICE_EPILOGUE_SLAB_H

#include "device/constants.h"
#include "device/micro/swizzle.h"
#include "device/ptx/base.h"
#include "device/schedule/place.h"
#include "device/variant.h"

enum { SLAB_VALUES = SLAB_M * SLAB_N / WARP_SIZE };

// The generator lists the epilogue's ports by kind: EACH_OUTPUT(step), EACH_ROW_INPUT(step) and so
// on. Each runs `step` with a port's index in `i` and its PortInfo in `port`. A loop over a table
// would do, but compiles several times slower, as its body must first be built for any port.
#define WITH_PORT(index, step)                           \
    {                                                    \
        MAYBE_UNUSED const int i = index;                \
        MAYBE_UNUSED const PortInfo port = PORT_##index; \
        step;                                            \
    }

DEVICE int value_row(int value) {
    return lane_index() / 4 + value / 2 % 2 * 8;
}

DEVICE int value_col(int value) {
    return lane_index() % 4 * 2 + value / 4 * 8 + value % 2;
}

DEVICE int in_range(const Params *p, Place at) {
    return at.row < row_end(p, at) && at.col < col_end(p, at);
}

DEVICE int value_in_range(const Params *p, Place at, int value) {
    return value_row(value) < row_end(p, at) - at.row && value_col(value) < col_end(p, at) - at.col;
}

// TMA stops at the end of a tensor, but knows nothing of the end of a group. So it may move a slab
// only if this is true.
DEVICE int slab_is_in_one_group(Place at) {
    return RAGGED == RAGGED_M   ? at.row + SLAB_M <= at.end
           : RAGGED == RAGGED_N ? at.col + SLAB_N <= at.end
                                : 1;
}

// A warp holds BANDS bands of 16 rows by WARP_N columns. One wgmma gives 16 consecutive rows to
// each of four warps, so there a warp's bands are 64 rows apart. BAND_STEP is that distance in
// rows.
enum { BAND_STEP = SLAB_M * INTERLEAVED_WARPS, WARPS_N = TILE_N / WARP_N };

DEVICE Place warp_place(Place tile, int warp) {
    const int down = warp / WARPS_N;
    tile.row += down / INTERLEAVED_WARPS * BANDS * BAND_STEP + down % INTERLEAVED_WARPS * SLAB_M;
    tile.col += warp % WARPS_N * WARP_N;
    return tile;
}

// Slabs are numbered along one band after another; `across` of them make a band.
DEVICE Place slab_place(Place warp, int slab, int across) {
    warp.row += slab / across * BAND_STEP;
    warp.col += slab % across * SLAB_N;
    return warp;
}

// A slab on its way out.
typedef struct {
    Place at;
    u32 slot;     // The address of its slot.
    u32 before;   // The slot of the slab to its left in the band, if there is one.
    int is_first; // 1 if it is the first slab of its band.
    int is_last;  // 1 if it is the last of its band that lies inside the matrix.
} Staged;

// ---- Global memory ----

// The address of a lane's first value in a slab. Without settled_wide, the compiler would repeat
// this arithmetic under each value's bounds check.
DEVICE char *lane_address(const DeviceTensor *operand, Place at) {
    return (char *)settled_wide(
        (s64)element_address(operand, at.batch, at.row + value_row(0), at.col + value_col(0)));
}

// The bytes from a lane's first value in a slab to another of its values.
DEVICE s64 value_offset(const DeviceTensor *operand, PortInfo port, int value) {
    const s64 col_stride = port.layout == LAYOUT_ANY ? operand->col : port.size;
    return value / 2 % 2 * 8 * operand->row + (value / 4 * 8 + value % 2) * col_stride;
}

// Returns the batch coordinates for TMA, or null if the kernel has no batch. Along a dimension in
// which a tensor is broadcast, its map has only the coordinate 0.
DEVICE const int *map_batch(const DeviceTensor *operand, Place at, int *coordinates) {
    UNROLL
    for (int i = 0; i < BATCH_DIMS; i++)
        coordinates[i] = operand->batch[i] != 0 ? at.batch[i] : 0;
    return BATCHED ? coordinates : (const int *)0;
}

// ---- Shared memory ----

// A slab lies in shared memory as it does in global memory: by rows, or by columns.
DEVICE u32 staged_offset(PortInfo port, int row, int col) {
    if (port.layout == LAYOUT_TMA_COLUMNS)
        return (u32)port.offset + swizzle(col, row * port.size, SLAB_M * port.size);
    return (u32)port.offset + swizzle(row, col * port.size, SLAB_N * port.size);
}

DEVICE int uses_tma(PortInfo port) {
    return port.layout == LAYOUT_TMA_ROWS || port.layout == LAYOUT_TMA_COLUMNS;
}

#endif
