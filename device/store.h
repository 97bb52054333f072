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

// Copies a slab out in units of `unit` bytes, so that neighbouring lanes write neighbouring
// addresses.
//
// To write part of a sector, L2 must first fetch it from DRAM. So each row is written from the
// sector boundary before the slab up to the one before its end, and the rest is left to the next
// slab.
DEVICE void copy_units(const Operand *to, PortInfo port, Staged slab, char *first, int rows,
                       int bytes, int unit) {
    const int pitch = SLAB_N * port.size;
    const int across = smaller(pitch / unit, WARP_SIZE);
    const int down = WARP_SIZE / across;
    const int top = lane_index() / across;
    const int carries = port.layout == LAYOUT_ROWS && STORE_SLOTS > 1 && pitch >= SECTOR_BYTES;
    const int lowest = slab.is_first ? 0 : -SECTOR_BYTES;
    NO_UNROLL
    for (int start = 0; start < pitch + (carries && slab.is_last ? SECTOR_BYTES : 0);
         start += across * unit) {
        char *line = first + top * to->row;
        UNROLL
        for (int i = 0; i < SLAB_M; i += down) {
            const int lag = carries ? (int)((u32)(u64)line % SECTOR_BYTES) : 0;
            const int byte = start + lane_index() % across * unit - lag;
            const u32 from = (byte < 0 ? slab.before : slab.slot) + (u32)port.offset;
            const u64 bits = shared_load(from + swizzle(top + i, byte & (pitch - 1), pitch), unit);
            const s64 offset = port.layout == LAYOUT_ANY ? byte / port.size * to->col : byte;
            if (i < rows - top && byte >= lowest && byte < bytes)
                global_store(line + offset, bits, unit);
            line += down * to->row;
        }
    }
}

// For rows that TMA cannot write.
DEVICE void drain_by_copy(const Params *p, const Operand *to, PortInfo port, Staged slab) {
    const int rows = smaller(p->m - slab.at.row, SLAB_M);
    const int bytes = smaller(p->n - slab.at.col, SLAB_N) * port.size;
    char *first = element_address(to, slab.at.batch, slab.at.row, slab.at.col);
    // The same for every slab of a band, which must all take the same units.
    const u32 skew = (u32)(port.layout == LAYOUT_ANY) | (u32)(u64)first | (u32)to->row |
                     (u32)p->n * (u32)port.size;
    if (port.size < 8 && skew % 8 == 0)
        copy_units(to, port, slab, first, rows, bytes, 8);
    else if (port.size < 4 && skew % 4 == 0)
        copy_units(to, port, slab, first, rows, bytes, 4);
    else
        copy_units(to, port, slab, first, rows, bytes, port.size);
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
