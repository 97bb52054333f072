// The kernel for a matrix times a few vectors, on any GPU. Each element of A is used only a few
// times, so neither shared memory nor the tensor cores would save anything. Threads load elements
// straight into registers, whatever their alignment, and each keeps some partial dot products.
//
// The threads form a grid, of K_THREADS along K by ROW_THREADS down the tile, in which neighbours
// read neighbouring elements of A. A tile is one slab wide. A pass walks along K once, and makes
// the sums of DOT_COLUMNS of the tile's columns.
//
// This file offers MAIN_KERNEL, at its end. Every thread multiplies, and the first TILE_WARPS warps
// then run the epilogue. It needs only the addresses and strides in Params, and no tensor map.
#ifndef TW_DEVICE_LOOPS_DOT_H
#define TW_DEVICE_LOOPS_DOT_H

#include "device/convert.h"
#include "device/epilogue/epilogue.h"
#include "device/schedule/fixup.h"
#include "device/schedule/place.h"

enum {
    ROW_THREADS = CTA_THREADS / K_THREADS,
    THREAD_ROWS = TILE_M / ROW_THREADS,
    THREAD_K = STEP_K / K_THREADS,
    THREAD_COLUMNS = ACC_SETS * DOT_COLUMNS,
    // The difference in index between one thread and the next that shares its row.
    K_SPACING = A_MN_MAJOR ? ROW_THREADS : 1,
    // How many of the threads that share a row are in one warp.
    K_LANES = K_THREADS / WARP_SPLITS
};

DEVICE int thread_row(void) {
    const u32 thread = (u32)thread_index();
    return (int)(A_MN_MAJOR ? thread % ROW_THREADS : thread / K_THREADS);
}

DEVICE u32 thread_k(void) {
    return (u32)thread_index() / K_SPACING % K_THREADS;
}

// ---- Arithmetic, in the accumulator's type ----

DEVICE accum factor(u64 bits, int dtype) {
    if (dtype == S8)
        return (accum)(signed char)bits;
    return (accum)decode(TF32 ? tf32_bits((u32)bits) : bits, dtype);
}

// Integer sums wrap round on overflow, as the tensor cores' do.
DEVICE accum multiply_add(accum a, accum b, accum sum) {
    if (ACC_DTYPE == S32)
        return (accum)(int)((u32)(int)a * (u32)(int)b + (u32)(int)sum);
    if (ACC_DTYPE == F32)
        return (accum)f32_fma((float)a, (float)b, (float)sum);
    return (accum)fma((double)a, (double)b, (double)sum);
}

DEVICE u64 sum_bits(accum sum) {
    return ACC_DTYPE == S32 ? (u32)(int)sum : encode((real)sum, ACC_DTYPE);
}

DEVICE accum add_bits(accum sum, u64 bits) {
    return multiply_add(ACC_DTYPE == S32 ? (accum)(int)bits : (accum)decode(bits, ACC_DTYPE), 1,
                        sum);
}

// ---- A pass ----

// Where a thread reads next: in each of its rows of A, and then in each of its columns of the Bs.
typedef struct {
    const char *lines[THREAD_ROWS + THREAD_COLUMNS];
    int k_left; // The elements of K from there to the end of the work.
} Reader;

DEVICE const DeviceTensor *line_factor(const Params *p, int line) {
    return line < THREAD_ROWS ? &p->factors[0]
                              : &p->factors[1 + (line - THREAD_ROWS) / DOT_COLUMNS];
}

DEVICE int line_size(int line) {
    return (line < THREAD_ROWS ? A_BITS : B_BITS) / 8;
}

// The bytes between a line's neighbours along K. Where the compiler knows this, a step's loads use
// constant offsets and need no arithmetic.
DEVICE s64 k_stride(const Params *p, int line) {
    const int is_contiguous = line < THREAD_ROWS ? A_ALONG_K : B_ALONG_K;
    return is_contiguous ? line_size(line) : line_factor(p, line)->col;
}

// A row or column past the matrix's edge reads the last real one instead, so that the loop needs no
// test for it. Its sums are never used.
DEVICE Reader begin_pass(const Params *p, const Work *work, Place at) {
    const int k = (int)(work->first_step * STEP_K + thread_k());
    const int is_last = work->end_step == p->partition.steps.value;
    Reader reader;
    reader.k_left = (is_last ? k_end(p, at) : (int)work->end_step * STEP_K) - k;
    UNROLL
    for (int i = 0; i < THREAD_ROWS + THREAD_COLUMNS; i++) {
        const int index =
            i < THREAD_ROWS ? smaller(at.row + thread_row() + i * ROW_THREADS, row_end(p, at) - 1)
                            : smaller(at.col + (i - THREAD_ROWS) % DOT_COLUMNS, col_end(p, at) - 1);
        reader.lines[i] = element_address(line_factor(p, i), at.batch, index, k);
    }
    return reader;
}

