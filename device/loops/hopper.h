// The Hopper kernel. One CTA stays on each SM and works through its share of the tiles.
//
//     producer: one thread         a ring of STAGES stages         consumers: whole warpgroups
//     asks TMA for A and B   -->   in shared memory          -->   multiply them with wgmma,
//                                  full -->      <-- empty         then run the epilogue
//
// The ring keeps turning from one tile to the next, so loads go on during an epilogue. The
// consumers form one team, or two that take tiles in turn (ping-pong): then the tensor cores go on
// during an epilogue too. The CTAs of a cluster each load a share of the operand that they have in
// common, and TMA delivers it to them all.
#ifndef TW_DEVICE_LOOPS_HOPPER_H
#define TW_DEVICE_LOOPS_HOPPER_H

#include "device/epilogue/epilogue.h"
#include "device/micro/ring.h"
#include "device/micro/wgmma.h"
#include "device/schedule/fixup.h"
#include "device/schedule/place.h"

enum {
    LAYER_K = SWIZZLE_BYTES / FACTOR_SIZE,
    CONSUMER_WARPS = TEAMS * TILE_WARPS,
    // Small tiles wait for DRAM. For large ones, more prefetches only hold up the first loads.
    PREFETCHED_STEPS = TILE_M * TILE_N <= 64 * 128 ? 4 : 1
};

DEVICE u32 turn_barrier(int team) {
    return shared_base() + TURN_BARRIERS_OFFSET + (u32)team * BARRIER_BYTES;
}

DEVICE int cluster_rank(void) {
    return block_index() % CLUSTER;
}

// ---- The producer ----

typedef enum { TO_L2, TO_STAGE } Reach;

// How this CTA loads one operand of a tile.
typedef struct {
    Reach reach;
    u64 policy;
    int first;  // row of A, or column of B
    int extent; // of the tile
    int live;   // how much of that lies inside the matrix
    int mn_major;
    int multicast_ctas; // CTAs that need the same lines
    int share;          // which of them this is
    u32 ranks;          // and their ranks, as bits
} Feed;

DEVICE void load_box(const Feed *feed, const TensorMap *map, const int *batch, u32 to, int inner,
                     int outer, u32 barrier) {
    if (feed->reach == TO_L2)
        tma_prefetch(map, inner, outer, batch, feed->policy);
    else if (feed->multicast_ctas == 1)
        tma_load(to, map, inner, outer, batch, barrier, feed->policy);
    else
        tma_multicast(to, map, inner, outer, batch, barrier, feed->policy, feed->ranks);
}

// TMA fills what lies past an edge with zeros, so a remainder of K needs no code. But a line of
// zeros takes it five times as long as a real one. So lines past M and N are left as they were:
// they reach only results that are never stored.
DEVICE void load_share(const Feed *feed, const DeviceTensor *from, const TensorMap *edge_map,
                       Place tile, u32 to, int k, u32 barrier) {
    int coordinates[BATCH_DIMS];
    const int *batch = map_batch(from, tile, coordinates);
    const TensorMap *map = &from->map;
    if (!feed->mn_major) {
        const int lines = feed->extent / feed->multicast_ctas;
        const int line = feed->share * lines;
        if (line < feed->live)
            load_box(feed, line + lines <= feed->live ? map : edge_map, batch,
                     to + (u32)line * SWIZZLE_BYTES, k, feed->first + line, barrier);
        return;
    }
    UNROLL
    for (int i = 0; i < feed->extent; i += feed->multicast_ctas * BOX_SIDE) {
        const int line = i + feed->share * BOX_SIDE;
        if (line < feed->live)
            load_box(feed, map, batch, to + (u32)line * SWIZZLE_BYTES, feed->first + line, k,
                     barrier);
    }
}

// The lines that all the multicast_ctas together bring, for one layer.
DEVICE u32 feed_lines(const Feed *feed) {
    const int live = feed->live > 0 ? feed->live : 0;
    return (u32)(feed->mn_major ? (live + BOX_SIDE - 1) & -BOX_SIDE : live);
}

