// The portable kernel, for every GPU from Ampere on. It is made of the micro-kernels in micro/.
//
// Every warp both copies and multiplies. While it multiplies one stage of a ring in shared memory,
// cp.async fills the others. The copies run STAGES - 1 steps ahead, from one tile into the next, so
// they go on during an epilogue. Likewise each slice of a stage is loaded into registers while the
// slice before it is multiplied.

enum {
    SLICES = TILE_K / SLICE_K, // an even number
    // Copies are spread over a step, unless the very next step needs them.
    COPY_PARTS = ALIGNED_INPUTS && STAGES > 2 ? SLICES - 1 : 1
};

// A stage holds a tile of A, then one of each B. It is known by its address.
DEVICE u32 first_stage(void) {
    return shared_base() + STAGES_OFFSET;
}

DEVICE u32 next_stage(u32 stage) {
    return stage == first_stage() + (STAGES - 1) * LAYER_BYTES ? first_stage()
                                                               : stage + LAYER_BYTES;
}

DEVICE Tile a_tile(u32 stage) {
    return swizzled_tile(stage, TILE_M, A_MN_MAJOR);
}

DEVICE Tile b_tile(u32 stage, int set) {
    return swizzled_tile(stage + A_BYTES + (u32)set * B_BYTES, TILE_N, B_MN_MAJOR);
}

// ---- Copying ----

// The step that is to be copied next. This follows the scheduler on its own.
typedef struct {
    Cursor cursor;
    u32 stage;
    int k;
    int end_k;
    int rows; // from the tile's first to the end of the matrix
    int cols;
    const char *a;
    const char *b[ACC_SETS];
} Feed;

// Past the last work there are no rows or columns, so copies read nothing.
DEVICE void feed_next_work(const Params *p, Feed *feed) {
    Work work;
    const int exists = next_work(&p->partition, &feed->cursor, &work);
    const Place at = tile_place(p, exists ? work.tile : 0, 0);
    feed->k = (int)work.first_step * TILE_K;
    feed->end_k = (int)work.end_step * TILE_K;
    feed->rows = exists ? p->m - at.row : 0;
    feed->cols = exists ? p->n - at.col : 0;
    feed->a = element_address(&p->a, at.batch, at.row, feed->k);
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        feed->b[set] = element_address(&p->b[set], at.batch, at.col, feed->k);
}

DEVICE void copy_operand(Tile to, const Operand *operand, const char *data, int rows, int depth,
                         u32 part, u32 parts) {
    const Source from = {data, operand->row, operand->col, rows, depth};
    if (ALIGNED_INPUTS)
        copy_aligned(to, from, (u32)thread_index(), part, parts);
    else
        copy_tile(to, from, (u32)thread_index());
}

DEVICE void copy_step(const Params *p, const Feed *feed, u32 part, u32 parts) {
    const int depth = p->k - feed->k;
    copy_operand(a_tile(feed->stage), &p->a, feed->a, feed->rows, depth, part, parts);
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        copy_operand(b_tile(feed->stage, set), &p->b[set], feed->b[set], feed->cols, depth, part,
                     parts);
}

DEVICE void feed_advance(const Params *p, Feed *feed) {
    feed->stage = next_stage(feed->stage);
    feed->k += TILE_K;
    feed->a += TILE_K * p->a.col;
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        feed->b[set] += TILE_K * p->b[set].col;
    if (feed->k == feed->end_k)
        feed_next_work(p, feed);
}

// After this the next stage is whole, and no warp will read the one before it again.
DEVICE void await_stage(void) {
    copy_async_wait(STAGES - 2);
    sync_block();
}

// ---- Multiplying ----

DEVICE void load_slice(Fragments *fragments, u32 stage, u32 slice) {
    const Seat seat = thread_seat((u32)thread_index());
    load_a(fragments, a_tile(stage), seat, slice);
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        load_b(fragments, set, b_tile(stage, set), seat, slice);
}

// `stage` is whole when this begins, and again when it ends.
DEVICE void main_loop(const Params *p, Feed *feed, u32 *stage, u32 steps, accum *sums) {
    Fragments fragments[2];
    load_slice(&fragments[0], *stage, 0);
    UNROLL
    for (int i = 0; i < LANE_SUMS; i++)
        sums[i] = 0;
    NO_UNROLL
    do {
        UNROLL
        for (u32 slice = 0; slice < SLICES; slice++) {
            // The last slice is in registers by now, so its product hides the change of stage.
            if (slice == SLICES - 1) {
                copy_async_commit();
                await_stage();
                *stage = next_stage(*stage);
            }
            load_slice(&fragments[(slice + 1) % 2], *stage, (slice + 1) % SLICES);
            if (slice < COPY_PARTS)
                copy_step(p, feed, slice, COPY_PARTS);
            multiply_fragments(sums, &fragments[slice % 2]);
        }
        feed_advance(p, feed);
    } while (--steps > 0);
}

// ---- The kernel ----

KERNEL(MAIN_KERNEL, Params, THREADS, CTAS_PER_SM) {
    const Params *p = &params;
    const int warp = warp_index();
    Cursor cursor = first_work(&p->partition, (u32)block_index());
    u32 stage = first_stage();
    Feed feed;
    feed.cursor = cursor;
    feed.stage = stage;
    feed_next_work(p, &feed);

    wait_for_previous_kernel();
    let_next_kernel_start();
    NO_UNROLL
    for (int i = 0; i < STAGES - 1; i++) {
        copy_step(p, &feed, 0, 1);
        copy_async_commit();
        feed_advance(p, &feed);
    }
    Epilogue epilogue;
    epilogue_open(p, &epilogue, warp);
    await_stage();

    Work work;
    while (next_work(&p->partition, &cursor, &work)) {
        const Place at = warp_place(tile_place(p, work.tile, 0), warp);
        const int finishes = finishes_tile(p, &work);
        TileVectors vectors;
        accum sums[WARP_SUMS];
        if (finishes)
            epilogue_prepare(p, &epilogue, &vectors, at, BANDS, SLABS_ACROSS);
        main_loop(p, &feed, &stage, work.end_step - work.first_step, sums);
        exchange_sums(p, &work, at, 0, warp, sums);
        if (finishes)
            epilogue_run(p, &epilogue, &vectors, at, sums, BANDS, SLABS_ACROSS);
    }
    epilogue_close();
    copy_async_wait(0);
}
