// The epilogue: takes a warp's finished sums, slab by slab, through the generated evaluate_
// functions to the outputs. A main loop or a fix-up calls
//
//     epilogue_open     once, after wait_for_previous_kernel
//     epilogue_prepare  for each tile, before the sums are ready, to start its loads
//     epilogue_run      with the sums
//     epilogue_close    once
//
// A whole warp calls each together. Every warp has its own slots of shared memory, and never waits
// for another. The sums are `bands` bands of `across` slabs, both constants. A lane holds them in
// the order [band][set][slab][value], where a set is the sums of one B.
#ifndef TW_DEVICE_EPILOGUE_EPILOGUE_H
#define TW_DEVICE_EPILOGUE_EPILOGUE_H

#include "device/epilogue/load.h"
#include "device/epilogue/program.h"
#include "device/epilogue/store.h"
#include "device/epilogue/update.h"

enum {
    SLABS_ACROSS = WARP_N / SLAB_N,
    WARP_SLABS = BANDS * SLABS_ACROSS,
    WARP_SUMS = BANDS * ACC_SETS * WARP_N / 2, // The sums in each lane.
    // To save registers, lane i holds only columns i, i + 32 and so on of each x[n]. The lanes that
    // need them get them by shuffles.
    WARP_COLUMNS = (WARP_N + WARP_SIZE - 1) / WARP_SIZE,
    SLAB_COLUMNS = (SLAB_N + WARP_SIZE - 1) / WARP_SIZE
};

// What a warp keeps from one tile to the next.
typedef struct {
    real scalars[SCALAR_VALUES];
    LoadRing loads;
    u32 store_slots; // The address of the warp's first slot for outgoing slabs.
    u32 last_store;  // The offset of the slot that it used last, in bytes.
} Epilogue;

// A lane's elements of the x[m] and x[n] inputs for one tile, not yet decoded. The arrays have an
// entry for every port, but those of other ports are never touched and so take no register.
typedef struct {
    u64 rows[PORT_CAPACITY][2 * BANDS];
    u64 columns[PORT_CAPACITY][WARP_COLUMNS];
} TileVectors;

// All that one slab needs from registers.
typedef struct {
    accum sums[ACC_SETS][SLAB_VALUES];
    u64 rows[PORT_CAPACITY][2];
    u64 columns[PORT_CAPACITY][SLAB_COLUMNS];
    int first_lane; // The lane that holds the x[n] of the slab's first column.
} Slab;

