// The ring of stages in shared memory, through which a producer hands A and B to the consumers.
//
// Each stage has two mbarriers. The consumers wait at `full` until TMA has filled the stage, and
// the producer waits at `empty` until they have read it. This file offers their addresses, and a
// position in the ring, of which the producer and every consumer thread each keep their own. It
// needs the kernel to have initialised the barriers.
#ifndef TW_DEVICE_MICRO_RING_H
#define TW_DEVICE_MICRO_RING_H

#include "device/constants.h"
#include "device/factor.h"
#include "device/ptx/base.h"
#include "device/ptx/hopper.h"
#include "device/schedule/place.h"
#include "device/variant.h"

typedef struct {
    u32 stage;
    u32 phase; // The parity to pass to barrier_wait. It flips at each lap of the ring.
} Ring;

DEVICE void ring_advance(Ring *ring) {
    ring->stage++;
    if (ring->stage == STAGES) {
        ring->stage = 0;
        ring->phase ^= 1;
    }
}

DEVICE void ring_skip(Ring *ring, u32 steps) {
    ring->phase ^= (ring->stage + steps) / STAGES % 2;
    ring->stage = (ring->stage + steps) % STAGES;
}

// A stage is LAYERS layers. A layer holds 128 bytes of K for the tile: A's part, then each B's.
DEVICE u32 layer_address(u32 stage, int layer) {
    return shared_base() + STAGES_OFFSET + (stage * LAYERS + (u32)layer) * LAYER_BYTES;
}

DEVICE u32 full_barrier(u32 stage) {
    return shared_base() + FULL_BARRIERS_OFFSET + stage * BARRIER_BYTES;
}

DEVICE u32 empty_barrier(u32 stage) {
    return shared_base() + EMPTY_BARRIERS_OFFSET + stage * BARRIER_BYTES;
}

// A whole warp calls this when it has finished with a stage. Every producer of the cluster writes
// into this CTA's stage, so each must hear that it is free: lane i tells the CTA of rank i.
DEVICE void release_stage(u32 stage, int lane) {
    if (CLUSTER == 1 && lane == 0)
        barrier_arrive(empty_barrier(stage));
    if (CLUSTER > 1 && lane < CLUSTER)
        barrier_arrive_at(empty_barrier(stage), (u32)lane);
}

// The producer calls this last. The GPU faults if a peer arrives at a barrier of a CTA that has
// exited, so we wait until every stage has been released. A relaxed cluster barrier would not do,
// because it can overtake those arrivals.
DEVICE void await_releases(Ring ring) {
    NO_UNROLL
    for (int i = 0; i < STAGES; i++) {
        barrier_wait(empty_barrier(ring.stage), ring.phase);
        ring_advance(&ring);
    }
}

#endif
