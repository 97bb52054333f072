// How a slab of results gets from a warp's registers to global memory.
//
// A lane holds scattered pairs of values, but global memory is quickest when written in long runs.
// So a slab is usually first staged: written to a slot of shared memory. It is then drained from
// there, by TMA or by the lanes. Each warp has its own slots, so no warp ever waits for another.
//
// This file offers store_slab, which a whole warp calls with every output's values for one slab.
#ifndef TW_DEVICE_EPILOGUE_STORE_H
#define TW_DEVICE_EPILOGUE_STORE_H

#include "device/convert.h"
#include "device/epilogue/blocks.h"
#include "device/epilogue/reduce_slab.h"
#include "device/epilogue/slab.h"
#include "device/epilogue/store_lines.h"
#include "device/ptx/hopper.h"

// ---- Straight from registers. This takes any strides, but each store touches eight rows ----

DEVICE void store_direct(const Params *p, const DeviceTensor *to, PortInfo port, Place at,
                         const real *values) {
    const int step = port.layout == LAYOUT_PAIRS ? 2 : 1;
    char *first = lane_address(to, at);
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i += step) {
        const u64 bits = step == 2 ? encode_pair(values[i], values[i | 1], port.dtype)
                                   : encode(values[i], port.dtype);
        if (value_in_range(p, at, i))
            global_store(first + value_offset(to, port, i), bits, step * port.size);
    }
}

// ---- Into shared memory ----

// One stmatrix stores up to 16 rows by 16 columns, and can transpose them on the way.
DEVICE void stage_matrices(u32 slot, PortInfo port, const real *values) {
    enum { MATRICES = SLAB_N >= 16 ? 4 : 2 };
    const int transposed = port.layout == LAYOUT_TMA_COLUMNS;
    const int lane = lane_index() % (8 * MATRICES);
    const int row = transposed ? lane & 8 : lane % 16;
    const int col = lane / 16 * 8 + (transposed ? lane % 8 : 0);
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i += 2 * MATRICES) {
        u32 pairs[4];
        UNROLL
        for (int j = 0; j < MATRICES; j++)
            pairs[j] = (u32)encode_pair(values[i + 2 * j], values[i + 2 * j + 1], port.dtype);
        store_matrices(slot + staged_offset(port, row, 2 * i + col), pairs, MATRICES, transposed);
    }
}

// stmatrix moves only 16-bit values. This takes any.
DEVICE void stage_values(u32 slot, PortInfo port, const real *values) {
    const int step = port.layout == LAYOUT_TMA_COLUMNS || port.size == 8 ? 1 : 2;
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i += step) {
        const u64 bits = step == 2 ? encode_pair(values[i], values[i | 1], port.dtype)
                                   : encode(values[i], port.dtype);
        shared_store(slot + staged_offset(port, value_row(i), value_col(i)), bits,
                     step * port.size);
    }
}

// ---- From shared memory to global memory ----

// One lane calls this. TMA clips the slab at the matrix's edges.
DEVICE void drain_by_tma(const Params *p, const DevicePort *to, PortInfo port, Place at, u32 slot) {
    const int transposed = port.layout == LAYOUT_TMA_COLUMNS;
    int batch[BATCH_DIMS];
    tma_store(&to->map, transposed ? at.row : at.col, transposed ? at.col : at.row,
              map_batch(&to->tensor, at, batch), slot + (u32)port.offset, p->result_policy);
}

// Where a byte of a staged row lies. A negative `byte` counts back into the slab before.
DEVICE u32 staged_address(PortInfo port, Staged slab, int row, int byte, int may_be_negative) {
    const int pitch = SLAB_N * port.size;
    const u32 slot = may_be_negative && byte < 0 ? slab.before : slab.slot;
    return slot + (u32)port.offset + swizzle(row % SLAB_M, byte & (pitch - 1), pitch);
}

// A row of the slab in global memory. Several lanes write it, one for each of its 16-byte vectors.
typedef struct {
    char *data;
    int index; // Which row of the slab it is.
    int lane;  // Which of the row's lanes this is.
    int end;   // Its length in bytes. For a row past the matrix's last it is far below 0.
} Row;

// A row's start and end are known to be multiples of so many bytes.
DEVICE int row_grain(PortInfo port) {
    return port.layout == LAYOUT_VECTORS ? VECTOR_BYTES : port.size;
}

// Writes the 16 bytes from `byte` on, which are aligned in global memory, unless they reach past an
// end of the band's row. They need not be aligned in the slot, and are then cut from two vectors.
DEVICE void copy_vector(PortInfo port, Staged slab, Row row, int byte, int is_leftmost) {
    const int low = byte & -VECTOR_BYTES;
    Vector vector = shared_load_vector(staged_address(port, slab, row.index, low, is_leftmost));
    if (row_grain(port) < VECTOR_BYTES) {
        const u32 next = staged_address(port, slab, row.index, low + VECTOR_BYTES, is_leftmost);
        vector =
            realign(vector, shared_load_vector(next), (u32)(byte & (VECTOR_BYTES - port.size)));
    }
    if (byte + VECTOR_BYTES <= row.end && !(is_leftmost && slab.is_first && byte < 0))
        global_store_vector(row.data + byte, vector);
}

// Writes the part of a vector from `begin` up to `end`, element by element.
DEVICE void copy_end(PortInfo port, Staged slab, Row row, int lanes, int begin, int end) {
    UNROLL
    for (int i = 0; i < VECTOR_BYTES - row_grain(port); i += lanes * port.size) {
        const int byte = begin + i + row.lane * port.size;
        if (byte < end)
            global_store(row.data + byte,
                         shared_load(staged_address(port, slab, row.index, byte, 1), port.size),
                         port.size);
    }
}

