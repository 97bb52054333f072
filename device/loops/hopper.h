// The Hopper kernel. A CTA stays on its SM for the whole launch, and works through its share of the
// tiles. Its threads have two jobs, which go on at the same time:
//
//     producer: one thread         a ring of STAGES stages         consumers: whole warpgroups
//     asks TMA for A and B   -->   in shared memory          -->   multiply them with wgmma,
//                                  full -->      <-- empty         then run the epilogue
//
// The ring keeps turning from one tile to the next, so loads go on during an epilogue. The
// consumers form one team, or two that take tiles in turn (ping-pong): then the tensor cores go on
// during an epilogue too. The CTAs of a cluster each load a share of the factor that they have in
// common, and TMA delivers it to them all.
//
// This file offers MAIN_KERNEL, at its end, where every thread starts. It needs a Params with
// tensor maps of A and the Bs. docs/kernel.md walks through it, and docs/glossary.md has the words.
#ifndef TW_DEVICE_LOOPS_HOPPER_H
#define TW_DEVICE_LOOPS_HOPPER_H

#include "device/epilogue/epilogue.h"
#include "device/loops/bricks.h"
#include "device/loops/gather.h"
#include "device/loops/promote.h"
#include "device/loops/ragged.h"
#include "device/loops/stage_product.h"
#include "device/micro/ring.h"
#include "device/schedule/claim.h"
#include "device/schedule/fixup.h"
#include "device/schedule/place.h"

enum {
    CONSUMER_WARPS = TEAMS * TILE_WARPS,
    B_SETS = PACKED ? 1 : ACC_SETS,
    GATHERERS = ROWS_PORT ? GATHER_WARPS : 0,
    // The steps that the producer asks L2 for before it may load. A small tile's main loop waits
    // for DRAM, so it gains from several. For a large one, more only hold up the first loads.
    PREFETCHED_STEPS = TILE_M * TILE_N <= 64 * 128 ? 4 : 1
};

// The barrier at which a team waits for the other to finish with the tensor cores.
DEVICE u32 turn_barrier(int team) {
    return shared_base() + TURN_BARRIERS_OFFSET + (u32)team * BARRIER_BYTES;
}

// ---- The producer ----

// Whether a load only prefetches into L2, or fills a stage.
typedef enum { TO_L2, TO_STAGE } Reach;

// How this CTA loads one factor of a tile. A line here is a row of A or a column of B.
typedef struct {
    Reach reach;
    u64 policy;         // The cache policy for L2.
    int first;          // The tile's first line.
    int extent;         // The lines in a tile.
    int live;           // How many lie inside the matrix. It is 0 or less for a tile past the edge.
    int mn_major;       // 1 if the factor is contiguous along M or N, and 0 if along K.
    int ragged;         // 1 if the lines are cut into groups.
    int multicast_ctas; // The CTAs of the cluster that need the same lines.
    int share;          // Which of those CTAs this is, and so which lines it asks for.
    u32 ranks;          // A bit for the rank of each of those CTAs.
} Feed;

// Asks TMA for one box. `inner` is its coordinate along the contiguous dimension.
DEVICE void load_box(const Feed *feed, const TensorMap *map, const int *batch, u32 to, int inner,
                     int outer, u32 barrier) {
    if (feed->reach == TO_L2)
        tma_prefetch(map, inner, outer, batch, feed->policy);
    else if (feed->multicast_ctas == 1)
        tma_load(to, map, inner, outer, batch, barrier, feed->policy);
    else
        tma_multicast(to, map, inner, outer, batch, barrier, feed->policy, feed->ranks);
}

