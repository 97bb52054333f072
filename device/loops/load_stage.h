// How the Hopper kernel's producer asks TMA for a stage. A lone thread runs about one instruction
// in four clocks, and a small tile's step could be over in 200. So it calls loads_of once for a
// tile, to work out all that is the same for every step, and then load_stage for each step.
#ifndef TW_DEVICE_LOOPS_LOAD_STAGE_H
#define TW_DEVICE_LOOPS_LOAD_STAGE_H

#include "device/loops/bricks.h"
#include "device/loops/ragged.h"

// Factor 0 is A, and the others are Bs. A line is a row of A or a column of B.
enum { FEEDS = PACKED ? 2 : 1 + ACC_SETS };

typedef enum { TO_L2, TO_STAGE } Reach; // Whether a load only prefetches, or fills a stage.

// This CTA's share of one factor of a tile.
typedef struct {
    const TensorMap *map;
    int batch[BATCH_DIMS];
    int first;   // The share's first line, as the map counts.
    int wanted;  // The lines to cover from there. It is 0 or less if they are all past the edge.
    int box;     // The lines in one box.
    u32 address; // Where the share lies in the ring's first layer.
    u32 lines;   // The lines of a layer that land in this CTA, whichever CTAs ask for them.
} Feed;

typedef struct {
    Place tile;
    Feed feeds[FEEDS];
    int k;     // Where the tile's K starts, as the maps count.
    u32 bytes; // The bytes of a step that land in this CTA, also those that a peer asks for.
} Loads;

DEVICE int tile_lines(int factor) {
    return factor == 0 ? TILE_M : TILE_N;
}

DEVICE int is_mn_major(int factor) {
    return factor == 0 ? A_MN_MAJOR : B_MN_MAJOR;
}

// Whether the factor's lines are cut into groups. It is then K-major.
DEVICE int is_ragged(int factor) {
    return RAGGED == (factor == 0 ? RAGGED_M : RAGGED_N);
}

// The CTAs of a cluster that need the same lines. A row of them shares A, and a column shares B.
DEVICE int multicast_ctas(int factor) {
    return factor == 0 ? CLUSTER_N : CLUSTER_M;
}

// A bit for the rank of each of those CTAs. Ranks run down a cluster's columns.
DEVICE u32 multicast_ranks(int factor) {
    const u32 first_column = (1U << CLUSTER_M) - 1;
    const u32 first_row = ((1U << CLUSTER) - 1) / first_column;
    return factor == 0 ? first_row << cluster_rank() % CLUSTER_M
                       : first_column << cluster_rank() / CLUSTER_M * CLUSTER_M;
}

// A share of a K-major factor is one box. Of any other, the CTAs take boxes in turn.
//
// TMA fills what lies past an edge with zeros, so a remainder of K needs no code. But a line of
// zeros takes it five times as long as a real one. So we skip a box that lies wholly past M or N,
// and cut a K-major one short at the edge with the edge's own map. The stage keeps stale data past
// there, which reaches only sums that are never stored.
DEVICE Feed feed_of(const Params *p, int factor, Place tile) {
    const int is_a = factor == 0;
    const int start = is_a ? tile.row : tile.col;
    const int left = greater((is_a ? row_end(p, tile) : col_end(p, tile)) - start, 0);
    const int has_boxes = is_a ? !GATHERS_A && !PACKED : !GATHERS_B;
    const int live = has_boxes ? smaller(left, tile_lines(factor)) : 0;
    const int box = is_mn_major(factor) ? BOX_SIDE : tile_lines(factor) / multicast_ctas(factor);
    const int line = box * (is_a ? cluster_rank() / CLUSTER_M : cluster_rank() % CLUSTER_M);
    const DevicePort *part = later_part(p, factor, start);
    const TensorMap *whole = part ? &part->map : &p->factor_maps[factor].whole;
    Feed feed;
    feed.first = start + line - (part ? part->bound : 0);
    feed.wanted = is_ragged(factor) ? ragged_lines(live - line, box) : live - line;
    const int is_short = !is_mn_major(factor) && feed.wanted < box;
    feed.map = is_short ? &p->factor_maps[factor].edge : whole;
    feed.box = is_short && is_ragged(factor) ? short_box_lines(box) : box;
    feed.address = layer_address(0, 0) + (is_a ? 0 : A_BYTES + (u32)(factor - 1) * B_BYTES) +
                   (u32)line * SWIZZLE_BYTES;
    feed.lines = (u32)(is_mn_major(factor) ? (live + BOX_SIDE - 1) & -BOX_SIDE : live);
    if (is_ragged(factor))
        feed.lines = ragged_share_lines(live, tile_lines(factor), multicast_ctas(factor));
    map_batch(&p->factors[factor], tile, feed.batch);
    return feed;
}