// A thread stalls only when it uses a loaded value. So all of a step's loads come before its first
// multiplication, and their waits overlap.
DEVICE void multiply_step(const Params *p, Reader *reader, accum sums[][THREAD_COLUMNS]) {
    u64 bits[THREAD_K][THREAD_ROWS + THREAD_COLUMNS];
    UNROLL
    for (int j = 0; j < THREAD_K; j++) {
        UNROLL
        for (int i = 0; i < THREAD_ROWS + THREAD_COLUMNS; i++) {
            bits[j][i] = 0;
            if (j * K_THREADS < reader->k_left)
                bits[j][i] = global_load_ahead(reader->lines[i], line_size(i));
            reader->lines[i] += K_THREADS * k_stride(p, i);
        }
    }
    reader->k_left -= STEP_K;
    UNROLL
    for (int j = 0; j < THREAD_K; j++) {
        UNROLL
        for (int i = 0; i < THREAD_ROWS * THREAD_COLUMNS; i++) {
            const int row = i / THREAD_COLUMNS;
            const int col = i % THREAD_COLUMNS;
            sums[row][col] =
                multiply_add(factor(bits[j][row], A_DTYPE),
                             factor(bits[j][THREAD_ROWS + col], B_DTYPE), sums[row][col]);
        }
    }
}

// ---- Adding up the threads' sums: in each warp by shuffles, and then through shared memory ----

DEVICE u32 warp_sum_address(u32 warp, int set, int row, int col) {
    const u32 index = ((warp * ACC_SETS + (u32)set) * TILE_N + (u32)col) * TILE_M + (u32)row;
    return shared_base() + SPLIT_SUMS_OFFSET + index * (u32)sizeof(accum);
}

// Adds up `sum` over the lanes of this warp that share a row. Each of them gets the total.
DEVICE accum sum_lanes(accum sum) {
    UNROLL
    for (int apart = K_SPACING; apart < K_SPACING * K_LANES; apart *= 2) {
        const u64 bits = sum_bits(sum);
        const int other = lane_index() ^ apart;
        const u64 high = sizeof sum > 4 ? shuffle((u32)(bits >> 32), other) : 0;
        sum = add_bits(sum, high << 32 | shuffle((u32)bits, other));
    }
    return sum;
}

DEVICE void run_pass(const Params *p, Reader reader, u32 steps, int first_col) {
    accum sums[THREAD_ROWS][THREAD_COLUMNS] = {{0}};
    NO_UNROLL
    do
        multiply_step(p, &reader, sums);
    while (--steps > 0);
    UNROLL
    for (int i = 0; i < THREAD_ROWS * THREAD_COLUMNS; i++) {
        const int row = i / THREAD_COLUMNS;
        const int col = i % THREAD_COLUMNS;
        const accum sum = sum_lanes(sums[row][col]);
        if (thread_k() % K_LANES == 0)
            shared_store(warp_sum_address(thread_k() / K_LANES, col / DOT_COLUMNS,
                                          thread_row() + row * ROW_THREADS,
                                          first_col + col % DOT_COLUMNS),
                         sum_bits(sum), sizeof sum);
    }
}

// Adds up the warp splits' sums for one of the warps that run the epilogue. They end in the lanes
// where a matrix instruction would have left them, which is what the epilogue expects.
DEVICE void gather_sums(const Params *p, Place at, int warp, accum *sums) {
    UNROLL
    for (int i = 0; i < WARP_SUMS; i++) {
        const int value = i % SLAB_VALUES;
        // No pass wrote the columns past the matrix's edge, so those read the last real one.
        const int row = (warp * BANDS + i / SLAB_VALUES / ACC_SETS) * SLAB_M + value_row(value);
        const int col = smaller(value_col(value), col_end(p, at) - at.col - 1);
        sums[i] = 0;
        UNROLL
        for (u32 from = 0; from < WARP_SPLITS; from++) {
            const u32 address = warp_sum_address(from, i / SLAB_VALUES % ACC_SETS, row, col);
            sums[i] = add_bits(sums[i], shared_load(address, sizeof(accum)));
        }
    }
}

// ---- The kernel ----

KERNEL(MAIN_KERNEL, Params, CTA_THREADS, CTAS_PER_SM) {
    const Params *p = &params;
    const int warp = warp_index();
    const int has_slab = warp < TILE_WARPS;
    Cursor cursor = first_cursor(p);
    // All that comes before the wait overlaps the end of the previous kernel.
    Work work;
    int more = take_work(p, &cursor, &work);
    Place tile = tile_place(p, work.tile, 0);
    Reader reader = begin_pass(p, &work, tile);
    UNROLL
    for (int i = 0; i < THREAD_ROWS; i++)
        if (more && reader.k_left > 0)
            global_prefetch(reader.lines[i]);

    wait_for_previous_kernel();
    let_next_kernel_start();
    Epilogue epilogue;
    epilogue_open(p, &epilogue, warp);

    while (more) {
        const Place at = warp_place(tile, warp);
        const int finishes = has_slab && finishes_tile(p, &work);
        TileVectors vectors;
        if (finishes)
            epilogue_prepare(p, &epilogue, &vectors, at, BANDS, 1);
        NO_UNROLL
        for (int col = 0;; reader = begin_pass(p, &work, tile)) {
            run_pass(p, reader, work.end_step - work.first_step, col);
            col += DOT_COLUMNS;
            tile.col += DOT_COLUMNS;
            if (col == TILE_N || tile.col >= col_end(p, tile))
                break;
        }
        sync_block();
        if (has_slab) {
            accum sums[WARP_SUMS];
            gather_sums(p, at, warp, sums);
            exchange_sums(p, &work, at, 0, warp, sums);
            if (finishes)
                epilogue_run(p, &epilogue, &vectors, at, sums, BANDS, 1);
        }
        more = take_work(p, &cursor, &work);
        if (more) {
            tile = tile_place(p, work.tile, 0);
            reader = begin_pass(p, &work, tile);
            sync_block(); // The next pass must not overwrite sums that a warp is still reading.
        }
    }
}

#endif
