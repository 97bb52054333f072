// The stores that TMA cannot make: to rows that indices choose, and at the end of a group. A line
// here is one of the caller's rows, which is a column of the kernel's if the product is swapped.
//
//     scatter_direct  stores a slab of the main result from registers, each line where it belongs
//     drain_vectors   takes TMA's place for a slab that is scattered, or that ends a group
//     clear_rest      zeroes an output's lines past the last group
//
// A whole warp calls each together.
#ifndef TW_DEVICE_EPILOGUE_STORE_LINES_H
#define TW_DEVICE_EPILOGUE_STORE_LINES_H

#include "device/convert.h"
#include "device/epilogue/slab.h"

DEVICE int is_scattered(int output) {
    return OUT_ROWS_PORT && output == 0;
}

// The line that a row and column of the product go to, or NO_LINE if they go nowhere.
DEVICE int stored_line(const Params *p, int output, Place at, int row, int col) {
    const int line = SWAPPED ? col : row;
    if (line >= (SWAPPED ? col_end(p, at) : row_end(p, at)))
        return NO_LINE;
    return is_scattered(output) ? target_line(p, at.batch, line) : line;
}

DEVICE char *line_address(const DeviceTensor *to, Place at, int line, int row, int col) {
    return element_address(to, at.batch, SWAPPED ? row : line, SWAPPED ? line : col);
}

DEVICE void scatter_direct(const Params *p, PortInfo port, Place at, const real *values) {
    // A lane's values lie in two rows, and in half as many columns as there are values. Each index
    // is loaded once, for the first value that has it.
    const int step = port.layout == LAYOUT_PAIRS ? 2 : 1;
    int lines[SLAB_VALUES];
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i++) {
        const int first = SWAPPED ? i & ~2 : i & 2;
        lines[i] = i > first ? lines[first]
                             : stored_line(p, 0, at, at.row + value_row(i), at.col + value_col(i));
    }
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i += step) {
        const u64 bits = step == 2 ? encode_pair(values[i], values[i | 1], port.dtype)
                                   : encode(values[i], port.dtype);
        if (lines[i] != NO_LINE && value_in_range(p, at, i))
            global_store(line_address(&p->ports[0].tensor, at, lines[i], at.row + value_row(i),
                                      at.col + value_col(i)),
                         bits, step * port.size);
    }
}

// The slab is staged as TMA would want it, so each of its lines is whole, aligned vectors. A lane
// copies one vector in each pass. All the indices are loaded first, so that their waits overlap.
DEVICE void drain_vectors(const Params *p, int output, PortInfo port, Place at, u32 slot) {
    enum { LINES = SWAPPED ? SLAB_N : SLAB_M, LENGTH = SWAPPED ? SLAB_M : SLAB_N, MOST_PASSES = 4 };
    const int lanes = LENGTH * port.size / VECTOR_BYTES;
    const int passes = (LINES * lanes + WARP_SIZE - 1) / WARP_SIZE;
    const int along = lane_index() % lanes * (VECTOR_BYTES / port.size);
    int lines[MOST_PASSES];
    UNROLL
    for (int pass = 0; pass < passes; pass++) {
        const int line = (pass * WARP_SIZE + lane_index()) / lanes;
        lines[pass] =
            line < LINES ? stored_line(p, output, at, at.row + line, at.col + line) : NO_LINE;
    }
    const int is_inside =
        SWAPPED ? at.row + along < row_end(p, at) : at.col + along < col_end(p, at);
    UNROLL
    for (int pass = 0; pass < passes; pass++) {
        const int line = (pass * WARP_SIZE + lane_index()) / lanes % LINES;
        const Vector vector = shared_load_vector(
            slot + staged_offset(port, SWAPPED ? along : line, SWAPPED ? line : along));
        if (is_inside && lines[pass] != NO_LINE)
            global_store_vector(line_address(&p->ports[output].tensor, at, lines[pass],
                                             at.row + along, at.col + along),
                                vector);
    }
}

// No tile covers the lines past the last group, and a new output must not hold garbage there. Such
// an output is dense, so they are one run of bytes, which all the launch's warps share.
DEVICE void clear_rest(const Params *p, const DevicePort *to, PortInfo port, int warp) {
    if (!to->clears || warp >= EPILOGUE_WARPS)
        return;
    const s64 pitch = (s64)(SWAPPED ? p->m : ((p->n - 1) >> port.shift) + 1) * port.size;
    const int has_vectors = ((u64)to->tensor.data | (u64)pitch) % VECTOR_BYTES == 0;
    const s64 each = has_vectors ? VECTOR_BYTES : port.size;
    const int thread = (block_index() * EPILOGUE_WARPS + warp) * WARP_SIZE + lane_index();
    const Vector zeros = {{0, 0, 0, 0}};
    NO_UNROLL
    for (s64 byte = boundary(group_count(p)).position * pitch + thread * each;
         byte < ragged_size(p) * pitch; byte += block_count() * each * EPILOGUE_WARPS * WARP_SIZE) {
        if (has_vectors)
            global_store_vector(to->tensor.data + byte, zeros);
        else
            global_store(to->tensor.data + byte, 0, port.size);
    }
}

#endif
