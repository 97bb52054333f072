// The portable kernel, for every GPU from Ampere on. It is made of the micro-kernels in micro/.
//
// A load from global memory takes hundreds of clocks, so loads must start long before their use.
// Every warp both copies and multiplies. While it multiplies one stage of a ring in shared memory,
// cp.async fills the others. The copies run STAGES - 1 steps ahead, from one tile into the next, so
// they go on during an epilogue. Likewise each slice of a stage is loaded into registers while the
// slice before it is multiplied.
//
// A small result has too few tiles to keep many loads in flight. There a step covers more of K, and
// the warps form WARP_SPLITS sets, the warp splits, which each multiply their own part of it.
//
// This file offers MAIN_KERNEL, at its end, and every thread runs all of it. It needs only the
// addresses and strides in Params, and no tensor map.
#ifndef TW_DEVICE_LOOPS_PORTABLE_H
#define TW_DEVICE_LOOPS_PORTABLE_H

#include "device/epilogue/epilogue.h"
#include "device/loops/brick_tile.h"
#include "device/loops/gather_tile.h"
#include "device/loops/relay.h"
#include "device/loops/scale_slices.h"
#include "device/micro/copy.h"
#include "device/micro/product.h"
#include "device/schedule/fixup.h"
#include "device/schedule/place.h"

enum {
    WARP_SPLIT_K = TILE_K / WARP_SPLITS,
    WARP_SPLIT_THREADS = TILE_WARPS * WARP_SIZE,
    SLICES = WARP_SPLIT_K / SLICE_K, // It is even, since two sets of fragments take turns.
    // A step's copies are started a few at a time, between the slices. With only two stages the
    // very next step needs them, so they all start at once.
    COPY_PARTS = STAGES > 2 ? SLICES - 1 : 1,
    // A gathered or packed factor is all copied when its step starts, as one of unknown alignment
    // is.
    A_COPY_ALIGN = GATHERS_A ? 0 : A_ALIGN,
    B_COPY_ALIGN = GATHERS_B || PACKED ? 0 : B_ALIGN
};

// A stage holds a tile of A, then one of each B. It is known by its address.
DEVICE u32 first_stage(void) {
    return shared_base() + STAGES_OFFSET;
}

DEVICE u32 next_stage(u32 stage) {
    return stage == first_stage() + (STAGES - 1) * LAYER_BYTES ? first_stage()
                                                               : stage + LAYER_BYTES;
}

DEVICE Tile staged_a(u32 stage) {
    return a_tile(stage, SWIZZLED);
}

DEVICE Tile staged_b(u32 stage, int set) {
    return b_tile(stage + A_BYTES + (u32)set * B_BYTES, SWIZZLED);
}

// ---- Copying ----

// The step that is to be copied next. The copies run ahead of the multiplications, perhaps in a
// later tile, so they have their own cursor in the schedule.
typedef struct {
    Cursor cursor;
    u32 thread;
    u32 stage;
    u32 steps;  // The steps of this work that are still to be copied.
    int rows;   // The rows from the tile's first to the end of A.
    int cols;   // The columns from the tile's first to the end of B.
    int k_left; // The elements from this step's first to the end of K.
    const char *a;
    const char *b[ACC_SETS];
    Place at; // Only a gather or an unpacking needs it.
} Feed;

// Past the last work there are no rows or columns, so copies read nothing.
DEVICE void feed_next_work(const Params *p, Feed *feed) {
    Work work;
    if (!take_work(p, &feed->cursor, &work)) {
        feed->steps = ~0U;
        feed->rows = feed->cols = 0;
        return;
    }
    const Place at = tile_place(p, work.tile, 0);
    const int k = k_start(at) + (int)work.first_step * TILE_K;
    feed->at = at;
    feed->steps = work.end_step - work.first_step;
    feed->k_left = k_end(p, at) - k;
    feed->rows = row_end(p, at) - at.row;
    feed->cols = col_end(p, at) - at.col;
    feed->a = factor_address(p, 0, at.batch, GATHERS_A ? 0 : at.row, 0, k);
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        feed->b[set] = factor_address(p, 1 + set, at.batch, GATHERS_B ? 0 : at.col, 0, k);
}

DEVICE Source a_source(const Params *p, const Feed *feed) {
    return tile_source(staged_a(0), feed->a, p->factors[0].row, p->factors[0].col, feed->rows,
                       feed->k_left);
}

DEVICE Source b_source(const Params *p, const Feed *feed, int set) {
    const DeviceTensor *b = &p->factors[1 + set];
    return tile_source(staged_b(0, 0), feed->b[set], b->row, b->col, feed->cols, feed->k_left);
}