// `warp` is this warp's index among all those of the CTA that run epilogues.
DEVICE void epilogue_open(const Params *p, Epilogue *e, int warp) {
    e->store_slots = shared_base() + SLOTS_OFFSET + (u32)warp * WARP_SLOTS_BYTES;
    e->last_store = 0;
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
    EACH_OUTPUT(if (RAGGED & AXES_MN && port.axes == AXES_MN)
                    clear_rest(p, &p->ports[i], port, warp));
    real inputs[PORT_CAPACITY];
    EACH_SCALAR_INPUT(inputs[i] = load_scalar(&p->ports[i].tensor, port));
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

// Where a lane keeps a value of a slab. All the arguments are constants, so this names a register.
DEVICE int sum_index(int slab, int set, int value, int across) {
    return ((slab / across * ACC_SETS + set) * across + slab % across) * SLAB_VALUES + value;
}

// Returns registers[i], where i is `wanted` rounded down to a multiple of `stride`. Registers
// cannot be indexed at run time, and the compiler would move the array to memory. So this looks at
// each.
DEVICE u64 pick(const u64 *registers, int count, int stride, int wanted) {
    u64 picked = registers[0];
    UNROLL
    for (int i = stride; i < count; i += stride) {
        const u64 candidate = registers[i];
        picked = i <= wanted ? candidate : picked;
    }
    return picked;
}

// Collects the registers of the slab numbered `index`. epilogue_run has by now moved its sums to
// the place of the slab numbered `position`, which is a constant.
DEVICE void gather_slab(Slab *slab, const accum *sums, const TileVectors *vectors, int position,
                        int index, int bands, int across) {
    const int col = index % across * SLAB_N;
    UNROLL
    for (int i = 0; i < ACC_SETS * SLAB_VALUES; i++)
        slab->sums[i / SLAB_VALUES][i % SLAB_VALUES] =
            sums[sum_index(position, i / SLAB_VALUES, i % SLAB_VALUES, across)];
    UNROLL
    for (int j = 0; j < 2; j++)
        EACH_ROW_INPUT(slab->rows[i][j] =
                           pick(vectors->rows[i] + j, 2 * bands, 2, index / across * 2));
    UNROLL
    for (int j = 0; j < SLAB_COLUMNS; j++)
        EACH_COLUMN_INPUT(slab->columns[i][j] = pick(vectors->columns[i] + j,
                                                     (across * SLAB_N + WARP_SIZE - 1) / WARP_SIZE,
                                                     SLAB_COLUMNS, col / WARP_SIZE));
    slab->first_lane = col % WARP_SIZE;
}

// Evaluates all that depends on only the row, or only the column, once for each that a lane holds.
DEVICE void evaluate_vectors(const Epilogue *e, const Slab *slab, Place at, real rows[][ROW_VALUES],
                             real columns[][COLUMN_VALUES]) {
    real inputs[PORT_CAPACITY];
    UNROLL
    for (int j = 0; j < 2; j++) {
        EACH_ROW_INPUT(inputs[i] = decode(slab->rows[i][j], port.dtype));
        evaluate_row(at.row + value_row(2 * j), inputs, e->scalars, rows[j]);
    }
    UNROLL
    for (int j = 0; j < SLAB_COLUMNS; j++) {
        EACH_COLUMN_INPUT(inputs[i] = decode(slab->columns[i][j], port.dtype));
        evaluate_column(at.col - slab->first_lane + j * WARP_SIZE + lane_index(), inputs,
                        e->scalars, columns[j]);
    }
}

DEVICE void evaluate_slab(const Params *p, const Epilogue *e, const Slab *slab, Place at,
                          u32 loaded, real results[][SLAB_VALUES]) {
    real rows[2][ROW_VALUES];
    real columns[SLAB_COLUMNS][COLUMN_VALUES];
    MAYBE_UNUSED real matrices[PORT_CAPACITY][SLAB_VALUES];
    evaluate_vectors(e, slab, at, rows, columns);
    EACH_MATRIX_INPUT(load_matrix(p, &p->ports[i].tensor, port, at, loaded,
                                  input_is_needed(i, e->scalars), matrices[i]));

    real carried[SLAB_VALUES][CARRIED_VALUES];
    real column[SLAB_VALUES / 2][COLUMN_VALUES];
    UNROLL
    for (int pass = 0; pass <= LAST_PASS; pass++) {
        UNROLL
        for (int v = 0; v < SLAB_VALUES; v++) {
            const int lane = (slab->first_lane + value_col(v)) % WARP_SIZE;
            real *own = column[v / 4 * 2 + v % 2];
            UNROLL
            for (int i = 0; i < (COLUMN_INPUTS && v % 4 < 2 && pass == 0 ? COLUMN_VALUES : 0); i++)
                own[i] = shuffle_real(columns[v / 4 * 8 / WARP_SIZE][i], lane);
            real acc[ACC_SETS];
            real inputs[PORT_CAPACITY];
            real outputs[OUTPUT_COUNT];
            UNROLL
            for (int i = 0; i < ACC_SETS; i++)
                acc[i] = from_accumulator(slab->sums[i][v]);
            EACH_MATRIX_INPUT(inputs[i] = matrices[i][v]);
            evaluate_element(acc, inputs, e->scalars, rows[v / 2 % 2], own,
                             pass_for(pass, v, carried), outputs);
            EACH_OUTPUT(if (pass == LAST_PASS) results[i][v] = outputs[i]);
        }
        EACH_BLOCK(if (block.pass == pass) reduce_blocks(p, at, block, carried));
    }
}

// Evaluates and stores one slab, and then asks for the inputs of a later one.
DEVICE void finish_slab(const Params *p, Epilogue *e, const Slab *slab, Place warp, int index,
                        int count, int across, Total kept[][2]) {
    const Place at = slab_place(warp, index, across);
    const u32 loaded = TMA_LOADS ? take_slab(&e->loads) : 0;
    if (in_range(p, at)) {
        real results[OUTPUT_COUNT][SLAB_VALUES];
        evaluate_slab(p, e, slab, at, loaded, results);
        // The warp's slots take turns, so that it can fill one while TMA still reads another.
        const u32 before = e->last_store;
        e->last_store =
            before == (STORE_SLOTS - 1) * STORE_SLOT_BYTES ? 0 : before + STORE_SLOT_BYTES;
        const int is_last = index % across == across - 1 || col_end(p, at) - at.col <= SLAB_N;
        const Staged staged = {at, e->store_slots + e->last_store, e->store_slots + before,
                               index % across == 0, is_last};
        store_slab(p, staged, results, kept);
    }
    if (TMA_LOADS) {
        // TMA may refill the slot only once every lane has read it, which takes a proxy fence. If
        // any output leaves by TMA, store_slab has already made one.
        if (!TMA_STORES)
            fence_async_proxy();
        sync_warp();
        if (index + LOAD_SLOTS < count && elect_one())
            request_slab(p, &e->loads, e->scalars, slab_place(warp, index + LOAD_SLOTS, across),
                         LOAD_SLOTS - 1);
    }
}

// Sums live in registers, which a loop cannot index. But an epilogue unrolled over the whole tile
// can take a minute to compile. So the loop has code for only the first RUN_SLABS slabs, and after
// each turn the other sums move up to take their place.
DEVICE void epilogue_run(const Params *p, Epilogue *e, const TileVectors *vectors, Place at,
                         accum *sums, int bands, int across) {
    const int count = bands * across;
    const int run = smaller(count, RUN_SLABS);
    Total kept[OUTPUT_COUNT][2] = {{{0, 0}}};
    if (A_UPDATE_PORT)
        add_update(p, at, sums, bands, across * SLAB_N);
    NO_UNROLL
    for (u32 turn = 0; turn < (u32)(count / run); turn++) {
        UNROLL
        for (int position = 0; position < run; position++) {
            const int index = (int)turn * run + position;
            Slab slab;
            gather_slab(&slab, sums, vectors, position, index, bands, across);
            finish_slab(p, e, &slab, at, index, count, across, kept);
        }
        UNROLL
        for (int i = 0; i < (count - run) * ACC_SETS * SLAB_VALUES; i++) {
            const int slab = i / SLAB_VALUES / ACC_SETS;
            const int set = i / SLAB_VALUES % ACC_SETS;
            sums[sum_index(slab, set, i % SLAB_VALUES, across)] =
                sums[sum_index(slab + run, set, i % SLAB_VALUES, across)];
        }
    }
}

// A CTA loses its shared memory when it exits, so it must wait until TMA has read the last slabs.
DEVICE void epilogue_close(void) {
    if (TMA_STORES && elect_one())
        tma_store_wait(0);
}

#endif
