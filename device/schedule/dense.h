// The scheduler: which tiles, and which stretch of K in each, a cluster computes. A cluster is a
// cluster of CTAs, and a tile here is the cluster's. The host includes this file too.
//
// The first `split_tiles` tiles are laid end to end, and their steps of K are cut evenly into
// `pieces`. The other tiles are dealt out whole. That one rule gives
//
//   data-parallel   no split tiles
//   split-K         a whole number of pieces for each split tile
//   Stream-K        one piece for each cluster, wherever the cuts fall
#ifndef TW_DEVICE_SCHEDULE_DENSE_H
#define TW_DEVICE_SCHEDULE_DENSE_H

#include "device/types.h"

// Division by a launch constant, as a multiplication. Exact for dividends under 2^31.
typedef struct {
    u32 value;
    u32 multiplier;
    u32 shift;
} Divisor;

DEVICE u32 divide(u32 dividend, Divisor by) {
    return (u32)((u64)dividend * by.multiplier >> by.shift);
}

// Divides *index, and returns the remainder: the next digit of a mixed-radix number.
DEVICE u32 take_digit(u32 *index, Divisor radix) {
    const u32 rest = divide(*index, radix);
    const u32 digit = *index - rest * radix.value;
    *index = rest;
    return digit;
}

typedef struct {
    u32 clusters;
    u32 tiles;     // of all batch entries
    Divisor steps; // of K, in a tile

    u32 split_tiles;
    Divisor pieces;
    u32 piece_steps; // the split steps over the pieces,
    u32 extra_steps; // and the remainder

    // Tiles are numbered down the columns of one stripe of rows after another, so that those in
    // flight at once form a squarish patch, and find each other's operands in L2.
    u32 columns;
    u32 whole_stripes;
    Divisor entry_tiles;
    Divisor stripe_tiles;
    Divisor stripe_rows;
    Divisor last_stripe_rows;
} Partition;

typedef struct {
    u32 tile;
    u32 first_step;
    u32 end_step;
    u32 piece; // if the tile is split: the slot for this work's partial sums
    // A whole tile may as well begin this far into K, and wrap round. It then keeps pace with the
    // clusters that began together with this one, and shares their operands in L2.
    u32 rotation;
} Work;

typedef struct {
    u32 piece;
    u32 low; // the steps of the piece that are still to do
    u32 high;
    u32 done;
    u32 next_tile;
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
    return cursor;
}

// A piece is walked backwards, tile by tile. So the one partial sum that a cluster owes to a later
// cluster comes first, and the tile for which it needs earlier clusters' sums comes last. It also
// keeps the clusters near each other in K, since each begins at the start of a tile.
DEVICE int next_work(const Partition *p, Cursor *cursor, Work *work) {
    work->piece = cursor->piece;
    work->rotation = 0;
    if (cursor->high == cursor->low) {
        work->tile = cursor->next_tile;
        work->first_step = 0;
        work->end_step = p->steps.value;
        cursor->next_tile += p->clusters;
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
    u32 entry; // in the batch
    u32 row;   // counted in tiles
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
