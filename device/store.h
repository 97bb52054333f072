// How a slab of results gets from a warp's registers to global memory. Each warp stages its own
// slabs in its own shared memory, so no warp ever waits for another.

// ---- Straight from registers: any strides, but a warp's store touches eight rows ----

DEVICE void store_direct(const Params *p, const Operand *to, PortInfo port, Place at,
                         const real *values) {
    const int step = port.layout == LAYOUT_PAIRS ? 2 : 1;
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i += step) {
        const u64 bits = step == 2 ? encode_pair(values[i], values[i | 1], port.dtype)
                                   : encode(values[i], port.dtype);
        if (value_in_range(p, at, i))
            global_store(value_address(to, port, at, i), bits, step * port.size);
    }
}

// ---- Into shared memory ----

// One instruction stores 16 rows by 16 columns, and can transpose them on the way.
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

// ---- And out of it ----

// One lane calls this. TMA clips the slab at the matrix's edges.
DEVICE void drain_by_tma(const Params *p, const Operand *to, PortInfo port, Place at, u32 slot) {
    const int transposed = port.layout == LAYOUT_TMA_COLUMNS;
    int batch[BATCH_DIMS];
    tma_store(&to->map, transposed ? at.row : at.col, transposed ? at.col : at.row,
              map_batch(to, at, batch), slot + (u32)port.offset, p->result_policy);
}

// A slab on its way out. It lies in `slot`, and the one to its left in the band, if any, in
// `before`.
typedef struct {
    Place at;
    u32 slot;
    u32 before;
    int is_first; // in its band
    int is_last;
} Staged;

// The aligned vector at `byte` in a staged row. A negative `byte` reaches into the slab before.
DEVICE Vector staged_vector(PortInfo port, Staged slab, int row, int byte) {
    const int pitch = SLAB_N * port.size;
    const u32 slot = byte < 0 ? slab.before : slab.slot;
    return shared_load_vector(slot + (u32)port.offset + swizzle(row, byte & (pitch - 1), pitch));
}

// Stores those of a vector's elements that lie from byte `begin` up to `end` of it.
DEVICE void store_elements(char *to, s64 stride, Vector vector, int size, int begin, int end) {
    UNROLL
    for (int byte = 0; byte < VECTOR_BYTES; byte += size) {
        const u64 pair = vector.word[byte / 4] | (u64)vector.word[byte / 4 | 1] << 32;
        if (byte >= begin && byte < end)
            global_store(to + byte / size * stride, pair >> byte % 4 * 8, size);
    }
}

// Writes `vectors` vectors of each row, from `start` bytes into the slab, less the row's lag.
DEVICE void copy_vectors(const Params *p, const Operand *to, PortInfo port, Staged slab, int start,
                         int vectors, int alignment) {
    const int rows = smaller(p->m - slab.at.row, SLAB_M);
    const int end = smaller(p->n - slab.at.col, SLAB_N) * port.size;
    const int begin = slab.is_first ? 0 : -SECTOR_BYTES;
    char *first = element_address(to, slab.at.batch, slab.at.row, slab.at.col);
    UNROLL
    for (int pass = 0; pass < SLAB_M * vectors; pass += WARP_SIZE) {
        const int row = (pass + lane_index()) / vectors;
        char *line = first + row * to->row;
        const int lag = (int)((u32)(u64)line % (u32)alignment);
        const int byte = start + lane_index() % vectors * VECTOR_BYTES - lag;
        const Vector low = staged_vector(port, slab, row % SLAB_M, byte & -VECTOR_BYTES);
        const Vector high =
            staged_vector(port, slab, row % SLAB_M, (byte & -VECTOR_BYTES) + VECTOR_BYTES);
        const Vector vector = realign(low, high, (u32)(byte & (VECTOR_BYTES - port.size)));
        const int whole = byte >= begin && byte + VECTOR_BYTES <= end;
        const int remaining = row < rows ? end - byte : 0;
        if (port.layout == LAYOUT_ANY) {
            store_elements(line + byte / port.size * to->col, to->col, vector, port.size, 0,
                           remaining);
            continue;
        }
        if (row < rows && whole)
            global_store_vector(line + byte, vector);
        if (slab.is_first || slab.is_last)
            store_elements(line + byte, port.size, vector, port.size, begin - byte,
                           whole ? 0 : remaining);
    }
}

// For rows that TMA cannot write, since they start anywhere.
//
// To write part of a sector, L2 must first fetch it from DRAM. So each row lags: it is written from
// the sector boundary before the slab up to the one before its end, and the rest is left to the
// next slab. Only the two ends of a band go element by element.
DEVICE void drain_by_copy(const Params *p, const Operand *to, PortInfo port, Staged slab) {
    const int pitch = SLAB_N * port.size;
    const int alignment = port.layout == LAYOUT_ANY ? 1 : smaller(pitch, SECTOR_BYTES);
    if (STORE_SLOTS == 1) {
        slab.is_first = 1;
        slab.is_last = 1;
    }
    copy_vectors(p, to, port, slab, 0, pitch / VECTOR_BYTES, alignment);
    const int ends_in_reach = p->n - slab.at.col > (pitch - alignment) / port.size;
    if (port.layout == LAYOUT_ROWS && slab.is_last && ends_in_reach)
        copy_vectors(p, to, port, slab, pitch, alignment / VECTOR_BYTES, alignment);
}

// ---- All of a slab's outputs ----

DEVICE void store_output(const Params *p, const Operand *to, PortInfo port, Place at, u32 slot,
                         const real *values) {
    if (port.reduction != REDUCE_NONE)
        store_reduction(p, to, port, at, values);
    else if (port.route == ROUTE_STMATRIX)
        stage_matrices(slot, port, values);
    else if (port.route == ROUTE_SMEM)
        stage_values(slot, port, values);
    else
        store_direct(p, to, port, at, values);
}

DEVICE void drain_output(const Params *p, const Operand *to, PortInfo port, Staged slab) {
    if (port.route != ROUTE_DIRECT && !uses_tma(port))
        drain_by_copy(p, to, port, slab);
    else if (uses_tma(port) && elect_one())
        drain_by_tma(p, to, port, slab.at, slab.slot);
}

DEVICE void store_slab(const Params *p, Staged slab, real values[][SLAB_VALUES]) {
    if (TMA_STORES && elect_one())
        tma_store_wait(STORE_SLOTS - 1);
    if (STORE_SLOT_BYTES > 0)
        sync_warp();
    EACH_OUTPUT(store_output(p, &p->operands[i], port, slab.at, slab.slot, values[i]));
    if (TMA_STORES)
        fence_async_proxy();
    if (STORE_SLOT_BYTES > 0)
        sync_warp();
    EACH_OUTPUT(drain_output(p, &p->operands[i], port, slab));
    if (TMA_STORES && elect_one())
        tma_store_commit();
}
