// C functions for the instructions that every GPU has. They are written in PTX, NVIDIA's assembly
// language. Any one thread may call each, unless its comment says otherwise.
//
// `asm` and CUDA's built-ins appear only in this folder. So the other device files are plain C, and
// the emulator can run them with its own version of this folder.
#ifndef TW_PTX_BASE_H
#define TW_PTX_BASE_H

#include "device/types.h"

#define NOT_INLINED static __device__ __noinline__ MAYBE_UNUSED
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// Opens a kernel, whose one argument is `const Params params`. The compiler limits each thread's
// registers so that `ctas` CTAs of `threads` threads fit on an SM.
#define KERNEL(name, Params, threads, ctas)                     \
    extern "C" __global__ void __launch_bounds__(threads, ctas) \
        name(const __grid_constant__ Params params)

// To save a register, the compiler may work a value out again at each use, even in a hot loop.
// These two return their argument but hide where it came from, so that it must be kept.
DEVICE u32 settled(u32 value) {
    asm("" : "+r"(value));
    return value;
}

DEVICE s64 settled_wide(s64 value) {
    asm("" : "+l"(value));
    return value;
}

// This is like settled, and also stops the compiler from moving work on the result to before here.
DEVICE u32 settled_here(u32 value) {
    asm volatile("" : "+r"(value));
    return value;
}

// ---- Threads ----

DEVICE int thread_index(void) {
    return (int)threadIdx.x;
}

// "Block" is CUDA's word for a CTA.
DEVICE int block_index(void) {
    return (int)blockIdx.x;
}

DEVICE int block_count(void) {
    return (int)gridDim.x;
}

// Waits for every thread of the CTA. Each then sees what the others wrote before the call.
DEVICE void sync_block(void) {
    __syncthreads();
}

// Does the same for some whole warps, of `threads` threads together, that all name one of the CTA's
// barriers 1 to 15.
DEVICE void sync_named(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts among that barrier's `threads`, but does not wait for the others.
DEVICE void arrive_named(int barrier, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// This is sync_block for the lanes of one warp.
DEVICE void sync_warp(void) {
    __syncwarp();
}

// The whole warp calls this. Each lane gets the `value` that the lane `from_lane` passed.
DEVICE u32 shuffle(u32 value, int from_lane) {
    return __shfl_sync(~0U, value, from_lane);
}

// The same within each four lanes, where `from_lane` counts from their first.
DEVICE u32 shuffle_in_fours(u32 value, int from_lane) {
    return __shfl_sync(~0U, value, from_lane, 4);
}

// To hide the time that a launch takes, a kernel may start before the previous one in its stream
// has ended. CUDA calls that programmatic dependent launch. The kernel must read or write no global
// memory until this returns. Before sm_90 no kernel starts early, so there is nothing to wait for.
DEVICE void wait_for_previous_kernel(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start early once every CTA of this one has called this or has exited.
DEVICE void let_next_kernel_start(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- Global memory. `bytes` is a constant: 1, 2, 4 or 8 ----

DEVICE u64 global_load(const char *from, int bytes) {
    u32 word = 0;
    u64 wide = 0;
    if (bytes == 1)
        asm volatile("ld.global.u8 %0, [%1];" : "=r"(word) : "l"(from));
    if (bytes == 2)
        asm volatile("ld.global.u16 %0, [%1];" : "=r"(word) : "l"(from));
    if (bytes == 4)
        asm volatile("ld.global.u32 %0, [%1];" : "=r"(word) : "l"(from));
    if (bytes == 8)
        asm volatile("ld.global.u64 %0, [%1];" : "=l"(wide) : "l"(from));
    return bytes == 8 ? wide : word;
}

// This is like global_load, and also has L2 fetch the 256 bytes around the address.
DEVICE u64 global_load_ahead(const char *from, int bytes) {
    u32 word = 0;
    u64 wide = 0;
    if (bytes == 1)
        asm volatile("ld.global.L2::256B.u8 %0, [%1];" : "=r"(word) : "l"(from));
    if (bytes == 2)
        asm volatile("ld.global.L2::256B.u16 %0, [%1];" : "=r"(word) : "l"(from));
    if (bytes == 4)
        asm volatile("ld.global.L2::256B.u32 %0, [%1];" : "=r"(word) : "l"(from));
    if (bytes == 8)
        asm volatile("ld.global.L2::256B.u64 %0, [%1];" : "=l"(wide) : "l"(from));
    return bytes == 8 ? wide : word;
}

// Asks L2 to fetch an address, and does not wait. L2 sees every SM's writes, so what it holds is
// never stale, and this may come before wait_for_previous_kernel.
DEVICE void global_prefetch(const char *at) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at) : "memory");
}

DEVICE void global_store(char *to, u64 bits, int bytes) {
    if (bytes == 1)
        asm volatile("st.global.u8 [%0], %1;" ::"l"(to), "r"((u32)bits));
    if (bytes == 2)
        asm volatile("st.global.u16 [%0], %1;" ::"l"(to), "r"((u32)bits));
    if (bytes == 4)
        asm volatile("st.global.u32 [%0], %1;" ::"l"(to), "r"((u32)bits));
    if (bytes == 8)
        asm volatile("st.global.u64 [%0], %1;" ::"l"(to), "l"(bits));
}

// Loads 16 aligned bytes. It bypasses the SM's own L1 cache, which may be stale, so it sees what
// another SM has published.
DEVICE Vector global_load_vector(const char *from) {
    Vector v;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
                 : "l"(from));
    return v;
}

