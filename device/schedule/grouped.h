// The scheduler of a grouped product. It keeps dense.h's rule: the first tiles are laid end to end
// and cut evenly into pieces, and the others are dealt out whole. The tiles are numbered group
// after group, so the clusters that run together share a few groups' weights in L2.
//
// Only the GPU knows the groups' sizes, so what a Partition would say of them is worked out here,
// and kept in the header of the table of groups. One whole warp calls plan_groups. After a barrier,
// any thread may call the rest, and threads agree on the schedule without talking.
#ifndef TW_DEVICE_SCHEDULE_GROUPED_H
#define TW_DEVICE_SCHEDULE_GROUPED_H

#include "device/schedule/group_table.h"

// The words of the header. Each means what a Partition's field of that name does.
typedef enum {
    OWN_TILES,
    OWN_SPLIT_TILES,
    OWN_PIECES,
    OWN_PIECE_STEPS,
    OWN_EXTRA_STEPS
} HeaderWord;

DEVICE u32 header_address(HeaderWord word) {
    return shared_base() + GROUPS_OFFSET + (u32)word * (u32)sizeof(u32);
}

DEVICE u32 header(HeaderWord word) {
    return (u32)shared_load(header_address(word), sizeof(u32));
}

// ---- Tiles and their steps ----
//
// Partition.entry_tiles is the number of tiles that one unit crosses. With a ragged K that is all
// of a group's tiles. Otherwise it is those along the side that is not ragged.

// A tile's steps, among those of all tiles laid end to end.
typedef struct {
    u32 start;
    u32 steps;
} Stretch;

DEVICE Stretch tile_stretch(const Params *p, u32 tile) {
    Stretch stretch = {tile * p->partition.steps.value, p->partition.steps.value};
    if (RAGGED == RAGGED_K) {
        u32 group = tile;
        const u32 within = take_digit(&group, p->partition.entry_tiles);
        const u32 before = boundary(group).units;
        stretch.steps = boundary(group + 1).units - before;
        stretch.start = before * p->partition.entry_tiles.value + within * stretch.steps;
    }
    return stretch;
}

DEVICE u32 tile_with_step(const Params *p, u32 step) {
    if (RAGGED != RAGGED_K)
        return divide(step, p->partition.steps);
    const Divisor group_tiles = p->partition.entry_tiles;
    const u32 first = find_group(p, divide(step, group_tiles)) * group_tiles.value;
    const Stretch stretch = tile_stretch(p, first);
    return first + (step - stretch.start) / stretch.steps;
}

// This is locate_tile for groups of rows, each of which has its own number of tiles. `entry` is the
// group, and the row and column count from its start.
DEVICE TileIndex locate_group_tile(const Params *p, u32 tile) {
    const Divisor across = p->partition.entry_tiles;
    TileIndex index;
    index.entry = find_group(p, divide(tile, across));
    const u32 before = boundary(index.entry).units;
    const int units = greater((int)(boundary(index.entry + 1).units - before), 1);
    const int rows = RAGGED == RAGGED_M ? units : (int)across.value;
    const u32 columns = RAGGED == RAGGED_N ? (u32)units : across.value;
    const u32 stripe_rows = (u32)smaller((int)p->partition.stripe_rows.value, rows);
    const u32 within = tile - before * across.value;
    const u32 stripe = within / (stripe_rows * columns);
    const u32 rest = within - stripe * stripe_rows * columns;
    const int rows_left = rows - (int)(stripe * stripe_rows);
    const u32 height = (u32)greater(smaller(rows_left, (int)stripe_rows), 1);
    index.row = stripe * stripe_rows + rest % height;
    index.column = stripe % 2 ? columns - 1 - rest / height : rest / height;
    return index;
}

// ---- Sharing them out ----

// As the host does for a dense product, this splits the last, partial wave together with one full
// wave. But with a ragged K one group's tiles may be a large part of a cluster's share, and whoever
// was dealt one more of those would end long after the rest. Then all tiles are split.
DEVICE u32 tiles_to_split(const Params *p, u32 tiles, u32 units, u32 longest) {
    const u32 clusters = p->partition.clusters;
    if (FIXUP == FIXUP_NONE || p->partition.split_tiles == 0)
        return 0;
    if (RAGGED == RAGGED_K && longest > units * p->partition.entry_tiles.value / clusters / 4)
        return tiles;
    return tiles % clusters == 0 ? 0 : (u32)smaller((int)tiles, (int)(tiles % clusters + clusters));
}

DEVICE void plan_groups(const Params *p) {
    const u32 longest = (u32)build_group_table(p);
    sync_warp();
    if (lane_index() != 0)
        return;
    const u32 units = boundary(group_count(p)).units;
    const u32 tiles =
        RAGGED == RAGGED_K ? p->partition.tiles : units * p->partition.entry_tiles.value;
    int split_tiles = (int)tiles_to_split(p, tiles, units, longest);
    const Stretch last = tile_stretch(p, (u32)greater(split_tiles - 1, 0));
    const u32 steps = last.start + last.steps;
    // An owner waits for every piece that starts inside its tile, so none may be empty.
    const int worthwhile = greater((int)steps / SHORTEST_PIECE, split_tiles);
    const int pieces = greater(smaller((int)p->partition.pieces.value, worthwhile), 1);
    // With fewer pieces than this, fewer clusters would work than with no split.
    if (pieces < smaller(split_tiles, (int)p->partition.clusters))
        split_tiles = 0;
    shared_store(header_address(OWN_TILES), tiles, sizeof(u32));
    shared_store(header_address(OWN_SPLIT_TILES), (u32)split_tiles, sizeof(u32));
    shared_store(header_address(OWN_PIECES), (u32)pieces, sizeof(u32));
    shared_store(header_address(OWN_PIECE_STEPS), steps / (u32)pieces, sizeof(u32));
    shared_store(header_address(OWN_EXTRA_STEPS), steps % (u32)pieces, sizeof(u32));
}

DEVICE u32 group_piece_start(u32 piece) {
    return piece * header(OWN_PIECE_STEPS) + piece * header(OWN_EXTRA_STEPS) / header(OWN_PIECES);
}

// A cluster has one piece at most.
DEVICE Cursor first_group_work(u32 cluster) {
    const u32 split_tiles = FIXUP == FIXUP_NONE ? 0 : header(OWN_SPLIT_TILES);
    Cursor cursor = {cluster, 0, 0, 0, split_tiles + cluster, 0};
    if (split_tiles > 0 && cluster < header(OWN_PIECES)) {
        cursor.low = group_piece_start(cluster);
        cursor.high = group_piece_start(cluster + 1);
    }
    return cursor;
}

// The piece is walked backwards, for the reason that next_work gives.
DEVICE int next_group_work(const Params *p, Cursor *cursor, Work *work) {
    const Work nothing = {0, 0, 0, cursor->piece, 0};
    *work = nothing;
    if (FIXUP == FIXUP_NONE || cursor->high == cursor->low) {
        if (cursor->next_tile >= header(OWN_TILES))
            return 0;
        work->tile = cursor->next_tile;
        work->end_step = tile_stretch(p, work->tile).steps;
        cursor->next_tile += p->partition.clusters;
        cursor->whole_tiles++;
        return 1;
    }
    work->tile = tile_with_step(p, cursor->high - 1);
    const u32 tile_start = tile_stretch(p, work->tile).start;
    work->first_step = cursor->low > tile_start ? cursor->low - tile_start : 0;
    work->end_step = cursor->high - tile_start;
    cursor->high = tile_start + work->first_step;
    return 1;
}

#endif