// Asks for this CTA's share of one layer of a factor: one box if it is K-major, and else one for
// each BOX_SIDE lines.
//
// TMA fills what lies past an edge with zeros, so a remainder of K needs no code. But a line of
// zeros takes it five times as long as a real one. So we skip a box that lies wholly past M or N,
// and cut a K-major one short at the edge with the edge's own map. The stage keeps stale data past
// there, which reaches only sums that are never stored.
DEVICE void load_share(const Params *p, const Feed *feed, int factor, Place tile, u32 to, int k,
                       u32 barrier) {
    const DevicePort *part = later_part(p, factor, feed->first);
    const TensorMap *whole = part ? &part->map : &p->factor_maps[factor].whole;
    const int first = feed->first - (part ? part->bound : 0);
    int coordinates[BATCH_DIMS];
    const int *batch = map_batch(&p->factors[factor], tile, coordinates);
    if (!feed->mn_major) {
        const int lines = feed->extent / feed->multicast_ctas;
        const int line = feed->share * lines;
        const int wanted =
            feed->ragged ? ragged_lines(feed->live - line, lines) : feed->live - line;
        const int step = feed->ragged && wanted < lines ? short_box_lines(lines) : lines;
        NO_UNROLL
        for (int i = 0; i < smaller(wanted, lines); i += step)
            load_box(feed, wanted >= lines ? whole : &p->factor_maps[factor].edge, batch,
                     to + (u32)(line + i) * SWIZZLE_BYTES, k, first + line + i, barrier);
        return;
    }
    UNROLL
    for (int i = 0; i < feed->extent; i += feed->multicast_ctas * BOX_SIDE) {
        const int line = i + feed->share * BOX_SIDE;
        if (line < feed->live)
            load_box(feed, whole, batch, to + (u32)line * SWIZZLE_BYTES, first + line, k, barrier);
    }
}

// The lines of one layer that land in this CTA, whichever CTAs ask for them.
DEVICE u32 feed_lines(const Feed *feed) {
    const int live = feed->live > 0 ? feed->live : 0;
    if (feed->ragged)
        return ragged_share_lines(live, feed->extent, feed->multicast_ctas);
    return (u32)(feed->mn_major ? (live + BOX_SIDE - 1) & -BOX_SIDE : live);
}

// Starts all the loads of one step. It does not wait for them: the stage's full barrier counts
// their bytes as they land.
DEVICE void load_stage(const Params *p, Place tile, u32 step, u32 stage, Reach reach) {
    const int down = cluster_rank() % CLUSTER_M;
    const int across = cluster_rank() / CLUSTER_M;
    // Ranks run down a cluster's columns. These masks have a bit for each CTA of its first column,
    // and of its first row. A row of CTAs shares A, and a column shares B.
    const u32 first_column = (1U << CLUSTER_M) - 1;
    const u32 first_row = ((1U << CLUSTER) - 1) / first_column;
    const Feed a = {reach,
                    p->a_policy,
                    tile.row,
                    TILE_M,
                    GATHERS_A || PACKED ? 0 : smaller(row_end(p, tile) - tile.row, TILE_M),
                    A_MN_MAJOR,
                    RAGGED == RAGGED_M,
                    CLUSTER_N,
                    across,
                    first_row << down};
    const Feed b = {reach,
                    p->b_policy,
                    tile.col,
                    TILE_N,
                    GATHERS_B ? 0 : smaller(col_end(p, tile) - tile.col, TILE_N),
                    B_MN_MAJOR,
                    RAGGED == RAGGED_N,
                    CLUSTER_M,
                    down,
                    first_column << across * CLUSTER_M};

    // The barrier must expect every byte that lands in this CTA, also those that a peer asks for.
    const u32 lines = feed_lines(&a) + B_SETS * feed_lines(&b);
    const u32 bricks = PACKED ? (u32)(live_bricks(p, tile) * brick_bytes(coding())) : 0;
    if (reach == TO_STAGE)
        barrier_arrive_expect(full_barrier(stage), lines * LAYERS * SWIZZLE_BYTES + bricks);
    if (PACKED)
        load_bricks(p, tile, step, stage, reach == TO_L2);
    UNROLL
    for (int layer = 0; layer < LAYERS; layer++) {
        const int k = p->k_origin + k_start(tile) + ((int)step * LAYERS + layer) * LAYER_K;
        const u32 to = layer_address(stage, layer);
        load_share(p, &a, 0, tile, to, k, full_barrier(stage));
        UNROLL
        for (u32 set = 0; set < B_SETS; set++)
            load_share(p, &b, 1 + (int)set, tile, to + A_BYTES + set * B_BYTES, k,
                       full_barrier(stage));
    }
}