DEVICE void load_stage(const Params *p, Place tile, u32 step, u32 stage, Reach reach) {
    const int down = cluster_rank() % CLUSTER_M;
    const int across = cluster_rank() / CLUSTER_M;
    const u32 first_column = (1U << CLUSTER_M) - 1; // as bits, by rank
    const u32 first_row = ((1U << CLUSTER) - 1) / first_column;
    const Feed a = {reach,
                    p->a_policy,
                    tile.row,
                    TILE_M,
                    smaller(row_end(p, tile) - tile.row, TILE_M),
                    A_MN_MAJOR,
                    CLUSTER_N,
                    across,
                    first_row << down};
    const Feed b = {reach,
                    p->b_policy,
                    tile.col,
                    TILE_N,
                    smaller(col_end(p, tile) - tile.col, TILE_N),
                    B_MN_MAJOR,
                    CLUSTER_M,
                    down,
                    first_column << across * CLUSTER_M};

    // The barrier counts all that lands in this CTA, whoever asked for it.
    const u32 lines = feed_lines(&a) + ACC_SETS * feed_lines(&b);
    if (reach == TO_STAGE)
        barrier_arrive_expect(full_barrier(stage), lines * LAYERS * SWIZZLE_BYTES);
    UNROLL
    for (int layer = 0; layer < LAYERS; layer++) {
        const int k = p->k_origin + ((int)step * LAYERS + layer) * LAYER_K;
        const u32 to = layer_address(stage, layer);
        load_share(&a, &p->factors[0], &p->edge_maps[0], tile, to, k, full_barrier(stage));
        UNROLL
        for (u32 set = 0; set < ACC_SETS; set++)
            load_share(&b, &p->factors[1 + set], &p->edge_maps[1 + set], tile,
                       to + A_BYTES + set * B_BYTES, k, full_barrier(stage));
    }
}

DEVICE void produce(const Params *p) {
    Ring ring = {0, 1}; // every stage starts empty
    Cursor cursor = first_work(&p->partition, (u32)block_index() / CLUSTER);
    Work work;
    int more = next_work(&p->partition, &cursor, &work);
    Place tile = tile_place(p, work.tile, cluster_rank());
    // DRAM would idle while the previous kernel ends.
    const int ahead = more ? smaller((int)(work.end_step - work.first_step), PREFETCHED_STEPS) : 0;
    NO_UNROLL
    for (u32 step = work.first_step; step < work.first_step + (u32)ahead; step++)
        load_stage(p, tile, rotated_step(&p->partition, &work, step), 0, TO_L2);
    wait_for_previous_kernel();
    let_next_kernel_start();
    while (more) {
        NO_UNROLL
        for (u32 step = work.first_step; step < work.end_step; step++) {
            barrier_wait(empty_barrier(ring.stage), ring.phase);
            load_stage(p, tile, rotated_step(&p->partition, &work, step), ring.stage, TO_STAGE);
            ring_advance(&ring);
        }
        more = next_work(&p->partition, &cursor, &work);
        tile = tile_place(p, work.tile, cluster_rank());
    }
    if (CLUSTER > 1)
        await_releases(ring);
}

// ---- The consumers ----

DEVICE void pass_turn(int team) {
    if (TEAMS > 1 && lane_index() == 0)
        barrier_arrive(turn_barrier(1 - team));
}

// Keeps one stage's wgmmas queued behind another's, so that the tensor cores never run dry.
// A loop that might run no step would leave the sums unset, and ptxas may then serialise wgmma.
DEVICE void main_loop(Ring *ring, u32 steps, int team, int first_band, accum *sums) {
    u32 previous = 0;
    u32 step = 0;
    UNROLL
    for (int i = 0; i < (WGMMA_NEEDS_ZEROS ? WARP_SUMS : 0); i++)
        sums[i] = 0;
    NO_UNROLL
    do {
        barrier_wait(full_barrier(ring->stage), ring->phase);
        multiply_stage(sums, ring->stage, first_band, BANDS, step > 0);
        wgmma_wait(1);
        if (step > 0)
            release_stage(previous, lane_index());
        previous = ring->stage;
        ring_advance(ring);
    } while (++step < steps);
    pass_turn(team);
    wait_for_sums(sums, BANDS);
    release_stage(previous, lane_index());
}

