// Wrappers for what every GPU has. `asm` and CUDA's built-ins appear only in this folder, so that
// the other device files are plain C, and a host version of this folder can run them.
#ifndef TW_PTX_BASE_H
#define TW_PTX_BASE_H

#include "device/types.h"

#define NOT_INLINED static __device__ __noinline__ MAYBE_UNUSED
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// Opens a kernel, whose one argument is `const Params params`. `ctas` of it must fit on an SM.
#define KERNEL(name, Params, threads, ctas)                     \
    extern "C" __global__ void __launch_bounds__(threads, ctas) \
        name(const __grid_constant__ Params params)

// These two only hide where a value came from. The compiler then keeps it in a register,
// where it would otherwise work it out again at each use.
DEVICE u32 settled(u32 value) {
    asm("" : "+r"(value));
    return value;
}

DEVICE s64 settled_wide(s64 value) {
    asm("" : "+l"(value));
    return value;
}

// The same, and also keeps what is made from the value from being worked out any earlier.
DEVICE u32 settled_here(u32 value) {
    asm volatile("" : "+r"(value));
    return value;
}

// ---- Threads ----

DEVICE int thread_index(void) {
    return (int)threadIdx.x;
}

DEVICE int block_index(void) {
    return (int)blockIdx.x;
}

DEVICE int block_count(void) {
    return (int)gridDim.x;
}

DEVICE void sync_block(void) {
    __syncthreads();
}

DEVICE void sync_warp(void) {
    __syncwarp();
}

// The whole warp calls this.
DEVICE u32 shuffle(u32 value, int from_lane) {
    return __shfl_sync(~0U, value, from_lane);
}

// Programmatic dependent launch: a kernel may start before the previous one in its stream has
// ended, and must read or write no global memory until this returns. Before sm_90 it cannot start
// early.
DEVICE void wait_for_previous_kernel(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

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

// The same, and has L2 fetch the 256 bytes around it.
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

// Into L2, which is never stale. So this may come before wait_for_previous_kernel.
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

// Bypasses L1, so it sees what another SM has published.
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

// Publishes this thread's earlier writes, and those of threads that it has synchronised with.
DEVICE void flag_release(u64 *flag, u64 value) {
    asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}

// The whole warp calls this, each lane with a flag of its own or a shared one. It leaves the loop
// as one, so that the compiler can keep what follows in uniform registers.
DEVICE void flag_wait(const u64 *flag, u64 value) {
    u64 seen;
    do
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
    while (__any_sync(~0U, seen != value));
}

// ---- Shared memory, by 32-bit address ----

// The start of the block's dynamic shared memory: a multiple of 1024.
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

// The four bytes that start `bits` (0 to 31) into the pair low, high.
DEVICE u32 funnel_shift(u32 low, u32 high, u32 bits) {
    return __funnelshift_r(low, high, bits);
}

#endif