DEVICE Loads loads_of(const Params *p, const Work *work) {
    Loads loads;
    loads.tile = tile_place(p, work->tile, cluster_rank());
    loads.k = p->k_origin + k_start(loads.tile);
    loads.bytes = PACKED ? (u32)(live_bricks(p, loads.tile) * brick_bytes(coding())) : 0;
    UNROLL
    for (int factor = 0; factor < FEEDS; factor++) {
        loads.feeds[factor] = feed_of(p, factor, loads.tile);
        loads.bytes += loads.feeds[factor].lines * LAYERS * SWIZZLE_BYTES;
    }
    return loads;
}

// Where one layer of a step comes from, and where it goes.
typedef struct {
    Reach reach;
    int k;
    u32 offset; // Its bytes from the start of the ring.
    u32 barrier;
} Delivery;

// Asks TMA for the box that starts `line` lines into a share.
DEVICE void load_box(const Params *p, const Feed *feed, int factor, int line, Delivery layer) {
    const int inner = is_mn_major(factor) ? feed->first + line : layer.k;
    const int outer = is_mn_major(factor) ? layer.k : feed->first + line;
    const int *batch = BATCHED ? feed->batch : (const int *)0;
    const u64 policy = factor == 0 ? p->a_policy : p->b_policy;
    const u32 to = feed->address + layer.offset + (u32)line * SWIZZLE_BYTES;
    if (layer.reach == TO_L2)
        tma_prefetch(feed->map, inner, outer, batch, policy);
    else if (multicast_ctas(factor) == 1)
        tma_load(to, feed->map, inner, outer, batch, layer.barrier, policy);
    else
        tma_multicast(to, feed->map, inner, outer, batch, layer.barrier, policy,
                      multicast_ranks(factor));
}

DEVICE void load_share(const Params *p, const Feed *feed, int factor, Delivery layer) {
    if (is_ragged(factor)) {
        NO_UNROLL
        for (int line = 0; line < feed->wanted; line += feed->box)
            load_box(p, feed, factor, line, layer);
        return;
    }
    UNROLL
    for (int line = 0; line < tile_lines(factor); line += multicast_ctas(factor) * feed->box)
        if (line < feed->wanted)
            load_box(p, feed, factor, line, layer);
}

// This does not wait for the loads: the stage's full barrier counts their bytes as they land.
DEVICE void load_stage(const Params *p, const Loads *loads, u32 step, u32 stage, Reach reach) {
    if (reach == TO_STAGE)
        barrier_arrive_expect(full_barrier(stage), loads->bytes);
    if (PACKED)
        load_bricks(p, loads->tile, step, stage, reach == TO_L2);
    UNROLL
    for (u32 i = 0; i < LAYERS; i++) {
        const Delivery layer = {reach, loads->k + (int)(step * LAYERS + i) * LAYER_K,
                                (stage * LAYERS + i) * LAYER_BYTES, full_barrier(stage)};
        UNROLL
        for (int factor = 0; factor < FEEDS; factor++)
            load_share(p, &loads->feeds[factor], factor, layer);
    }
}

#endif