// The tensor cores sum fp8 products in only about 14 bits. So each stage is summed alone and then
// added in f32, while another warpgroup has the tensor cores.
DEVICE void promoting_main_loop(Ring *ring, u32 steps, int team, int first_band, accum *sums) {
    accum stage_sums[MMA_SUMS];
    UNROLL
    for (int i = 0; i < WARP_SUMS; i++)
        sums[i] = 0;
    NO_UNROLL
    for (u32 step = 0; step < steps; step++) {
        barrier_wait(full_barrier(ring->stage), ring->phase);
        UNROLL
        for (int band = 0; band < BANDS; band++) {
            multiply_stage(stage_sums, ring->stage, first_band + band, 1, 0);
            wait_for_sums(stage_sums, 1);
            if (band == BANDS - 1)
                release_stage(ring->stage, lane_index());
            UNROLL
            for (int i = 0; i < MMA_SUMS; i++)
                sums[band * MMA_SUMS + i] += stage_sums[i];
        }
        ring_advance(ring);
    }
    pass_turn(team);
}

DEVICE void consume(const Params *p, int consumer) {
    const int team = TEAMS == 1 ? 0 : consumer / TILE_WARPS;
    const int warp = consumer - team * TILE_WARPS;
    Ring ring = {0, 0};
    Cursor cursor = first_work(&p->partition, (u32)block_index() / CLUSTER);
    Work work;
    Epilogue epilogue;
    wait_for_previous_kernel();
    epilogue_open(p, &epilogue, consumer);

    for (u32 turn = 0; next_work(&p->partition, &cursor, &work); turn++) {
        const u32 steps = work.end_step - work.first_step;
        if (turn % TEAMS != (u32)team) {
            ring_skip(&ring, steps);
            continue;
        }
        const Place at = warp_place(tile_place(p, work.tile, cluster_rank()), warp);
        const int finishes = finishes_tile(p, &work);
        TileVectors vectors;
        accum sums[WARP_SUMS];
        if (finishes)
            epilogue_prepare(p, &epilogue, &vectors, at, BANDS, SLABS_ACROSS);
        // Each turn waits for the one before it. Turn 0 finds parity 1 ended on a fresh barrier.
        if (TEAMS > 1)
            barrier_wait(turn_barrier(team), (turn + 3) / 2 % 2);
        if (PROMOTE)
            promoting_main_loop(&ring, steps, team, warp / INTERLEAVED_WARPS * BANDS, sums);
        else
            main_loop(&ring, steps, team, warp / INTERLEAVED_WARPS * BANDS, sums);
        exchange_sums(p, &work, at, cluster_rank(), warp, sums);
        if (finishes)
            epilogue_run(p, &epilogue, &vectors, at, sums, BANDS, SLABS_ACROSS);
    }
    epilogue_close();
}

// ---- The kernel ----

// This touches no tensor, so it can overlap the end of the previous kernel.
DEVICE void set_up(const Params *p, int warp) {
    if (warp == 0 && elect_one()) {
        UNROLL
        for (u32 stage = 0; stage < STAGES; stage++) {
            barrier_init(full_barrier(stage), 1);
            barrier_init(empty_barrier(stage), TILE_WARPS * CLUSTER);
        }
        UNROLL
        for (int team = 0; team < TEAMS; team++)
            barrier_init(turn_barrier(team), TILE_WARPS);
        fence_barrier_init();
    }
    if (warp == CONSUMER_WARPS && elect_one()) {
        tma_prefetch_map(&p->factors[0].map);
        tma_prefetch_map(&p->factors[1].map);
        if (!A_MN_MAJOR && p->m % (TILE_M / CLUSTER_N) != 0)
            tma_prefetch_map(&p->edge_maps[0]);
        if (!B_MN_MAJOR && p->n % (TILE_N / CLUSTER_M) != 0)
            tma_prefetch_map(&p->edge_maps[1]);
        EACH_OUTPUT(if (uses_tma(port)) tma_prefetch_map(&p->ports[i].map));
    }
    sync_block();
    if (CLUSTER > 1)
        sync_cluster_relaxed();
}

KERNEL(MAIN_KERNEL, Params, CTA_THREADS, CTAS_PER_SM) {
    const int warp = warp_index();
    set_up(&params, warp);
    if (warp >= CONSUMER_WARPS) {
        if (MOVE_REGISTERS)
            give_up_registers(PRODUCER_REGISTERS);
        if (warp == CONSUMER_WARPS && elect_one())
            produce(&params);
    } else {
        if (MOVE_REGISTERS)
            take_registers(CONSUMER_REGISTERS);
        consume(&params, warp);
    }
}

#endif
