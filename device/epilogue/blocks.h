// Blocks of columns: block_sum, block_max, and the ports with one value for each block.
//
//     pass_for       tells evaluate_element where it is
//     reduce_blocks  gives each of a slab's values the total of its block
//     load_blocks    reads an x[m,n/C], and store_blocks writes one
//
// A whole warp calls each. The planner makes a slab as wide as any block that is reduced, so such a
// block lies in the four lanes that share its row. It never swaps a product that has blocks.
#ifndef TW_DEVICE_EPILOGUE_BLOCKS_H
#define TW_DEVICE_EPILOGUE_BLOCKS_H

#include "device/epilogue/reduce_slab.h"

// A block_sum or a block_max, over 2^shift columns.
typedef struct {
    int reduction;
    int shift;
    int pass;    // The pass that finds its terms.
    int carried; // The carried value that has them, and then their total.
} BlockInfo;

// As with WITH_PORT, a loop over a table would compile several times slower.
#define WITH_BLOCK(reduction, shift, pass, carried, step)          \
    {                                                              \
        const BlockInfo block = {reduction, shift, pass, carried}; \
        step;                                                      \
    }

// The first of a lane's values that lies in the same row and block as this one.
DEVICE int block_leader(int value, int shift) {
    return (value / 4 & -greater((1 << shift) / 8, 1)) * 4 + (value & 2);
}

DEVICE Pass pass_for(int number, int value, real carried[][CARRIED_VALUES]) {
    const int eighth = value / 4;
    const int leads = value % 2     ? 0
                      : eighth == 0 ? 7
                      : eighth % 2  ? 3
                      : eighth % 4  ? 4
                      : eighth % 8  ? 5
                                    : 6;
    const Pass pass = {number, leads, carried[value],
                       carried[greater(value - (value % 2 ? 1 : 3), 0)]};
    return pass;
}

// The order of a sum depends on nothing but the block's width, so every kernel has the same one.
DEVICE void reduce_blocks(const Params *p, Place at, BlockInfo block,
                          real carried[][CARRIED_VALUES]) {
    const int op = block.reduction;
    const int last_bit = smaller(block.shift - 1, 2);
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i++) {
        real *total = &carried[block_leader(i, block.shift)][block.carried];
        const real term =
            value_col(i) < p->n - at.col ? carried[i][block.carried] : total_start(op).value;
        *total = i == block_leader(i, block.shift) ? term : combine_values(op, *total, term);
    }
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i++) {
        const Total own = {carried[block_leader(i, block.shift)][block.carried], 0};
        carried[i][block.carried] = i == block_leader(i, block.shift)
                                        ? reduce_lanes(op, own, 1, last_bit).value
                                        : own.value;
    }
}

DEVICE char *block_address(const DeviceTensor *tensor, PortInfo port, Place at, int value) {
    return element_address(tensor, at.batch, at.row + value_row(value),
                           (at.col + value_col(value)) >> port.shift);
}

DEVICE void load_blocks(const Params *p, const DeviceTensor *from, PortInfo port, Place at,
                        int needed, real *values) {
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i++) {
        const int leader = block_leader(i, port.shift);
        u64 bits = 0;
        if (i == leader && needed && value_in_range(p, at, i))
            bits = global_load(block_address(from, port, at, i), port.size);
        values[i] = i == leader ? decode(bits, port.dtype) : values[leader];
    }
}

// The lane that holds a block's first column stores it.
DEVICE void store_blocks(const Params *p, const DeviceTensor *to, PortInfo port, Place at,
                         const real *values) {
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i++) {
        const int starts = (at.col + value_col(i)) % (1 << port.shift) == 0;
        if (i == block_leader(i, port.shift) && starts && value_in_range(p, at, i))
            global_store(block_address(to, port, at, i), encode(values[i], port.dtype), port.size);
    }
}

#endif
