// What a wgmma micro-kernel's header offers for warps that have different jobs: ways to wait for
// each other and for TMA, and to share out registers.
//
// The header also keeps sync_named, arrive_named, sync_cluster, elect_one and fence_async_proxy,
// as device/ptx/ has them.
#ifndef TW_DEVICE_MICRO_BARRIERS_H
#define TW_DEVICE_MICRO_BARRIERS_H

#include "device/ptx/hopper.h"
#include "device/ptx/warp.h"

// It lies in shared memory, and works in phases. A phase ends when all its arrivals have come, and
// TMA has delivered all the bytes that were expected. The next phase then begins by itself.
typedef u64 mbarrier;

// One thread calls this. The others may use the mbarrier after a barrier such as __syncthreads().
DEVICE void mbarrier_init(mbarrier *barrier, int arrivals) {
    barrier_init(shared_address(barrier), (u32)arrivals);
    fence_barrier_init();
}

DEVICE void mbarrier_arrive(mbarrier *barrier) {
    barrier_arrive(shared_address(barrier));
}

// Arrives at the mbarrier in the same place in the cluster's CTA of that rank.
DEVICE void mbarrier_arrive_at(mbarrier *barrier, int rank) {
    barrier_arrive_at(shared_address(barrier), (u32)rank);
}

// Arrives, and makes the phase also wait for so many more bytes from TMA.
DEVICE void mbarrier_expect(mbarrier *barrier, int bytes) {
    barrier_arrive_expect(shared_address(barrier), (u32)bytes);
}

// Returns when that phase has ended. The first is 0, and -1 counts as ended. An mbarrier knows only
// whether its phase is odd, so this must be the present phase or the one before.
DEVICE void mbarrier_wait(mbarrier *barrier, int phase) {
    barrier_wait(shared_address(barrier), (u32)phase & 1);
}

// The instructions take their count as a literal, so each count has a branch.
// clang-format off
#define EACH_COUNT(step) \
    step(24) step(32) step(40) step(48) step(56) step(64) step(72) step(80) step(88) step(96) \
    step(104) step(112) step(120) step(128) step(136) step(144) step(152) step(160) step(168) \
    step(176) step(184) step(192) step(200) step(208) step(216) step(224) step(232) step(240) \
    step(248) step(256)
#define LOWER_TO(n) if (legal_count(count) == (n)) give_up_registers(n);
#define RAISE_TO(n) if (legal_count(count) == (n)) take_registers(n);
// clang-format on

DEVICE int legal_count(int count) {
    return greater(smaller(count, 256), 24) / 8 * 8;
}

// A whole warpgroup calls these two, with the registers that each thread is to have afterwards.
// Raising waits until the CTA's other warpgroups have given up enough.
DEVICE void lower_registers(int count){EACH_COUNT(LOWER_TO)}

DEVICE void raise_registers(int count) {
    EACH_COUNT(RAISE_TO)
}

#endif
