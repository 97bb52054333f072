// The ring of stages in shared memory, through which a producer hands A and B to the consumers.
#ifndef TW_DEVICE_MICRO_RING_H
#define TW_DEVICE_MICRO_RING_H

#include "device/ptx/base.h"
#include "device/ptx/hopper.h"
#include "device/schedule/place.h"
#include "device/variant.h"

typedef struct {
    u32 stage;
    u32 phase; // flips at each lap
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

// A stage is LAYERS layers. A layer holds one line's worth of K for the tile: A, then each B.
DEVICE u32 layer_address(u32 stage, int layer) {
    return shared_base() + STAGES_OFFSET + (stage * LAYERS + (u32)layer) * LAYER_BYTES;
}

DEVICE u32 full_barrier(u32 stage) {
    return shared_base() + FULL_BARRIERS_OFFSET + stage * BARRIER_BYTES;
}

DEVICE u32 empty_barrier(u32 stage) {
    return shared_base() + EMPTY_BARRIERS_OFFSET + stage * BARRIER_BYTES;
}

// Every producer of the cluster writes into this stage, so each must hear that it is free.
DEVICE void release_stage(u32 stage, int lane) {
    if (CLUSTER == 1 && lane == 0)
        barrier_arrive(empty_barrier(stage));
    if (CLUSTER > 1 && lane < CLUSTER)
        barrier_arrive_at(empty_barrier(stage), (u32)lane);
}

// A CTA must outlast every arrival that its peers send it, or the GPU faults. Only waiting for the
// arrivals themselves proves that they have landed: a relaxed cluster barrier can overtake them.
DEVICE void await_releases(Ring ring) {
    NO_UNROLL
    for (int i = 0; i < STAGES; i++) {
        barrier_wait(empty_barrier(ring.stage), ring.phase);
        ring_advance(&ring);
    }
}

#endif