// `relays` has one entry for A, and then one for each B.
DEVICE void start_step(const Params *p, const Feed *feed, Relay *relays) {
    if (feed->rows == 0)
        return;
    if (GATHERS_A)
        gather_tile(p, staged_a(feed->stage), a_source(p, feed), feed->at, A_ALIGN, feed->thread);
    else
        start_copy(relays, staged_a(feed->stage), a_source(p, feed), A_ALIGN, feed->thread);
    if (GATHERS_B)
        gather_tile(p, staged_b(feed->stage, 0), b_source(p, feed, 0), feed->at, B_ALIGN,
                    feed->thread);
    UNROLL
    for (int set = GATHERS_B; set < ACC_SETS; set++) {
        const Tile to = staged_b(feed->stage, set);
        if (PACKED)
            unpack_tile(p, to, set, feed->at, p->k - feed->k_left, feed->thread);
        else
            start_copy(relays + 1 + set, to, b_source(p, feed, set), B_ALIGN, feed->thread);
    }
}

DEVICE void copy_step_part(const Params *p, const Feed *feed, u32 part, u32 parts) {
    copy_part(staged_a(feed->stage), a_source(p, feed), A_COPY_ALIGN, feed->thread, part, parts);
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        copy_part(staged_b(feed->stage, set), b_source(p, feed, set), B_COPY_ALIGN, feed->thread,
                  part, parts);
}

DEVICE void finish_step(const Params *p, const Feed *feed, const Relay *relays) {
    copy_async_commit();
    if (feed->rows == 0)
        return;
    finish_copy(relays, staged_a(feed->stage), a_source(p, feed), A_COPY_ALIGN, feed->thread);
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        finish_copy(relays + 1 + set, staged_b(feed->stage, set), b_source(p, feed, set),
                    B_COPY_ALIGN, feed->thread);
}

DEVICE void feed_advance(const Params *p, Feed *feed) {
    feed->stage = next_stage(feed->stage);
    feed->steps--;
    feed->k_left -= TILE_K;
    feed->a += TILE_K * p->factors[0].col;
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        feed->b[set] += TILE_K * p->factors[1 + set].col;
}

// Each step's copies are one commit group, so this waits for the thread's share of the oldest step.
// The barrier then proves two things: all shares of that stage have landed, and every warp has
// finished reading the stage before it, which may now be refilled.
DEVICE void await_stage(void) {
    copy_async_wait(STAGES - 2);
    sync_block();
}

// ---- Multiplying ----

DEVICE u32 own_warp_split(void) {
    return WARP_SPLITS > 1 ? (u32)thread_index() / WARP_SPLIT_THREADS : 0;
}

// The part of a tile that this thread's warp split multiplies. It starts a whole number of the
// swizzle's periods in, so only its address differs from the first part's.
DEVICE Tile warp_split_part(Tile tile) {
    tile.address += own_warp_split() * element_offset(tile, 0, WARP_SPLIT_K);
    return tile;
}

DEVICE void load_slice(Fragments *fragments, u32 stage, u32 slice) {
    const Seat seat = thread_seat((u32)thread_index() - own_warp_split() * WARP_SPLIT_THREADS);
    load_a(fragments, warp_split_part(staged_a(stage)), seat, slice);
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        load_b(fragments, set, warp_split_part(staged_b(stage, set)), seat, slice);
}

// Multiplies one step, and starts the copies of a later one. Both on entry and on return, `*stage`
// has landed and its first slice is in fragments[0].
DEVICE void multiply_stage(const Params *p, Feed *feed, u32 *stage, Fragments *fragments,
                           Scaling *scaling, accum *sums) {
    Relay relays[1 + ACC_SETS];
    start_step(p, feed, relays);
    UNROLL
    for (u32 slice = 0; slice < SLICES - 1; slice++) {
        load_slice(&fragments[(slice + 1) % 2], *stage, slice + 1);
        if (slice < COPY_PARTS)
            copy_step_part(p, feed, slice, COPY_PARTS);
        multiply_slice(p, scaling, slice, &fragments[slice % 2], sums);
    }
    // The last slice is in registers by now, so we can move to the next stage and start loading its
    // first slice. The last slice's product then hides the wait for that load.
    finish_step(p, feed, relays);
    await_stage();
    *stage = next_stage(*stage);
    load_slice(&fragments[0], *stage, 0);
    multiply_slice(p, scaling, SLICES - 1, &fragments[1], sums);
    feed_advance(p, feed);
    await_products(sums);
}