DEVICE void global_store_vector(char *to, Vector v) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.word[0]),
                 "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3]));
}

// Sets a flag for another SM. Whoever sees it through flag_wait also sees this thread's earlier
// writes, and those of threads that it has synchronised with.
DEVICE void flag_release(u64 *flag, u64 value) {
    asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}

// Waits until a flag holds `value`. The whole warp calls this, each lane with a flag of its own or
// a shared one. The lanes leave the loop together, so that the compiler can go on keeping values in
// uniform registers, of which a warp has one copy for all its lanes.
DEVICE void flag_wait(const u64 *flag, u64 value) {
    u64 seen;
    do
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
    while (__any_sync(~0U, seen != value));
}

// This is flag_wait for a thread without the rest of its warp.
DEVICE void flag_wait_alone(const u64 *flag, u64 value) {
    u64 seen;
    do
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
    while (seen != value);
}

// Adds 1 to a word, and returns what it held. L2 does both at once, so every caller on the GPU gets
// a number of its own.
DEVICE u32 global_increment(u32 *word) {
    u32 before;
    asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], 0xffffffff;"
                 : "=r"(before)
                 : "l"(word)
                 : "memory");
    return before;
}

// ---- Shared memory, by 32-bit address ----

// The start of the CTA's shared memory. It is a multiple of 1024 bytes, as TMA's swizzle needs.
DEVICE u32 shared_base(void) {
    extern __shared__ __align__(1024) char shared_memory[];
    return (u32)__cvta_generic_to_shared(shared_memory);
}

DEVICE u64 shared_load(u32 from, int bytes) {
    u32 word = 0;
    u64 wide = 0;
    if (bytes == 1)
        asm volatile("ld.shared.u8 %0, [%1];" : "=r"(word) : "r"(from));
    if (bytes == 2)
        asm volatile("ld.shared.u16 %0, [%1];" : "=r"(word) : "r"(from));
    if (bytes == 4)
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(word) : "r"(from));
    if (bytes == 8)
        asm volatile("ld.shared.u64 %0, [%1];" : "=l"(wide) : "r"(from));
    return bytes == 8 ? wide : word;
}

DEVICE Vector shared_load_vector(u32 from) {
    Vector v;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
                 : "r"(from));
    return v;
}

DEVICE void shared_store(u32 to, u64 bits, int bytes) {
    if (bytes == 1)
        asm volatile("st.shared.u8 [%0], %1;" ::"r"(to), "r"((u32)bits));
    if (bytes == 2)
        asm volatile("st.shared.u16 [%0], %1;" ::"r"(to), "r"((u32)bits));
    if (bytes == 4)
        asm volatile("st.shared.u32 [%0], %1;" ::"r"(to), "r"((u32)bits));
    if (bytes == 8)
        asm volatile("st.shared.u64 [%0], %1;" ::"r"(to), "l"(bits));
}

DEVICE void shared_store_vector(u32 to, Vector v) {
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(v.word[0]),
                 "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3]));
}

// Joins `high` and `low` into 64 bits, shifts them right by `bits` (0 to 31), and keeps the low 32.
DEVICE u32 funnel_shift(u32 low, u32 high, u32 bits) {
    return __funnelshift_r(low, high, bits);
}

#endif
