// The scheduler as the kernels see it, whether the product is dense or grouped.
//
//     open_schedule  must come first in a grouped kernel
//     first_cursor   gives this CTA's Cursor
//     take_work      gives its next Work, or returns 0 when there is none
//     tile_place     turns a work's tile into rows and columns
//
// Main loops and the epilogue ask row_end, col_end, k_start and k_end for their bounds. These need
// only Params, and any thread may call them.
#ifndef TW_DEVICE_SCHEDULE_PLACE_H
#define TW_DEVICE_SCHEDULE_PLACE_H

#include "device/schedule/grouped.h"

enum { CLUSTER = CLUSTER_M * CLUSTER_N };

// Which CTA of its cluster this is.
DEVICE int cluster_rank(void) {
    return block_index() % CLUSTER;
}

// Every warp calls this, and a barrier of the whole CTA must follow. The kernel before may still be
// writing the offsets, so a grouped kernel cannot find its first tile until that has ended.
DEVICE void open_schedule(const Params *p, int is_planner) {
    if (RAGGED && is_planner) {
        wait_for_previous_kernel();
        plan_groups(p);
    }
}

DEVICE u32 split_tile_count(const Params *p) {
    return FIXUP == FIXUP_NONE ? 0 : RAGGED ? header(OWN_SPLIT_TILES) : p->partition.split_tiles;
}

DEVICE u32 whole_tile_count(const Params *p) {
    return (RAGGED ? header(OWN_TILES) : p->partition.tiles) - split_tile_count(p);
}

DEVICE Cursor first_cursor(const Params *p) {
    const u32 cluster = (u32)block_index() / CLUSTER;
    return RAGGED ? first_group_work(cluster) : first_work(&p->partition, cluster);
}

DEVICE int take_work(const Params *p, Cursor *cursor, Work *work) {
    return RAGGED ? next_group_work(p, cursor, work) : next_work(&p->partition, cursor, work);
}

// The step of K to load, for a step of the work.
DEVICE u32 loaded_step(const Params *p, const Work *work, u32 step) {
    return RAGGED ? step : rotated_step(&p->partition, work, step);
}

// The first row and column of a tile, of a warp's part of it, or of a slab.
typedef struct {
    int row;
    int col;
    int batch[BATCH_DIMS]; // A group is an entry of the first batch dimension.
    int start;             // Where the group starts and ends, along the size that is ragged.
    int end;
} Place;

// The part of a cluster's tile that falls to its CTA of that rank.
DEVICE Place tile_place(const Params *p, u32 tile, int rank) {
    TileIndex index =
        RAGGED & AXES_MN ? locate_group_tile(p, tile) : locate_tile(&p->partition, tile);
    Place at;
    at.start = RAGGED ? boundary(index.entry).position : 0;
    at.end = RAGGED ? boundary(index.entry + 1).position : 0;
    at.row = ((int)index.row * CLUSTER_M + rank % CLUSTER_M) * TILE_M;
    at.col = ((int)index.column * CLUSTER_N + rank / CLUSTER_M) * TILE_N;
    at.row += RAGGED == RAGGED_M ? at.start : 0;
    at.col += RAGGED == RAGGED_N ? at.start : 0;
    UNROLL
    for (int i = 0; i < BATCH_DIMS; i++)
        at.batch[i] = BATCHED && !RAGGED ? (int)take_digit(&index.entry, p->batch[i]) : 0;
    at.batch[0] += RAGGED ? (int)index.entry : 0;
    return at;
}

// These give the ends of the rows, of the columns and of K in the product that a place belongs to.
// That is the whole product, or else one group.
DEVICE int row_end(const Params *p, Place at) {
    return RAGGED == RAGGED_M ? at.end : p->m;
}

DEVICE int col_end(const Params *p, Place at) {
    return RAGGED == RAGGED_N ? at.end : p->n;
}

DEVICE int k_end(const Params *p, Place at) {
    return RAGGED == RAGGED_K ? at.end : p->k;
}

// Where a tile's first step starts. It is before the group's own start unless K_GRAIN divides that.
DEVICE int k_start(Place at) {
    return RAGGED == RAGGED_K ? at.start & -K_GRAIN : 0;
}

#endif