// One thread of the CTA runs this. It follows the same schedule as the consumers, up to STAGES
// steps ahead of them.
DEVICE void produce(const Params *p) {
    Ring ring = {0, 1}; // A new barrier treats parity 1 as ended, so each stage starts empty.
    Cursor cursor = first_cursor(p);
    Work work;
    int more = take_next(p, &cursor, &work);
    Place tile = tile_place(p, work.tile, cluster_rank());
    // The previous kernel may still be writing A or B, so we cannot load them yet. Prefetching them
    // into L2 is safe, because L2 sees those writes too, and it keeps DRAM busy while we wait.
    const int ahead =
        more && !RAGGED ? smaller((int)(work.end_step - work.first_step), PREFETCHED_STEPS) : 0;
    NO_UNROLL
    for (u32 step = work.first_step; step < work.first_step + (u32)ahead; step++)
        load_stage(p, tile, loaded_step(p, &work, step), 0, TO_L2);
    wait_for_previous_kernel();
    let_next_kernel_start();
    while (more) {
        const int claims = is_claimer(p, &cursor);
        u32 claim = 0;
        NO_UNROLL
        for (u32 step = work.first_step; step < work.end_step; step++) {
            barrier_wait(empty_barrier(ring.stage), ring.phase);
            load_stage(p, tile, loaded_step(p, &work, step), ring.stage, TO_STAGE);
            ring_advance(&ring);
            if (claims && step == work.end_step / 2)
                claim = claim_tile(p, &cursor);
        }
        if (claims)
            share_claim(p, &cursor, claim);
        more = take_next(p, &cursor, &work);
        tile = tile_place(p, work.tile, cluster_rank());
    }
    if (CLUSTER > 1)
        await_releases(ring);
}

// ---- The consumers ----

// Each warp of a team calls this, to let the other team start its main loop.
DEVICE void pass_turn(int team) {
    if (TEAMS > 1 && lane_index() == 0)
        barrier_arrive(turn_barrier(1 - team));
}

