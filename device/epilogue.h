// The epilogue: takes a warp's finished sums, slab by slab, through the generated evaluate_
// functions to the outputs. A main loop or a fix-up calls
//
//     epilogue_open     once, after wait_for_previous_kernel
//     epilogue_prepare  for each tile, before the sums are ready, to start its loads
//     epilogue_run      with the sums
//     epilogue_close    once
//
// The sums are `bands` bands of `across` slabs, both constants, in the order [band][set][value].

enum {
    SLABS_ACROSS = WARP_N / SLAB_N,
    WARP_SLABS = BANDS * SLABS_ACROSS, // 64 at most, since each takes four registers or more
    WARP_SUMS = BANDS * ACC_SETS * WARP_N / 2, // in each lane
    // Lane i holds columns i, i + 32 and so on of each x[n], and passes them round by shuffles.
    WARP_COLUMNS = (WARP_N + WARP_SIZE - 1) / WARP_SIZE,
    SLAB_COLUMNS = (SLAB_N + WARP_SIZE - 1) / WARP_SIZE
};

typedef struct {
    real scalars[SCALAR_VALUES];
    LoadRing loads;
    u32 store_slots;
    u32 next_store; // an offset into them
} Epilogue;

// The bits of x[m] and x[n] operands for one tile. Entries of other operands are never touched.
typedef struct {
    u64 rows[OPERAND_CAPACITY][2 * BANDS];
    u64 columns[OPERAND_CAPACITY][WARP_COLUMNS];
} TileVectors;

// All that one slab needs from registers.
typedef struct {
    accum sums[ACC_SETS][SLAB_VALUES];
    u64 rows[OPERAND_CAPACITY][2];
    u64 columns[OPERAND_CAPACITY][SLAB_COLUMNS];
    int first_lane; // which holds the slab's first column
} Slab;

// `warp` counts all the CTA's warps that run epilogues.
DEVICE void epilogue_open(const Params *p, Epilogue *e, int warp) {
    e->store_slots = shared_base() + SLOTS_OFFSET + (u32)warp * WARP_SLOTS_BYTES;
    e->next_store = 0;
    e->loads.slots = e->store_slots + LOAD_SLOTS_OFFSET;
    e->loads.barriers =
        shared_base() + LOAD_BARRIERS_OFFSET + (u32)warp * LOAD_SLOTS * BARRIER_BYTES;
    e->loads.taken = 0;
    if (TMA_LOADS) {
        if (elect_one()) {
            UNROLL
            for (u32 slot = 0; slot < LOAD_SLOTS; slot++)
                barrier_init(e->loads.barriers + slot * BARRIER_BYTES, 1);
            fence_barrier_init();
        }
        sync_warp();
    }
    real inputs[OPERAND_CAPACITY];
    EACH_SCALAR_INPUT(inputs[i] = load_scalar(&p->operands[i], port));
    evaluate_scalars(inputs, e->scalars);
}

DEVICE void epilogue_prepare(const Params *p, const Epilogue *e, TileVectors *vectors, Place at,
                             int bands, int across) {
    UNROLL
    for (int j = 0; j < 2 * bands; j++) {
        MAYBE_UNUSED const int row = at.row + j / 2 * BAND_STEP + value_row(2 * j);
        EACH_ROW_INPUT(vectors->rows[i][j] =
                           input_is_needed(i, e->scalars) ? load_bits(p, i, port, at, row, 0) : 0);
    }
    UNROLL
    for (int j = 0; j * WARP_SIZE < across * SLAB_N; j++) {
        MAYBE_UNUSED const int col = at.col + j * WARP_SIZE + lane_index();
        EACH_COLUMN_INPUT(vectors->columns[i][j] = input_is_needed(i, e->scalars)
                                                       ? load_bits(p, i, port, at, 0, col)
                                                       : 0);
    }
    if (TMA_LOADS && elect_one()) {
        NO_UNROLL
        for (int slab = 0; slab < smaller(LOAD_SLOTS, bands * across); slab++)
            request_slab(p, &e->loads, e->scalars, slab_place(at, slab, across), slab);
    }
}

// `index` is a constant, so this only names registers.
DEVICE void pick_slab(Slab *slab, const accum *sums, const TileVectors *vectors, int index,
                      int across) {
    const int band = index / across;
    const int col = index % across * SLAB_N;
    UNROLL
    for (int i = 0; i < ACC_SETS * SLAB_VALUES; i++) {
        const int set = i / SLAB_VALUES;
        const int start = ((band * ACC_SETS + set) * across + index % across) * SLAB_VALUES;
        slab->sums[set][i % SLAB_VALUES] = sums[start + i % SLAB_VALUES];
    }
    UNROLL
    for (int j = 0; j < 2; j++)
        EACH_ROW_INPUT(slab->rows[i][j] = vectors->rows[i][2 * band + j]);
    UNROLL
    for (int j = 0; j < SLAB_COLUMNS; j++)
        EACH_COLUMN_INPUT(slab->columns[i][j] = vectors->columns[i][col / WARP_SIZE + j]);
    slab->first_lane = col % WARP_SIZE;
}

