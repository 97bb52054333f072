// Where a tile lies in the product, and where the product ends around it.
//
// tile_place turns the scheduler's number for a tile into rows and columns. Main loops and the
// epilogue ask row_end, col_end and k_end for their bounds. These need only Params, and any thread
// may call them.
#ifndef TW_DEVICE_SCHEDULE_PLACE_H
#define TW_DEVICE_SCHEDULE_PLACE_H

#include "device/params.h"
#include "device/ptx/base.h"
#include "device/variant.h"

enum { CLUSTER = CLUSTER_M * CLUSTER_N };

// The first row and column of a tile, of a warp's part of it, or of a slab.
typedef struct {
    int row;
    int col;
    int batch[BATCH_DIMS];
} Place;

// The part of a cluster's tile that falls to its CTA of that rank.
DEVICE Place tile_place(const Params *p, u32 tile, int rank) {
    TileIndex index = locate_tile(&p->partition, tile);
    Place at;
    at.row = ((int)index.row * CLUSTER_M + rank % CLUSTER_M) * TILE_M;
    at.col = ((int)index.column * CLUSTER_N + rank / CLUSTER_M) * TILE_N;
    UNROLL
    for (int i = 0; i < BATCH_DIMS; i++)
        at.batch[i] = BATCHED ? (int)take_digit(&index.entry, p->batch[i]) : 0;
    return at;
}

// These three give the end of the rows, of the columns and of K in the product that a place belongs
// to. In a dense product they are its own sizes, wherever the place is.
DEVICE int row_end(const Params *p, MAYBE_UNUSED Place at) {
    return p->m;
}

DEVICE int col_end(const Params *p, MAYBE_UNUSED Place at) {
    return p->n;
}

DEVICE int k_end(const Params *p, MAYBE_UNUSED Place at) {
    return p->k;
}

#endif
