// The second kernel of a deep split. One owner would take too long to read dozens of partial
// tiles, so here every slab of every split tile gets a warp of its own.

enum {
    SLAB_VECTORS = SLAB_VALUES / VECTOR_SUMS,
    // The loads of several pieces fly together, since their latency is all that this kernel costs.
    PIECES_AT_ONCE = (32 + ACC_SETS * SLAB_VECTORS - 1) / (ACC_SETS * SLAB_VECTORS)
};

DEVICE void sum_pieces(const Params *p, u32 tile, int rank, int warp, int slab, accum *sums) {
    const u32 count = p->partition.pieces.value / p->partition.split_tiles;
    const int first_vector =
        (slab / SLABS_ACROSS * ACC_SETS * SLABS_ACROSS + slab % SLABS_ACROSS) * SLAB_VECTORS;
    UNROLL
    for (int i = 0; i < ACC_SETS * SLAB_VALUES; i++)
        sums[i] = 0;
    NO_UNROLL
    for (u32 done = 0; done < count; done += PIECES_AT_ONCE) {
        Vector vectors[PIECES_AT_ONCE][ACC_SETS * SLAB_VECTORS];
        UNROLL
        for (u32 j = 0; j < PIECES_AT_ONCE; j++) {
            const u32 slot = partial_slot(tile * count + done + j, rank, warp);
            UNROLL
            for (int i = 0; i < ACC_SETS * SLAB_VECTORS; i++) {
                const int vector =
                    i / SLAB_VECTORS * SLABS_ACROSS * SLAB_VECTORS + i % SLAB_VECTORS;
                const Vector zero = {{0, 0, 0, 0}};
                vectors[j][i] = zero;
                if (done + j < count)
                    vectors[j][i] =
                        global_load_vector(partial_address(p, slot, first_vector + vector));
            }
        }
        UNROLL
        for (int j = 0; j < PIECES_AT_ONCE; j++) {
            UNROLL
            for (int i = 0; i < ACC_SETS * SLAB_VECTORS; i++)
                add_vector(sums + i * VECTOR_SUMS, vectors[j][i]);
        }
    }
}

// A block is one warp, so that a few hundred slabs reach every SM.
KERNEL(FINISH_KERNEL, Params, WARP_SIZE, 1) {
    const Params *p = &params;
    const int slab = block_index() % (BANDS * SLABS_ACROSS);
    const int warps = block_index() / (BANDS * SLABS_ACROSS);
    const int warp = warps % TILE_WARPS;
    const int rank = warps / TILE_WARPS % CLUSTER;
    const u32 tile = (u32)(warps / TILE_WARPS / CLUSTER);
    const Place at = slab_place(warp_place(tile_place(p, tile, rank), warp), slab, SLABS_ACROSS);

    let_next_kernel_start();
    wait_for_previous_kernel();
    if (!in_range(p, at))
        return;
    Epilogue epilogue;
    TileVectors vectors;
    accum sums[ACC_SETS * SLAB_VALUES];
    epilogue_open(p, &epilogue, 0);
    epilogue_prepare(p, &epilogue, &vectors, at, 1, 1);
    sum_pieces(p, tile, rank, warp, slab, sums);
    epilogue_run(p, &epilogue, &vectors, at, sums, 1, 1);
    epilogue_close();
}
