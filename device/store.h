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
DEVICE void drain_by_tma(const Operand *to, PortInfo port, Place at, u32 slot) {
    const int transposed = port.layout == LAYOUT_TMA_COLUMNS;
    int batch[BATCH_DIMS];
    tma_store(&to->map, transposed ? at.row : at.col, transposed ? at.col : at.row,
              map_batch(to, at, batch), slot + (u32)port.offset);
}

// The 16 bytes from `byte` on in a staged row, whatever their alignment.
DEVICE Vector staged_vector(u32 slot, PortInfo port, int row, int byte) {
    const int pitch = SLAB_N * port.size;
    u32 words[5];
    UNROLL
    for (int i = 0; i < 5; i++) {
        const int word = ((byte & ~3) + 4 * i) % pitch;
        words[i] = (u32)shared_load(slot + (u32)port.offset + swizzle(row, word, pitch), 4);
    }
    Vector vector;
    UNROLL
    for (int i = 0; i < 4; i++)
        vector.word[i] = funnel_shift(words[i], words[i + 1], (u32)byte % 4 * 8);
    return vector;
}

// For rows that start anywhere, which TMA cannot write. Each row is cut at the 16-byte boundaries
// of global memory: the middle goes as whole vectors, and the two ends element by element.
DEVICE void drain_by_copy(const Params *p, const Operand *to, PortInfo port, Place at, u32 slot) {
    const int pitch = SLAB_N * port.size;
    const int rows = smaller(p->m - at.row, SLAB_M);
    const int bytes = smaller(p->n - at.col, SLAB_N) * port.size;
    char *first = element_address(to, at.batch, at.row, at.col);

    const int vectors = pitch / 16;
    UNROLL
    for (int pass = 0; pass < (SLAB_M * vectors + WARP_SIZE - 1) / WARP_SIZE; pass++) {
        const int row = (pass * WARP_SIZE + lane_index()) / vectors;
        char *start = first + row * to->row;
        const int byte = (int)(-(u64)start % 16) + lane_index() % vectors * 16;
        const Vector vector = staged_vector(slot, port, row % SLAB_M, byte);
        if (row < rows && byte + 16 <= bytes)
            global_store_vector(start + byte, vector);
    }
    if (((u64)first | (u64)to->row | (u64)bytes) % 16 == 0)
        return;

    const int per_vector = 16 / port.size;
    UNROLL
    for (int pass = 0; pass < SLAB_M * per_vector / WARP_SIZE; pass++) {
        const int row = (pass * WARP_SIZE + lane_index()) / per_vector;
        char *start = first + row * to->row;
        const int head = smaller((int)(-(u64)start % 16), bytes);
        const int byte = lane_index() % per_vector * port.size;
        const int tail_byte = bytes - (bytes - head) % 16 + byte;
        const u32 staged = slot + (u32)port.offset;
        const u64 in_head = shared_load(staged + swizzle(row, byte, pitch), port.size);
        const u64 in_tail = shared_load(staged + swizzle(row, tail_byte % pitch, pitch), port.size);
        if (row < rows && byte < head)
            global_store(start + byte, in_head, port.size);
        if (row < rows && tail_byte < bytes)
            global_store(start + tail_byte, in_tail, port.size);
    }
}

// ---- Reductions: each slab leaves partial results, and reduce.h's kernel finishes them ----

// Combines x over the lanes whose indices differ only in the bits from `low` up to `high`.
DEVICE real reduce_lanes(int reduction, real x, int low, int high) {
    UNROLL
    for (int bit = low; bit <= high; bit *= 2)
        x = reduce_pair(reduction, x, shuffle_real(x, lane_index() ^ bit));
    return x;
}

DEVICE void store_partial_result(const Operand *to, Place at, int row, int col, real x) {
    global_store(element_address(to, at.batch, row, col), encode(x, REAL_DTYPE), sizeof(real));
}

DEVICE void store_reduction(const Params *p, const Operand *to, PortInfo port, Place at,
                            const real *values) {
    const int op = port.reduction;
    real terms[SLAB_VALUES];
    real rows[2] = {reduction_identity(op), reduction_identity(op)};
    UNROLL
    for (int i = 0; i < SLAB_VALUES; i++) {
        terms[i] = value_in_range(p, at, i) ? values[i] : reduction_identity(op);
        rows[i / 2 % 2] = reduce_pair(op, rows[i / 2 % 2], terms[i]);
    }
    if (port.axes == AXES_NONE) {
        const real all = reduce_lanes(op, reduce_pair(op, rows[0], rows[1]), 1, 16);
        if (lane_index() == 0)
            store_partial_result(to, at, at.row / SLAB_M, at.col / SLAB_N, all);
    }
    if (port.axes == AXES_M) {
        UNROLL
        for (int i = 0; i < 4; i += 2) {
            const real row = reduce_lanes(op, rows[i / 2], 1, 2);
            if (value_col(i) == 0 && value_in_range(p, at, i))
                store_partial_result(to, at, at.row + value_row(i), at.col / SLAB_N, row);
        }
    }
    if (port.axes == AXES_N) {
        UNROLL
        for (int j = 0; j < SLAB_VALUES / 2; j++) {
            const int i = j / 2 * 4 + j % 2;
            const real column = reduce_lanes(op, reduce_pair(op, terms[i], terms[i + 2]), 4, 16);
            if (value_row(i) == 0 && value_in_range(p, at, i))
                store_partial_result(to, at, at.row / SLAB_M, at.col + value_col(i), column);
        }
    }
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

DEVICE void drain_output(const Params *p, const Operand *to, PortInfo port, Place at, u32 slot) {
    if (port.layout == LAYOUT_ROWS)
        drain_by_copy(p, to, port, at, slot);
    else if (uses_tma(port) && elect_one())
        drain_by_tma(to, port, at, slot);
}

// `slot` is the next of the warp's STORE_SLOTS, which it uses in turn.
DEVICE void store_slab(const Params *p, Place at, u32 slot, real values[][SLAB_VALUES]) {
    if (TMA_STORES && elect_one())
        tma_store_wait(STORE_SLOTS - 1);
    if (STORE_SLOT_BYTES > 0)
        sync_warp();
    EACH_OUTPUT(store_output(p, &p->operands[i], port, at, slot, values[i]));
    if (TMA_STORES)
        fence_async_proxy();
    if (STORE_SLOT_BYTES > 0)
        sync_warp();
    EACH_OUTPUT(drain_output(p, &p->operands[i], port, at, slot));
    if (TMA_STORES && elect_one())
        tma_store_commit();
}