DEVICE void main_loop(const Params *p, Feed *feed, u32 *stage, const Work *work, Place at,
                      accum *sums) {
    u32 steps = work->end_step - work->first_step;
    Scaling scaling;
    scaling.at = at;
    scaling.k = k_start(at) + (int)work->first_step * TILE_K;
    if (RAGGED == RAGGED_K && K_GRAIN > 1 && scaling.k < at.start) {
        sync_block(); // The last main loop ended by reading this stage.
        clear_head(staged_a(*stage), TILE_M, (u32)(at.start - scaling.k));
        UNROLL
        for (int set = 0; set < ACC_SETS; set++)
            clear_head(staged_b(*stage, set), TILE_N, (u32)(at.start - scaling.k));
        sync_block();
    }
    // The compiler would compute the copies' offsets once and hold them in registers for ever. This
    // makes it compute them for each tile, so that the epilogue can use those registers.
    feed->thread = settled_here((u32)thread_index());
    Fragments fragments[2];
    load_slice(&fragments[0], *stage, 0);
    UNROLL
    for (int i = 0; i < LANE_SUMS; i++)
        sums[i] = 0;
    // The feed reaches the end of its work before we do, and must then ask the scheduler for more.
    // The outer loop does that, so the inner one needs no test for it and none of its registers.
    NO_UNROLL
    do {
        const u32 left = feed->steps > steps ? feed->steps - steps : 0;
        steps -= feed->steps - left;
        NO_UNROLL
        do
            multiply_stage(p, feed, stage, fragments, &scaling, sums);
        while (feed->steps > left);
        if (feed->steps == 0)
            feed_next_work(p, feed);
    } while (steps > 0);
    if (PACKED)
        drop_columns(p, at, sums);
    // A vector store needs its values in consecutive registers, which would fix each sum's register
    // bank, perhaps to that of its factors (see micro/fma.h). Adding 0 makes a copy that the stores
    // can use, and leaves the compiler free to place the sums.
    UNROLL
    for (int i = 0; i < (TENSOR_CORES ? 0 : LANE_SUMS); i++)
        sums[i] += 0;
}

// Where a thread of any warp split but the first leaves a vector of its sums.
DEVICE u32 split_sums_address(u32 thread, int vector) {
    const u32 index =
        (u32)vector * (CTA_THREADS - WARP_SPLIT_THREADS) + thread - WARP_SPLIT_THREADS;
    return shared_base() + SPLIT_SUMS_OFFSET + index * VECTOR_BYTES;
}

// Adds the other warp splits' sums to the first's, in order. No barrier is needed at the end: the
// others write here again only after passing the barriers of another main loop.
DEVICE void merge_warp_splits(accum *sums) {
    const u32 thread = (u32)thread_index();
    UNROLL
    for (int i = 0; i < WARP_VECTORS; i++)
        if (own_warp_split() > 0)
            shared_store_vector(split_sums_address(thread, i),
                                vector_from_sums(sums + i * VECTOR_SUMS));
    sync_block();
    if (own_warp_split() > 0)
        return;
    UNROLL
    for (u32 split = 1; split < WARP_SPLITS; split++) {
        UNROLL
        for (int i = 0; i < WARP_VECTORS; i++)
            add_vector(sums + i * VECTOR_SUMS, shared_load_vector(split_sums_address(
                                                   thread + split * WARP_SPLIT_THREADS, i)));
    }
}

// ---- The kernel ----

// Starts the copies of all but one of the stages.
DEVICE void fill_ring(const Params *p, Feed *feed) {
    NO_UNROLL
    for (int i = 0; i < STAGES - 1; i++) {
        Relay relays[1 + ACC_SETS];
        start_step(p, feed, relays);
        if (feed->rows > 0)
            copy_step_part(p, feed, 0, 1);
        finish_step(p, feed, relays);
        feed_advance(p, feed);
        if (feed->steps == 0)
            feed_next_work(p, feed);
    }
}

KERNEL(MAIN_KERNEL, Params, CTA_THREADS, CTAS_PER_SM) {
    const Params *p = &params;
    const int warp = warp_index();
    open_schedule(p, warp == 0);
    if (RAGGED)
        sync_block();
    Cursor cursor = first_cursor(p);
    u32 stage = first_stage();
    Feed feed = {cursor, (u32)thread_index(), stage, 0, 0, 0, 0, 0, {0}, {0, 0, {0}, 0, 0}};
    feed_next_work(p, &feed);
    // All that comes before the wait overlaps the end of the previous kernel.
    Work work;
    int more = take_work(p, &cursor, &work);
    Place at = warp_place(tile_place(p, work.tile, 0), warp);
    prefetch_portion(staged_a(0), a_source(p, &feed), A_COPY_ALIGN, feed.thread);
    prefetch_portion(staged_b(0, 0), b_source(p, &feed, 0), B_COPY_ALIGN, feed.thread);

    wait_for_previous_kernel();
    let_next_kernel_start();
    fill_ring(p, &feed);
    Epilogue epilogue;
    epilogue_open(p, &epilogue, warp);
    await_stage();

    while (more) {
        const int finishes = finishes_tile(p, &work) && own_warp_split() == 0;
        TileVectors vectors;
        accum sums[WARP_SUMS];
        if (finishes)
            epilogue_prepare(p, &epilogue, &vectors, at, BANDS, SLABS_ACROSS);
        main_loop(p, &feed, &stage, &work, at, sums);
        if (WARP_SPLITS > 1)
            merge_warp_splits(sums);
        if (own_warp_split() == 0)
            exchange_sums(p, &work, at, 0, warp, sums);
        if (finishes)
            epilogue_run(p, &epilogue, &vectors, at, sums, BANDS, SLABS_ACROSS);
        more = take_work(p, &cursor, &work);
        if (more)
            at = warp_place(tile_place(p, work.tile, 0), warp);
    }
    epilogue_close();
    copy_async_wait(0);
}

#endif
