// The kernel that adds up tiles which are split into many pieces. One owner would take too long to
// read dozens of partial tiles, so here every slab of every split tile gets a warp of its own,
// which adds up the slab and runs its epilogue.
//
// This file offers FINISH_KERNEL, which the host launches after the main kernel, with the same
// Params. It needs every split tile to have the same whole number of pieces.
#ifndef TW_DEVICE_SCHEDULE_FIXUP_KERNEL_H
#define TW_DEVICE_SCHEDULE_FIXUP_KERNEL_H

#include "device/epilogue/epilogue.h"
#include "device/schedule/fixup.h"

enum {
    FINISH_THREADS = EPILOGUE_WARPS * WARP_SIZE,
    SLAB_VECTORS = SLAB_VALUES / VECTOR_SUMS,
    // This kernel's time is nearly all spent waiting for loads. So a lane starts the loads of
    // FINISH_PIECES pieces before it adds any, and their waits overlap.
    VECTORS_AT_ONCE = FINISH_THREADS > 384 ? 16 : 32,
    FINISH_PIECES = (VECTORS_AT_ONCE + ACC_SETS * SLAB_VECTORS - 1) / (ACC_SETS * SLAB_VECTORS)
};

// Adds up one slab over all of a tile's pieces. `rank` and `warp` say who held it in the main
// kernel.
DEVICE void sum_pieces(const Params *p, u32 tile, int rank, int warp, int slab, accum *sums) {
    const u32 count = p->partition.pieces.value / p->partition.split_tiles;
    const int first_vector =
        (slab / SLABS_ACROSS * ACC_SETS * SLABS_ACROSS + slab % SLABS_ACROSS) * SLAB_VECTORS;
    UNROLL
    for (int i = 0; i < ACC_SETS * SLAB_VALUES; i++)
        sums[i] = 0;
    NO_UNROLL
    for (u32 done = 0; done < count; done += FINISH_PIECES) {
        Vector vectors[FINISH_PIECES][ACC_SETS * SLAB_VECTORS];
        UNROLL
        for (u32 j = 0; j < FINISH_PIECES; j++) {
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
        for (int j = 0; j < FINISH_PIECES; j++) {
            UNROLL
            for (int i = 0; i < ACC_SETS * SLAB_VECTORS; i++)
                add_vector(sums + i * VECTOR_SUMS, vectors[j][i]);
        }
    }
}

// Small CTAs would pile up on the first SMs that the main kernel leaves. So this kernel asks for as
// many warps as ran the main kernel's epilogues, and as much shared memory, and its CTAs spread
// over the SMs as those did. Neighbouring slabs go to different CTAs.
KERNEL(FINISH_KERNEL, Params, FINISH_THREADS, 1) {
    enum { TILE_SLABS = CLUSTER * TILE_WARPS * WARP_SLABS };
    const Params *p = &params;
    const int own = warp_index();
    Epilogue epilogue;
    if (!p->holds_next)
        let_next_kernel_start();
    wait_for_previous_kernel();
    epilogue_open(p, &epilogue, own);
    const int slabs = (int)p->partition.split_tiles * TILE_SLABS;
    NO_UNROLL
    for (int i = own * block_count() + block_index(); i < slabs;
         i += EPILOGUE_WARPS * block_count()) {
        const int slab = i % WARP_SLABS;
        const int warp = i / WARP_SLABS % TILE_WARPS;
        const int rank = i / WARP_SLABS / TILE_WARPS % CLUSTER;
        const u32 tile = (u32)(i / TILE_SLABS);
        const Place at =
            slab_place(warp_place(tile_place(p, tile, rank), warp), slab, SLABS_ACROSS);
        if (!in_range(p, at))
            continue;
        TileVectors vectors;
        accum sums[ACC_SETS * SLAB_VALUES];
        epilogue_prepare(p, &epilogue, &vectors, at, 1, 1);
        sum_pieces(p, tile, rank, warp, slab, sums);
        epilogue_run(p, &epilogue, &vectors, at, sums, 1, 1);
    }
    epilogue_close();
}

#endif
