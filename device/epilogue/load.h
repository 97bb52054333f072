// How the epilogue's inputs reach a warp's registers. A load from global memory takes hundreds of
// clocks, so most start long before their use.
//
//     load_scalar   reads a scalar, when the kernel starts
//     load_bits     reads an element of x[m] or x[n], before the main loop
//     request_slab  asks TMA for a slab of each x[m,n], some slabs ahead
//     take_slab     waits for that slab
//     load_matrix   reads it, or reads from global memory an x[m,n] that TMA does not bring
//
// One lane calls request_slab, and every lane of the warp calls the others. request_slab and
// take_slab need the barriers that epilogue_open has initialised.
#ifndef TW_DEVICE_EPILOGUE_LOAD_H
#define TW_DEVICE_EPILOGUE_LOAD_H

#include "device/convert.h"
#include "device/epilogue/blocks.h"
#include "device/epilogue/program.h"
#include "device/epilogue/slab.h"
#include "device/ptx/hopper.h"

// Returns the element as bits, because decoding it here would wait for the load. Past an edge it
// reads the last real element, whose results are never stored.
DEVICE u64 load_bits(const Params *p, int i, PortInfo port, Place at, int row, int col) {
    const int last_row = port.axes == AXES_M ? row_end(p, at) - 1 : 0;
    const int last_col = port.axes == AXES_N ? col_end(p, at) - 1 : 0;
    const char *from = element_address(&p->ports[i].tensor, at.batch, smaller(row, last_row),
                                       smaller(col, last_col));
    return global_load(from, port.size);
}

DEVICE real load_scalar(const DeviceTensor *from, PortInfo port) {
    if (port.dtype == 0)
        return (real)from->value;
    return decode(global_load(from->data, port.size), port.dtype);
}

// ---- x[m,n] by TMA, through a ring of LOAD_SLOTS slabs that each warp has to itself ----

typedef struct {
    u32 slots;
    u32 barriers;
    u32 taken; // The slabs that the warp has taken since the kernel began.
} LoadRing;

// Asks TMA for a slab of one input, and returns the bytes that will come.
DEVICE u32 request_matrix(const DevicePort *from, PortInfo port, Place at, u32 slot, u32 barrier) {
    const int transposed = port.layout == LAYOUT_TMA_COLUMNS;
    int batch[BATCH_DIMS];
    tma_load(slot + (u32)port.offset, &from->map, transposed ? at.row : at.col,
             transposed ? at.col : at.row, map_batch(&from->tensor, at, batch), barrier,
             POLICY_NORMAL);
    return (u32)(SLAB_M * SLAB_N * port.size);
}

// One lane calls this, for the slab that will be taken after `ahead` others.
DEVICE void request_slab(const Params *p, const LoadRing *ring, const real *scalars, Place at,
                         int ahead) {
    const u32 index = (ring->taken + (u32)ahead) % LOAD_SLOTS;
    const u32 barrier = ring->barriers + index * BARRIER_BYTES;
    MAYBE_UNUSED const u32 slot = ring->slots + index * LOAD_SLOT_BYTES;
    u32 bytes = 0;
    EACH_MATRIX_INPUT(bytes +=
                      uses_tma(port) && input_is_needed(i, scalars) && slab_is_in_one_group(at)
                          ? request_matrix(&p->ports[i], port, at, slot, barrier)
                          : 0);
    barrier_arrive_expect(barrier, bytes);
}

// Returns the slot that holds the next slab, once it has come.
DEVICE u32 take_slab(LoadRing *ring) {
    const u32 index = ring->taken % LOAD_SLOTS;
    barrier_wait(ring->barriers + index * BARRIER_BYTES, ring->taken / LOAD_SLOTS % 2);
    ring->taken++;
    return ring->slots + index * LOAD_SLOT_BYTES;
}

// ---- x[m,n] into registers, from that slot or straight from global memory ----

DEVICE void read_matrix(const Params *p, const DeviceTensor *from, PortInfo port, Place at,
                        u32 slot, int needed, real *values) {
    const int paired =
        port.layout == LAYOUT_PAIRS || (port.layout == LAYOUT_TMA_ROWS && port.size < 8);
    const int step = paired ? 2 : 1;
    const char *first = lane_address(from, at);
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i += step) {
        u64 bits = 0;
        if (uses_tma(port))
            bits = shared_load(slot + staged_offset(port, value_row(i), value_col(i)),
                               step * port.size);
        else if (needed && value_in_range(p, at, i))
            bits = global_load(first + value_offset(from, port, i), step * port.size);
        values[i] = decode(bits, port.dtype);
        if (paired)
            values[i | 1] = decode(bits >> (8 * port.size % 64), port.dtype);
    }
}

// An input may be the result itself, so TMA must not read the next group's rows while another CTA
// writes them. The lanes read a group's last slab themselves.
DEVICE void load_matrix(const Params *p, const DeviceTensor *from, PortInfo port, Place at,
                        u32 slot, int needed, real *values) {
    PortInfo direct = port;
    direct.layout = LAYOUT_ANY;
    if (port.shift > 0)
        load_blocks(p, from, port, at, needed, values);
    else if (uses_tma(port) && !slab_is_in_one_group(at))
        read_matrix(p, from, direct, at, slot, needed, values);
    else
        read_matrix(p, from, port, at, slot, needed, values);
}

#endif
