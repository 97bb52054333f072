// C functions for the instructions that Hopper added: mbarriers that count bytes, clusters, TMA,
// stmatrix and wgmma. Any one thread may call each, unless its comment or heading says otherwise. A
// barrier, like any place in shared memory, is given by its 32-bit address.
#ifndef TW_PTX_HOPPER_H
#define TW_PTX_HOPPER_H

#include "device/types.h"
#include "device/variant.h"

// The whole warp calls this, and it is true in one lane, the same each time. Unlike a test of the
// lane's index, it tells the compiler that only one thread goes on, which it needs to know to issue
// a TMA instruction directly.
DEVICE int elect_one(void) {
    int elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}"
                 : "=r"(elected));
    return elected;
}

// ---- Clusters ----

// Waits for every thread of the cluster, all of which call this.
DEVICE void sync_cluster(void) {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// This is quicker, but makes no writes visible, except the barriers that fence_barrier_init has
// published.
DEVICE void sync_cluster_relaxed(void) {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// ---- mbarriers ----
//
// An mbarrier is a counter in shared memory, at which some threads arrive and others wait. It works
// in phases. A phase ends when the number of arrivals given to barrier_init have come, and TMA has
// delivered all the bytes that were expected. The next phase then begins by itself.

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

// Arrives, and makes the phase also wait for so many more bytes from TMA.
DEVICE void barrier_arrive_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Starts to store a word in the cluster's CTA of that rank, and arrives at a barrier there, whose
// phase then also waits for the word. A plain store would need a slow fence before the arrival.
DEVICE void send_word(u32 to, u32 word, u32 barrier, u32 rank) {
    asm volatile(
        "{.reg .b32 to, at; mapa.shared::cluster.u32 to, %0, %3;"
        "mapa.shared::cluster.u32 at, %2, %3;"
        "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [at], 4;"
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [at];}" ::"r"(to),
        "r"(word), "r"(barrier), "r"(rank)
        : "memory");
}

// Phases are told apart only by their parity: 0, 1, 0 and so on. This returns once the phase of
// that parity has ended. A new barrier is in phase 0, and treats parity 1 as ended.
DEVICE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// ---- TMA ----
//
// TMA is a unit in each SM that copies a box, a rectangle of a tensor, in the background. A tensor
// map, which the host makes, gives the tensor's address and strides and the box's size. `inner` and
// `outer` are the box's first element along and across the contiguous dimension. `batch` is null
// for a map of rank 2, and else holds the other three coordinates of a map of rank 5.

// TMA and wgmma reach shared memory by another path than ordinary loads and stores, and a barrier
// alone does not order the two paths. This proxy fence puts the thread's earlier ordinary accesses
// before later ones by TMA or wgmma.
DEVICE void fence_async_proxy(void) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Fetches the map itself, so that the first copy need not wait for it.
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

// Starts to copy a box to shared memory. `barrier` counts its bytes as they land. `policy` tells L2
// how soon to evict them.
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

// This is like tma_load, but one read serves several CTAs of the cluster: those whose bits are set
// in `ranks`. `to` and `barrier` stand for the same places in each one's shared memory.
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

// These two are like tma_prefetch and tma_load, but for contiguous bytes, which need no map. Both
// addresses and the count are multiples of 16.
DEVICE void tma_prefetch_bytes(const char *from, u32 bytes, u64 policy) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
                 "r"(bytes), "l"(policy)
                 : "memory");
}

DEVICE void tma_load_bytes(u32 to, const char *from, u32 bytes, u32 barrier, u64 policy) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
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

// Makes one commit group of the stores that this thread has started since its last.
DEVICE void tma_store_commit(void) {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Returns when all but this thread's newest `pending` commit groups have read their shared memory.
// This and the other macros here take a constant, which NVRTC cannot pass through a function.
#define tma_store_wait(pending) \
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory")

// ---- stmatrix: the warp stores `count` (2 or 4) 8x8 matrices of 16-bit values ----

// The whole warp calls this. Lanes 8j to 8j + 7 give the addresses of matrix j's rows. In lane 4r +
// w, pairs[j] holds elements 2w and 2w + 1 of that matrix's row r, before any transposing.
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

// ---- Warpgroups. All the threads of four consecutive warps make each of these calls ----

// These two move registers between a CTA's warpgroups. Each takes the number that a thread is to
// have afterwards. Taking waits until enough have been given up.
#define give_up_registers(keep) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(keep))
#define take_registers(total) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(total))

// This must come before the first wgmma, and again whenever other code has touched the sums.
DEVICE void wgmma_fence(void) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Starts acc = A B, or acc += A B if `accumulate`, for 64 rows, MMA_N columns and 32 bytes of K.
// `a` and `b` are descriptors: see micro/wgmma.h. The generator spells the instruction out, from
// MMA_N, the factors' dtypes (F32 is read as TF32, or with LIMBS as BF16), A_MN_MAJOR and
// B_MN_MAJOR.
#define wgmma(acc, a, b, accumulate) \
    asm volatile(WGMMA_INSTRUCTION : WGMMA_ACCUMULATORS(acc) : "l"(a), "l"(b), "r"(accumulate))

// The same, but each lane gives its part of A as four registers, laid out as for mma.sync. They too
// must be left alone until the product has ended, which the compiler sees to.
#define wgmma_from_registers(acc, a, b, accumulate) \
    asm volatile(WGMMA_FROM_REGISTERS               \
                 : WGMMA_ACCUMULATORS(acc)          \
                 : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "l"(b), "r"(accumulate))

// A tile's first wgmma overwrites the sums, so they need no clearing. But if they have no value,
// CUDA 12's assembler, ptxas, makes every wgmma wait for the one before it.
#define WGMMA_NEEDS_ZEROS (__CUDACC_VER_MAJOR__ < 13)

// Makes one commit group of the wgmmas that have been started since the last.
DEVICE void wgmma_commit(void) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Returns when all but the newest `pending` commit groups have ended.
#define wgmma_wait(pending) \
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// The compiler does not know that wgmma runs in the background, and might read `acc` before the
// wait. This emits nothing, but claims to change `acc`, so every read stays after it.
#define wgmma_pin(acc) asm volatile("" : WGMMA_ACCUMULATORS(acc)::"memory")

#endif