// Multiplies `steps` stages into `sums`. wgmma runs in the background, and the tensor cores would
// idle if we waited for each stage's product before starting the next. So we start this stage's,
// wait only for the previous stage's, and release that stage to the producer.
//
// The loop is a `do`, since one that might run no step would leave the sums unset. The assembler,
// ptxas, may then make every wgmma wait for the one before it.
DEVICE void main_loop(Ring *ring, u32 steps, Window window, int team, int first_band, accum *sums) {
    u32 previous = 0;
    u32 step = 0;
    UNROLL
    for (int i = 0; i < (WGMMA_NEEDS_ZEROS ? WARP_SUMS : 0); i++)
        sums[i] = 0;
    NO_UNROLL
    do {
        await_stage(ring, &window, team);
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

// Every consumer warp runs this, and `consumer` is its index among them. A turn is one Work of the
// scheduler's. With two teams, each skips the other's turns and the stages that go with them.
DEVICE void consume(const Params *p, int consumer) {
    const int team = TEAMS == 1 ? 0 : consumer / TILE_WARPS;
    const int warp = consumer - team * TILE_WARPS;
    Ring ring = {0, 0};
    Cursor cursor = first_cursor(p);
    Work work;
    Epilogue epilogue;
    wait_for_previous_kernel();
    if (thread_index() == 0)
        open_counter(p);
    epilogue_open(p, &epilogue, consumer);

    for (u32 turn = 0; take_next(p, &cursor, &work); turn++) {
        const u32 steps = work.end_step - work.first_step;
        if (turn % TEAMS != (u32)team) {
            ring_skip(&ring, steps);
            continue;
        }
        const Place tile = tile_place(p, work.tile, cluster_rank());
        const Place at = warp_place(tile, warp);
        const int idles = warpgroup_idles(p, tile, warp);
        const int finishes = finishes_tile(p, &work) && !idles;
        TileVectors vectors;
        accum sums[WARP_SUMS];
        if (finishes)
            epilogue_prepare(p, &epilogue, &vectors, at, BANDS, SLABS_ACROSS);
        // The two teams use the tensor cores in turn, and each signals the other's barrier when its
        // main loop ends. Turns 1 and 2 wait for parity 0, turns 3 and 4 for parity 1, and so on.
        // Turn 0 has nobody to wait for, so it asks for parity 1, which a new barrier treats as
        // ended.
        if (TEAMS > 1)
            barrier_wait(turn_barrier(team), (turn + 3) / 2 % 2);
        if (idles) {
            let_stages_pass(&ring, steps);
            pass_turn(team);
            continue;
        }
        const Window window = group_window(at, &work);
        if (PACKED)
            unpacking_main_loop(p, &ring, steps, at, warp, sums);
        else if (PROMOTE)
            promoting_main_loop(&ring, steps, window, team, warp, sums);
        else
            main_loop(&ring, steps, window, team, warp / INTERLEAVED_WARPS * BANDS, sums);
        if (PACKED || PROMOTE)
            pass_turn(team);
        exchange_sums(p, &work, at, cluster_rank(), warp, sums);
        if (finishes)
            epilogue_run(p, &epilogue, &vectors, at, sums, BANDS, SLABS_ACROSS);
        // The epilogue ends with work for one lane. Unless the warp visibly meets again, ptxas
        // keeps the whole loop's counters in each lane's registers, and copies them out for every
        // wgmma.
        sync_warp();
    }
    epilogue_close();
}

// ---- The kernel ----

DEVICE void prefetch_maps(const FactorMaps *maps, int has_edge) {
    tma_prefetch_map(&maps->whole);
    if (has_edge)
        tma_prefetch_map(&maps->edge);
}

// Every thread calls this, and it can overlap the end of the previous kernel. A full barrier awaits
// one arrival from each warp that loads a part of the stage. An empty barrier awaits one from each
// warp that reads the stage, in every CTA of the cluster.
DEVICE void set_up(const Params *p, int warp) {
    if (warp == 0 && elect_one()) {
        UNROLL
        for (u32 stage = 0; stage < STAGES; stage++) {
            barrier_init(full_barrier(stage), 1 + GATHERERS + SCALED);
            barrier_init(empty_barrier(stage), TILE_WARPS * CLUSTER);
        }
        UNROLL
        for (int team = 0; team < TEAMS; team++)
            barrier_init(turn_barrier(team), TILE_WARPS);
        init_mailboxes();
        fence_barrier_init();
    }
    if (warp == CONSUMER_WARPS && elect_one()) {
        if (!GATHERS_A && !PACKED)
            prefetch_maps(&p->factor_maps[0],
                          !A_MN_MAJOR && (RAGGED == RAGGED_M || p->m % (TILE_M / CLUSTER_N) != 0));
        if (!GATHERS_B)
            prefetch_maps(&p->factor_maps[1],
                          !B_MN_MAJOR && (RAGGED == RAGGED_N || p->n % (TILE_N / CLUSTER_M) != 0));
        EACH_OUTPUT(if (uses_tma(port) && !is_scattered(i)) tma_prefetch_map(&p->ports[i].map));
    }
    open_schedule(p, warp == 1);
    sync_block();
    if (CLUSTER > 1)
        sync_cluster_relaxed();
}

// All threads start with the same number of registers. The producer needs few and the sums need
// many, so where MOVE_REGISTERS is set the producer's warpgroup hands most of its own over.
KERNEL(MAIN_KERNEL, Params, CTA_THREADS, CTAS_PER_SM) {
    const int warp = warp_index();
    set_up(&params, warp);
    if (warp >= CONSUMER_WARPS) {
        if (MOVE_REGISTERS)
            give_up_registers(PRODUCER_REGISTERS);
        const int helper = warp - CONSUMER_WARPS - 1;
        if (GATHERERS > 0 && helper >= 0 && helper < GATHERERS)
            gather_rows(&params, helper);
        else if (SCALED && helper >= GATHERERS && helper < GATHERERS + SCALE_WARPS)
            bring_scales(&params, helper - GATHERERS);
        else if (warp == CONSUMER_WARPS && elect_one())
            produce(&params);
    } else {
        if (MOVE_REGISTERS)
            take_registers(CONSUMER_REGISTERS);
        consume(&params, warp);
    }
}

#endif
