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
#include "device/loops/load_stage.h"
#include "device/loops/promote.h"
#include "device/loops/ragged.h"
#include "device/loops/stage_product.h"
#include "device/micro/ring.h"
#include "device/schedule/claim.h"
#include "device/schedule/fixup.h"
#include "device/schedule/place.h"

enum {
    CONSUMER_WARPS = TEAMS * TILE_WARPS,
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

// The previous kernel may still be writing A or B, so we cannot load them yet. Prefetching them
// into L2 is safe, because L2 sees those writes too, and it keeps DRAM busy while we wait.
DEVICE void await_factors(const Params *p, const Loads *loads, const Work *work) {
    const int ahead = smaller((int)(work->end_step - work->first_step), PREFETCHED_STEPS);
    NO_UNROLL
    for (int i = 0; i < (RAGGED ? 0 : ahead); i++)
        load_stage(p, loads, loaded_step(p, work, work->first_step + (u32)i), 0, TO_L2);
    wait_for_previous_kernel();
    let_next_kernel_start();
}

// One thread of the CTA runs this. It follows the same schedule as the consumers, up to STAGES
// steps ahead of them.
DEVICE void produce(const Params *p) {
    Ring ring = {0, 1}; // A new barrier treats parity 1 as ended, so each stage starts empty.
    Cursor cursor = first_cursor(p);
    Work work;
    for (int is_first = 1; take_next(p, &cursor, &work); is_first = 0) {
        const Loads loads = loads_of(p, &work);
        const int claims = is_claimer(p, &cursor);
        u32 claim = 0;
        u32 step = work.first_step;
        if (is_first)
            await_factors(p, &loads, &work);
        // A claimer stops halfway to claim, since a test at every step would slow the inner loop.
        for (u32 stop = claims ? work.end_step / 2 : work.end_step;; stop = work.end_step) {
            NO_UNROLL
            for (; step < stop; step++) {
                barrier_wait(empty_barrier(ring.stage), ring.phase);
                load_stage(p, &loads, loaded_step(p, &work, step), ring.stage, TO_STAGE);
                ring_advance(&ring);
            }
            if (stop == work.end_step)
                break;
            claim = claim_tile(p, &cursor);
        }
        if (claims)
            share_claim(p, &cursor, claim);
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
