// How a thread finds itself in its warp, and an element or an index in a tensor.
//
// These need only Params. Any thread may call them, except warp_index, which takes the whole warp.
#ifndef TW_DEVICE_TENSOR_H
#define TW_DEVICE_TENSOR_H

#include "device/params.h"
#include "device/ptx/base.h"
#include "device/variant.h"

// The PortInfo of a port whose number is a macro. The second step lets that macro expand first.
#define PORT_NUMBERED(number) PORT_##number
#define PORT_INFO(number) PORT_NUMBERED(number)

DEVICE int lane_index(void) {
    return thread_index() & (WARP_SIZE - 1);
}

// The shuffle changes no value. It shows the compiler that the index is the same in every lane, so
// that what is computed from it can be computed once for the warp.
DEVICE int warp_index(void) {
    return (int)shuffle((u32)thread_index() / WARP_SIZE, 0);
}

// No index is negative. The casts tell the compiler so, which halves the instructions.
DEVICE char *element_address(const DeviceTensor *operand, const int *batch, int row, int col) {
    s64 offset = (u32)row * operand->row + (u32)col * operand->col;
    UNROLL
    for (int i = 0; i < BATCH_DIMS; i++)
        offset += (u32)batch[i] * operand->batch[i];
    return operand->data + offset;
}

// ---- A B in parts. No tile lies in two of them ----

// The later part that has this line of a factor, or null if the factor itself has it.
DEVICE const DevicePort *later_part(const Params *p, int factor, int line) {
    if (!B_PART1_PORT || factor == SWAPPED || line < p->ports[B_PART1_PORT].bound)
        return 0;
    return &p->ports[B_PART2_PORT && line >= p->ports[B_PART2_PORT].bound ? B_PART2_PORT
                                                                          : B_PART1_PORT];
}

// The address of an element of a factor. If that is packed, a row of its tensor has 2^shift lines.
DEVICE const char *factor_address(const Params *p, int factor, const int *batch, int line,
                                  int shift, int k) {
    const DevicePort *part = later_part(p, factor, line);
    return part ? element_address(&part->tensor, batch, (line - part->bound) >> shift, k)
                : element_address(&p->factors[factor], batch, line >> shift, k);
}

// ---- Indices. The host never sees them, so each is checked here before it reaches an address ----

enum { GATHERS_A = ROWS_PORT && !SWAPPED, GATHERS_B = ROWS_PORT && SWAPPED, NO_LINE = -1 };

DEVICE s64 load_integer(const char *from, PortInfo port) {
    const u64 bits = global_load(from, port.size);
    return port.size == 4 ? (int)bits : (s64)bits;
}

// The index for one of the caller's rows, or NO_LINE if it is out of range. That row is a column
// here if the product is swapped, and the stride for the other is 0.
DEVICE int load_index(const DevicePort *from, PortInfo port, const int *batch, int line) {
    const s64 index = load_integer(
        element_address(&from->tensor, batch, SWAPPED ? 0 : line, SWAPPED ? line : 0), port);
    return (u64)index < (u32)from->bound ? (int)index : NO_LINE;
}

// The line of the gathered factor that a line of the product reads.
DEVICE int source_line(const Params *p, const int *batch, int line) {
    const PortInfo port = PORT_INFO(ROWS_PORT);
    return load_index(&p->ports[ROWS_PORT], port, batch, line);
}

// The line of the main result that a line of the product writes.
DEVICE int target_line(const Params *p, const int *batch, int line) {
    const PortInfo port = PORT_INFO(OUT_ROWS_PORT);
    return load_index(&p->ports[OUT_ROWS_PORT], port, batch, line);
}

// The end of a group, kept between 0 and the ragged size.
DEVICE int load_group_end(const DeviceTensor *offsets, int group, int size) {
    const PortInfo port = PORT_INFO(OFFSETS_PORT);
    const s64 end = load_integer(offsets->data + (u32)group * offsets->batch[0], port);
    return end < 0 ? 0 : end < size ? (int)end : size;
}

#endif