// Drains rows that start at any address, and those that TMA would cut in the middle of sectors.
//
// To write part of a 32-byte sector, L2 must first fetch the rest from DRAM. A slab's row that
// starts anywhere would have such a part at each end. So we write a stretch that is as long as the
// slab's row but aligned, and so starts `lag` bytes earlier, in the slab before. The last `lag`
// bytes wait for the next slab. Only the two ends of a band are then ragged.
DEVICE void drain_rows(const Params *p, const DeviceTensor *to, PortInfo port, Staged slab) {
    const int pitch = SLAB_N * port.size;
    const int lanes = pitch / VECTOR_BYTES;
    const int end = smaller(col_end(p, slab.at) - slab.at.col, SLAB_N) * port.size;
    if (STORE_SLOTS == 1) {
        slab.is_first = 1;
        slab.is_last = 1;
    }
    char *first = element_address(to, slab.at.batch, slab.at.row, slab.at.col);
    UNROLL
    for (int top = 0; top < SLAB_M; top += WARP_SIZE / lanes) {
        const int index = top + lane_index() / lanes;
        const int exists = index < smaller(row_end(p, slab.at) - slab.at.row, SLAB_M);
        const Row row = {first + index * to->row, index, lane_index() % lanes,
                         exists ? end : -pitch - SECTOR_BYTES};
        const int lag = (int)((u32)(u64)row.data % (u32)pitch);
        copy_vector(port, slab, row, row.lane * VECTOR_BYTES - lag, 1);
        if (slab.is_first)
            copy_end(port, slab, row, lanes, 0, smaller(-lag & (VECTOR_BYTES - 1), row.end));
        if (slab.is_last) {
            if (lanes > 1)
                copy_vector(port, slab, row, pitch + row.lane * VECTOR_BYTES - lag, 0);
            const int begin = end - (end + lag) % VECTOR_BYTES;
            copy_end(port, slab, row, lanes, slab.is_first && begin < 0 ? end : begin, row.end);
        }
    }
}

// Drains a slab with any strides. Neighbouring lanes write neighbouring elements of a row.
DEVICE void drain_elements(const Params *p, const DeviceTensor *to, PortInfo port, Staged slab) {
    enum { ACROSS = SLAB_N < WARP_SIZE ? SLAB_N : WARP_SIZE, DOWN = WARP_SIZE / ACROSS };
    const int top = lane_index() / ACROSS;
    const int left = lane_index() % ACROSS;
    const s64 stride = port.layout == LAYOUT_ROWS ? port.size : to->col;
    char *first = element_address(to, slab.at.batch, slab.at.row + top, slab.at.col + left);
    UNROLL
    for (int row = 0; row < SLAB_M; row += DOWN) {
        UNROLL
        for (int col = 0; col < SLAB_N; col += ACROSS) {
            const u64 bits =
                shared_load(slab.slot + staged_offset(port, top + row, left + col), port.size);
            const int rows = left + col < col_end(p, slab.at) - slab.at.col
                                 ? row_end(p, slab.at) - slab.at.row - top
                                 : 0;
            if (row < rows)
                global_store(first + col * stride, bits, port.size);
        }
        first += DOWN * to->row;
    }
}

DEVICE void drain_by_lanes(const Params *p, const DeviceTensor *to, PortInfo port, Staged slab) {
    if (REALIGNS && port.layout != LAYOUT_ANY)
        drain_rows(p, to, port, slab);
    else
        drain_elements(p, to, port, slab);
}

DEVICE void drain_aligned(const Params *p, int output, PortInfo port, Staged slab) {
    if ((RAGGED || OUT_ROWS_PORT) && (is_scattered(output) || !slab_is_in_one_group(slab.at)))
        drain_vectors(p, output, port, slab.at, slab.slot);
    else if (elect_one())
        drain_by_tma(p, &p->ports[output], port, slab.at, slab.slot);
}

// ---- All of a slab's outputs ----

// First we wait until the slot's last slab has been read from it. Then every lane stages its
// values, and only when all have done so may the slot be drained.
DEVICE void store_slab(const Params *p, Staged slab, real values[][SLAB_VALUES], Total kept[][2]) {
    if (TMA_STORES && elect_one())
        tma_store_wait(STORE_SLOTS - 1);
    if (STORE_SLOT_BYTES > 0)
        sync_warp();
    EACH_STMATRIX_OUTPUT(stage_matrices(slab.slot, port, values[i]));
    EACH_SMEM_OUTPUT(stage_values(slab.slot, port, values[i]));
    EACH_DIRECT_OUTPUT(store_direct(p, &p->ports[i].tensor, port, slab.at, values[i]));
    EACH_SCATTERED_OUTPUT(scatter_direct(p, port, slab.at, values[i]));
    EACH_BLOCK_OUTPUT(store_blocks(p, &p->ports[i].tensor, port, slab.at, values[i]));
    reduce_slab(p, slab, values, kept);
    if (TMA_STORES)
        fence_async_proxy();
    if (STORE_SLOT_BYTES > 0)
        sync_warp();
    EACH_TMA_OUTPUT(drain_aligned(p, i, port, slab));
    EACH_COPIED_OUTPUT(drain_by_lanes(p, &p->ports[i].tensor, port, slab));
    if (TMA_STORES && elect_one())
        tma_store_commit();
}

#endif
