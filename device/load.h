// How the epilogue's operands reach a warp's registers. Each load starts before the main loop, or
// some slabs before its use, so that nothing waits for global memory.

// An operand's bits, not yet decoded, since decoding would wait for the load.
DEVICE u64 load_bits(const Params *p, int input, Place at, int row, int col) {
    const PortInfo port = port_info(OUTPUT_COUNT + input);
    const char *from = element_address(&p->operands[OUTPUT_COUNT + input], at.batch,
                                       port.axes & AXES_M ? smaller(row, p->m - 1) : 0,
                                       port.axes & AXES_N ? smaller(col, p->n - 1) : 0);
    return global_load(from, port.size);
}

DEVICE void load_scalars(const Params *p, real *scalars) {
    real inputs[INPUT_COUNT + 1];
    UNROLL
    for (int i = 0; i < INPUT_COUNT; i++) {
        const PortInfo port = port_info(OUTPUT_COUNT + i);
        const Operand *operand = &p->operands[OUTPUT_COUNT + i];
        if (port.axes == AXES_NONE && port.dtype == 0)
            inputs[i] = (real)operand->value;
        else if (port.axes == AXES_NONE)
            inputs[i] = decode(global_load(operand->data, port.size), port.dtype);
    }
    evaluate_scalars(inputs, scalars);
}

// ---- x[m,n] by TMA, through a ring of LOAD_SLOTS slabs that each warp has to itself ----

typedef struct {
    u32 slots;
    u32 barriers;
    u32 taken; // slabs, since the kernel began
} LoadRing;

// One lane calls this, for the slab that will be taken after `ahead` others.
DEVICE void request_slab(const Params *p, const LoadRing *ring, const real *scalars, Place at,
                         int ahead) {
    const u32 index = (ring->taken + (u32)ahead) % LOAD_SLOTS;
    const u32 barrier = ring->barriers + index * BARRIER_BYTES;
    u32 bytes = 0;
    UNROLL
    for (int i = 0; i < INPUT_COUNT; i++) {
        const PortInfo port = port_info(OUTPUT_COUNT + i);
        const Operand *from = &p->operands[OUTPUT_COUNT + i];
        if (uses_tma(port) && input_is_needed(i, scalars)) {
            const u32 to = ring->slots + index * LOAD_SLOT_BYTES + (u32)port.offset;
            const int transposed = port.layout == LAYOUT_TMA_COLUMNS;
            int batch[BATCH_DIMS];
            tma_load(to, &from->map, transposed ? at.row : at.col, transposed ? at.col : at.row,
                     map_batch(from, at, batch), barrier, POLICY_NORMAL);
            bytes += (u32)(SLAB_M * SLAB_N * port.size);
        }
    }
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

DEVICE void load_matrix(const Params *p, int input, Place at, u32 slot, int needed, real *values) {
    const PortInfo port = port_info(OUTPUT_COUNT + input);
    const Operand *from = &p->operands[OUTPUT_COUNT + input];
    const int paired =
        port.layout == LAYOUT_PAIRS || (port.layout == LAYOUT_TMA_ROWS && port.size < 8);
    const int step = paired ? 2 : 1;
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i += step) {
        u64 bits = 0;
        if (uses_tma(port))
            bits = shared_load(slot + staged_offset(port, value_row(i), value_col(i)),
                               step * port.size);
        else if (needed && value_in_range(p, at, i))
            bits = global_load(value_address(from, port, at, i), step * port.size);
        values[i] = decode(bits, port.dtype);
        if (paired)
            values[i | 1] = decode(bits >> (8 * port.size % 64), port.dtype);
    }
}
