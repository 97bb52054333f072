// Wrappers for what Hopper added: mbarriers that count bytes, clusters, TMA, stmatrix and wgmma.
#ifndef TW_PTX_HOPPER_H
#define TW_PTX_HOPPER_H

#include "device/types.h"
#include "device/variant.h"

// The whole warp calls this, and it is true in one lane, the same each time. Unlike a test of the
// lane's index, it tells the compiler that one thread goes on, which TMA instructions need to know.
DEVICE int elect_one(void) {
    int elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}"
                 : "=r"(elected));
    return elected;
}

// ---- Clusters ----

// Every thread of the cluster calls this. It orders no memory, beyond what fence_barrier_init asks.
DEVICE void sync_cluster_relaxed(void) {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// ---- mbarriers: a phase ends when all its arrivals and all its expected bytes have come ----

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

// Makes this thread's barrier_init visible to TMA and, after a cluster barrier, to its peers.
DEVICE void fence_barrier_init(void) {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the barrier with the same address in the cluster's CTA of that rank.
DEVICE void barrier_arrive_at(u32 barrier, u32 rank) {
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

DEVICE void barrier_arrive_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Returns once the phase of that parity has ended. On a fresh barrier, parity 1 has.
DEVICE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// ---- TMA. A map has rank 2 if `batch` is 0, else rank 5, and `batch` holds three coordinates ----

// Orders this thread's accesses to shared memory before later ones by TMA or wgmma.
DEVICE void fence_async_proxy(void) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void tma_prefetch_map(const TensorMap *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

// Brings a box into L2, as global_prefetch does a line.
DEVICE void tma_prefetch(const TensorMap *map, int inner, int outer, const int *batch, u64 policy) {
    if (batch)
        asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global.L2::cache_hint"
                     " [%0, {%2, %3, %4, %5, %6}], %1;" ::"l"(map),
                     "l"(policy), "r"(inner), "r"(outer), "r"(batch[0]), "r"(batch[1]),
                     "r"(batch[2])
                     : "memory");
    else
        asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint"
                     " [%0, {%2, %3}], %1;" ::"l"(map),
                     "l"(policy), "r"(inner), "r"(outer)
                     : "memory");
}

// Copies a box to shared memory, and counts its bytes at `barrier`. `policy` is an L2 cache policy.
DEVICE void tma_load(u32 to, const TensorMap *map, int inner, int outer, const int *batch,
                     u32 barrier, u64 policy) {
    if (batch)
        asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".L2::cache_hint [%0], [%1, {%4, %5, %6, %7, %8}], [%2], %3;" ::"r"(to),
                     "l"(map), "r"(barrier), "l"(policy), "r"(inner), "r"(outer), "r"(batch[0]),
                     "r"(batch[1]), "r"(batch[2])
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".L2::cache_hint [%0], [%1, {%4, %5}], [%2], %3;" ::"r"(to),
                     "l"(map), "r"(barrier), "l"(policy), "r"(inner), "r"(outer)
                     : "memory");
}

// The same, to the same addresses in each CTA of the cluster whose bit is set in `ranks`.
DEVICE void tma_multicast(u32 to, const TensorMap *map, int inner, int outer, const int *batch,
                          u32 barrier, u64 policy, u32 ranks) {
    if (batch)
        asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster.L2::cache_hint"
                     " [%0], [%1, {%5, %6, %7, %8, %9}], [%2], %3, %4;" ::"r"(to),
                     "l"(map), "r"(barrier), "h"((unsigned short)ranks), "l"(policy), "r"(inner),
                     "r"(outer), "r"(batch[0]), "r"(batch[1]), "r"(batch[2])
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster.L2::cache_hint"
                     " [%0], [%1, {%5, %6}], [%2], %3, %4;" ::"r"(to),
                     "l"(map), "r"(barrier), "h"((unsigned short)ranks), "l"(policy), "r"(inner),
                     "r"(outer)
                     : "memory");
}

DEVICE void tma_store(const TensorMap *map, int inner, int outer, const int *batch, u32 from,
                      u64 policy) {
    if (batch)
        asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group.L2::cache_hint"
                     " [%0, {%3, %4, %5, %6, %7}], [%1], %2;" ::"l"(map),
                     "r"(from), "l"(policy), "r"(inner), "r"(outer), "r"(batch[0]), "r"(batch[1]),
                     "r"(batch[2])
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint"
                     " [%0, {%3, %4}], [%1], %2;" ::"l"(map),
                     "r"(from), "l"(policy), "r"(inner), "r"(outer)
                     : "memory");
}

// Closes a group of this thread's stores.
DEVICE void tma_store_commit(void) {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Returns when all but the newest `pending` groups have read their shared memory. This and the
// other macros here take a constant, which NVRTC cannot pass through a function.
#define tma_store_wait(pending) \
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory")

// ---- stmatrix: the warp stores `count` (2 or 4) 8x8 matrices of 16-bit values ----

// Lanes 8j to 8j + 7 give the addresses of matrix j's rows, and pairs[j] is a lane's part of it.
DEVICE void store_matrices(u32 row, const u32 *pairs, int count, int transposed) {
    if (count == 4 && !transposed)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]));
    if (count == 4 && transposed)
        asm volatile(
            "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
            "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]));
    if (count == 2 && !transposed)
        asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row),
                     "r"(pairs[0]), "r"(pairs[1]));
    if (count == 2 && transposed)
        asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row),
                     "r"(pairs[0]), "r"(pairs[1]));
}

// ---- Warpgroups: four warps, which all make each of these calls ----

// Registers move between the CTA's warpgroups. Taking waits until enough have been given up.
#define give_up_registers(keep) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(keep))
#define take_registers(total) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(total))

// Goes before the first wgmma, and after other code has touched the accumulators.
DEVICE void wgmma_fence(void) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Starts acc = A B, or acc += A B if `accumulate`, for 64 rows, MMA_N columns and 32 bytes of K.
// `a` and `b` are descriptors. The generator spells the instruction out, from the constants MMA_N,
// A_DTYPE, B_DTYPE (F32 is read as TF32), A_MN_MAJOR and B_MN_MAJOR.
#define wgmma(acc, a, b, accumulate) \
    asm volatile(WGMMA_INSTRUCTION : WGMMA_ACCUMULATORS(acc) : "l"(a), "l"(b), "r"(accumulate))

// A tile's first wgmma overwrites its accumulators. But ptxas 12 makes every wgmma wait for the one
// before it, unless they have been given a value.
#define WGMMA_NEEDS_ZEROS (__CUDACC_VER_MAJOR__ < 13)

DEVICE void wgmma_commit(void) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Returns when all but the newest `pending` groups have ended.
#define wgmma_wait(pending) \
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// The compiler does not know that wgmma is asynchronous. This keeps reads of `acc` after the wait.
#define wgmma_pin(acc) asm volatile("" : WGMMA_ACCUMULATORS(acc)::"memory")

#endif
