// The integer types, and the sizes of the hardware, that all device code shares. A kernel is
// compiled at run time, where there may be no system headers, so this needs only the list of
// dtypes. The host includes it too.
#ifndef TW_DEVICE_TYPES_H
#define TW_DEVICE_TYPES_H

#include "device/dtypes.h"

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

#define MAYBE_UNUSED __attribute__((unused))

// DEVICE marks a function that runs on the GPU. Each is inlined, so that constant arguments fold
// away and arrays can live in registers. The host and the emulator compile it as plain C.
#ifdef __CUDACC__
#define DEVICE static __device__ __forceinline__ MAYBE_UNUSED
#else
#define DEVICE static inline MAYBE_UNUSED
#endif

DEVICE int smaller(int a, int b) {
    return a < b ? a : b;
}

DEVICE int greater(int a, int b) {
    return a > b ? a : b;
}

enum {
    WARP_SIZE = 32,    // A warp is this many threads, its lanes, which run an instruction together.
    BARRIER_BYTES = 8, // An mbarrier, on which threads wait, takes this much shared memory.
    VECTOR_BYTES = 16, // One thread can load or store at most this much with one instruction.
    SECTOR_BYTES = 32  // The caches move global memory in aligned sectors of this size.
};

// An access can tell the L2 cache how soon to give up the data when it needs room. These are the
// values that the instruction `createpolicy` makes.
#define POLICY_NORMAL 0x1000000000000000ULL
#define POLICY_EVICT_FIRST 0x12F0000000000000ULL

// The VECTOR_BYTES that a thread moves at once.
typedef struct {
    u32 word[4];
} Vector;

// Describes a tensor to TMA, Hopper's copy engine. The driver fills it in on the host. It is a
// CUtensorMap, with the alignment that CUDA 13 gives that.
typedef struct __attribute__((aligned(128))) {
    u64 opaque[16];
} TensorMap;

#endif