// Registers cannot be indexed at run time, so this jumps to the moves that fetch the slab.
DEVICE void fetch_slab(Slab *slab, const accum *sums, const TileVectors *vectors, int index,
                       int count, int across) {
#define CASE(i)                                        \
    case i:                                            \
        if ((i) < WARP_SLABS && (i) < count) {         \
            pick_slab(slab, sums, vectors, i, across); \
            keep_branch();                             \
        }                                              \
        break;
#define FOUR_CASES(i) CASE(i) CASE((i) + 1) CASE((i) + 2) CASE((i) + 3)
#define SIXTEEN_CASES(i) FOUR_CASES(i) FOUR_CASES((i) + 4) FOUR_CASES((i) + 8) FOUR_CASES((i) + 12)
    switch (index) {
        SIXTEEN_CASES(1)
        SIXTEEN_CASES(17)
        SIXTEEN_CASES(33)
        SIXTEEN_CASES(49)
    default:
        break;
    }
}

// Evaluates all that depends on only the row, or only the column, once for each that a lane holds.
DEVICE void evaluate_vectors(const Epilogue *e, const Slab *slab, real rows[][ROW_VALUES],
                             real columns[][COLUMN_VALUES]) {
    real inputs[OPERAND_CAPACITY];
    UNROLL
    for (int j = 0; j < 2; j++) {
        EACH_ROW_INPUT(inputs[i] = decode(slab->rows[i][j], port.dtype));
        evaluate_row(inputs, e->scalars, rows[j]);
    }
    UNROLL
    for (int j = 0; j < SLAB_COLUMNS; j++) {
        EACH_COLUMN_INPUT(inputs[i] = decode(slab->columns[i][j], port.dtype));
        evaluate_column(inputs, e->scalars, columns[j]);
    }
}

DEVICE void evaluate_slab(const Params *p, const Epilogue *e, const Slab *slab, Place at,
                          u32 loaded, real results[][SLAB_VALUES]) {
    real rows[2][ROW_VALUES];
    real columns[SLAB_COLUMNS][COLUMN_VALUES];
    MAYBE_UNUSED real matrices[OPERAND_CAPACITY][SLAB_VALUES];
    evaluate_vectors(e, slab, rows, columns);
    EACH_MATRIX_INPUT(load_matrix(p, &p->operands[i], port, at, loaded,
                                  input_is_needed(i, e->scalars), matrices[i]));

    real column[2][COLUMN_VALUES];
    UNROLL
    for (int v = 0; v < SLAB_VALUES; v++) {
        const int lane = (slab->first_lane + value_col(v)) % WARP_SIZE;
        UNROLL
        for (int i = 0; i < (COLUMN_INPUTS && v % 4 < 2 ? COLUMN_VALUES : 0); i++)
            column[v % 2][i] = shuffle_real(columns[v / 4 * 8 / WARP_SIZE][i], lane);
        real acc[ACC_SETS];
        real inputs[OPERAND_CAPACITY];
        real outputs[OUTPUT_COUNT];
        UNROLL
        for (int i = 0; i < ACC_SETS; i++)
            acc[i] = from_accumulator(slab->sums[i][v]);
        EACH_MATRIX_INPUT(inputs[i] = matrices[i][v]);
        evaluate_element(acc, inputs, e->scalars, rows[v / 2 % 2], column[v % 2], outputs);
        EACH_OUTPUT(results[i][v] = outputs[i]);
    }
}

DEVICE void finish_slab(const Params *p, Epilogue *e, const Slab *slab, Place warp, int index,
                        int count, int across) {
    const Place at = slab_place(warp, index, across);
    const u32 loaded = TMA_LOADS ? take_slab(&e->loads) : 0;
    if (in_range(p, at)) {
        real results[OUTPUT_COUNT][SLAB_VALUES];
        evaluate_slab(p, e, slab, at, loaded, results);
        store_slab(p, at, e->store_slots + e->next_store, results);
        e->next_store += STORE_SLOT_BYTES;
        if (e->next_store == STORE_SLOTS * STORE_SLOT_BYTES)
            e->next_store = 0;
    }
    if (TMA_LOADS) {
        sync_warp(); // every lane has read the slot
        if (index + LOAD_SLOTS < count && elect_one())
            request_slab(p, &e->loads, e->scalars, slab_place(warp, index + LOAD_SLOTS, across),
                         LOAD_SLOTS - 1);
    }
}

DEVICE void epilogue_run(const Params *p, Epilogue *e, const TileVectors *vectors, Place at,
                         const accum *sums, int bands, int across) {
    const int count = bands * across;
    Slab slab;
    if (!ROLLED) {
        UNROLL
        for (int index = 0; index < count; index++) {
            pick_slab(&slab, sums, vectors, index, across);
            finish_slab(p, e, &slab, at, index, count, across);
        }
        return;
    }
    // One copy of the epilogue compiles far sooner.
    pick_slab(&slab, sums, vectors, 0, across);
    NO_UNROLL
    for (int index = 0; index < count; index++) {
        finish_slab(p, e, &slab, at, index, count, across);
        fetch_slab(&slab, sums, vectors, index + 1, count, across);
    }
}

// Shared memory must outlast the stores that read it.
DEVICE void epilogue_close(void) {
    if (TMA_STORES && elect_one())
        tma_store_wait(0);
}
