// The scheduler of a dense product: which tiles, and which stretch of K in each, a cluster
// computes. A tile here is a whole cluster's, and a kernel without clusters counts each CTA as one.
//
//     first_work   gives a cluster's Cursor
//     next_work    gives its next Work, or returns 0 when there is none
//     locate_tile  says where in the result a tile lies
//
// These need only the Partition that the host has made. They are plain arithmetic, so any thread
// may call them, and threads agree on the schedule without talking. The host includes this file
// too.
//
// If the tiles do not divide evenly among the clusters, some SMs idle at the end. So the first
// `split_tiles` tiles are laid end to end, and their steps of K are cut evenly into `pieces`. The
// other tiles are dealt out whole. That one rule gives
//
//     data-parallel   no split tiles
//     split-K         a whole number of pieces for each split tile
//     Stream-K        one piece for each cluster, wherever the cuts fall
#ifndef TW_DEVICE_SCHEDULE_DENSE_H
#define TW_DEVICE_SCHEDULE_DENSE_H

#include "device/types.h"

// A piece of fewer steps saves less time than its partial sum costs.
enum { SHORTEST_PIECE = 4 };

// A load of a partial sum takes long, so a warp starts those of several pieces together, as far as
// its registers allow. `vectors` is how many each lane loads for one piece.
#define PIECES_AT_ONCE(vectors) ((vectors) < 8 ? 8 / (vectors) : 1)

// A GPU has no instruction that divides integers. So the host turns each divisor into a multiplier
// and a shift, which are exact for dividends under 2^31.
typedef struct {
    u32 value;
    u32 multiplier;
    u32 shift;
} Divisor;

DEVICE u32 divide(u32 dividend, Divisor by) {
    return (u32)((u64)dividend * by.multiplier >> by.shift);
}

// Divides *index by `radix`, and returns the remainder. Repeated calls turn a flat index into
// coordinates, the fastest first.
DEVICE u32 take_digit(u32 *index, Divisor radix) {
    const u32 rest = divide(*index, radix);
    const u32 digit = *index - rest * radix.value;
    *index = rest;
    return digit;
}

typedef struct {
    u32 clusters;  // The clusters in the launch.
    u32 tiles;     // The tiles of all batch entries together.
    Divisor steps; // The steps of K in one tile.

    u32 split_tiles;
    Divisor pieces;
    u32 piece_steps; // The steps of all split tiles, divided by `pieces` and rounded down.
    u32 extra_steps; // The remainder of that division, which is spread over the pieces.

    // Tiles in one row share A, and tiles in one column share B. So the tiles that run at the same
    // time should form a squarish patch, in which they find each other's factors in L2. We cut the
    // rows of tiles into stripes, and number the tiles down the columns of one stripe after
    // another.
    u32 columns;              // The columns of tiles.
    u32 whole_stripes;        // The stripes that have all `stripe_rows` rows.
    Divisor entry_tiles;      // The tiles in one batch entry.
    Divisor stripe_tiles;     // The tiles in a whole stripe.
    Divisor stripe_rows;      // The rows of tiles in a whole stripe.
    Divisor last_stripe_rows; // The rows of tiles in a last, shorter stripe.
} Partition;

// One run of a main loop: the steps of one tile from `first_step` up to `end_step`.
typedef struct {
    u32 tile;
    u32 first_step;
    u32 end_step;
    u32 piece; // If the tile is split, this chooses the slot for the work's partial sums.
    // A whole tile's steps can be summed in any order, so it may begin this many steps into K and
    // wrap round. It then keeps pace with the clusters that are still on their first tile, and
    // shares their factors in L2.
    u32 rotation;
} Work;

// How far a cluster has come. It does its pieces first, and then its whole tiles.
typedef struct {
    u32 piece;
    u32 low;         // The piece's first step, counted through all the split tiles.
    u32 high;        // The end of the piece's steps that are still to do.
    u32 done;        // The steps of the piece that are done.
    u32 next_tile;   // The cluster's next unsplit tile.
    u32 whole_tiles; // The unsplit tiles that it has taken.
} Cursor;

DEVICE u32 piece_start(const Partition *p, u32 piece) {
    return piece * p->piece_steps + divide(piece * p->extra_steps, p->pieces);
}

DEVICE void enter_piece(const Partition *p, Cursor *cursor, u32 piece) {
    const int exists = p->split_tiles > 0 && piece < p->pieces.value;
    cursor->piece = piece;
    cursor->done = 0;
    cursor->low = exists ? piece_start(p, piece) : 0;
    cursor->high = exists ? piece_start(p, piece + 1) : 0;
}

DEVICE Cursor first_work(const Partition *p, u32 cluster) {
    Cursor cursor;
    enter_piece(p, &cursor, cluster);
    cursor.next_tile = p->split_tiles + cluster;
    cursor.whole_tiles = 0;
    return cursor;
}

// A piece may cover the end of one tile and the start of another. The cluster that has a tile's end
// needs the other clusters' sums for it, and should not have to wait. So a piece is walked
// backwards, tile by tile: the sum that this cluster owes comes first, and the tile for which it
// needs others' sums comes last. That also keeps the clusters near each other in K, since each
// begins at the start of a tile.
DEVICE int next_work(const Partition *p, Cursor *cursor, Work *work) {
    work->piece = cursor->piece;
    work->rotation = 0;
    if (cursor->high == cursor->low) {
        work->tile = cursor->next_tile;
        work->first_step = 0;
        work->end_step = p->steps.value;
        cursor->next_tile += p->clusters;
        cursor->whole_tiles++;
        return work->tile < p->tiles;
    }
    work->tile = divide(cursor->high - 1, p->steps);
    const u32 tile_start = work->tile * p->steps.value;
    work->first_step = cursor->low > tile_start ? cursor->low - tile_start : 0;
    work->end_step = cursor->high - tile_start;
    const u32 steps = work->end_step - work->first_step;
    if (steps == p->steps.value && cursor->done < steps)
        work->rotation = cursor->done;
    cursor->done += steps;
    cursor->high -= steps;
    if (cursor->high == cursor->low)
        enter_piece(p, cursor, cursor->piece + p->clusters);
    return 1;
}

// The step of K to load, for a step of the work.
DEVICE u32 rotated_step(const Partition *p, const Work *work, u32 step) {
    const u32 ahead = step + work->rotation;
    return ahead < p->steps.value ? ahead : ahead - p->steps.value;
}

// Whether `piece`, which is work->piece or an earlier one, begins after the tile does.
DEVICE int piece_starts_inside(const Partition *p, u32 piece, const Work *work) {
    return piece_start(p, piece) > work->tile * p->steps.value;
}

typedef struct {
    u32 entry; // The index in the batch.
    u32 row;   // The row and the column are counted in tiles.
    u32 column;
} TileIndex;

DEVICE TileIndex locate_tile(const Partition *p, u32 tile) {
    TileIndex index;
    index.entry = tile;
    u32 stripe = take_digit(&index.entry, p->entry_tiles);
    u32 column = take_digit(&stripe, p->stripe_tiles);
    const Divisor rows = stripe < p->whole_stripes ? p->stripe_rows : p->last_stripe_rows;
    index.row = stripe * p->stripe_rows.value + take_digit(&column, rows);
    // Odd stripes run backwards, and so begin on the columns of B that are still in L2.
    index.column = stripe % 2 ? p->columns - 1 - column : column;
    return index;
}

#endif
