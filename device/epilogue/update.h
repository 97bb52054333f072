// Adds an update of low rank to finished sums, as LoRA needs: acc = A B + U V.
//
// As a product of its own, U V would write a whole M by N matrix for the epilogue to read back. But
// U and V are so thin that each warp can load its share straight into registers. mma.sync keeps its
// sums in the same places as wgmma, so it can add to those of any main loop.
//
// This file offers add_update, which a whole warp calls.
#ifndef TW_DEVICE_EPILOGUE_UPDATE_H
#define TW_DEVICE_EPILOGUE_UPDATE_H

#include "device/epilogue/slab.h"
#include "device/ptx/number.h"

enum { UPDATE_DEPTH = 16, LANE_DEPTH = 4 }; // What one mma.sync takes of the rank, and one lane.

// Returns a lane's four elements of one line. `side` is 0 for a row of the result, and 1 for a
// column. Lines past the last repeat it. The order of a sum's terms is free, so a lane can take
// four neighbours, though mma.sync counts them otherwise.
DEVICE u64 load_update(const Params *p, int side, Place at, int line, int k) {
    const PortInfo a = PORT_INFO(A_UPDATE_PORT);
    const PortInfo b = PORT_INFO(B_UPDATE_PORT);
    const DevicePort *from = &p->ports[side == SWAPPED ? A_UPDATE_PORT : B_UPDATE_PORT];
    line = smaller(line, (side == 0 ? row_end(p, at) : col_end(p, at)) - 1);
    const char *first =
        element_address(&from->tensor, at.batch, 0, k) + (u32)line * from->tensor.row;
    if ((side == SWAPPED ? a.layout : b.layout) == LAYOUT_VECTORS)
        return k < from->bound ? global_load(first, sizeof(u64)) : 0;
    u64 bits = 0;
    UNROLL
    for (int i = 0; i < LANE_DEPTH; i++)
        if (k + i < from->bound)
            bits |= global_load(first + i * from->tensor.col, 2) << 16 * i;
    return bits;
}

// The warp's sums are `bands` bands of `columns` columns. Only the first B's get the update.
DEVICE void add_update(const Params *p, Place at, accum *sums, int bands, int columns) {
    const PortInfo port = PORT_INFO(A_UPDATE_PORT);
    NO_UNROLL
    for (int first = 0; first < p->ports[A_UPDATE_PORT].bound; first += UPDATE_DEPTH) {
        const int k = first + lane_index() % 4 * LANE_DEPTH;
        u32 rows[BANDS][4];
        UNROLL
        for (int i = 0; i < 2 * bands; i++) {
            const u64 bits =
                load_update(p, 0, at, at.row + i / 2 * BAND_STEP + value_row(2 * i), k);
            rows[i / 2][i % 2] = (u32)bits;
            rows[i / 2][i % 2 + 2] = (u32)(bits >> 32);
        }
        UNROLL
        for (int col = 0; col < columns; col += BLOCK_N) {
            const u64 bits = load_update(p, 1, at, at.col + col + value_row(0), k);
            const u32 column[2] = {(u32)bits, (u32)(bits >> 32)};
            UNROLL
            for (int band = 0; band < bands; band++)
                mma_halves((float *)sums + (band * ACC_SETS * columns + col) / 2, rows[band],
                           column, port.dtype);
        }
    }
}

#endif
