// The integer types and dtype codes of device code, which includes no system header.
#ifndef TW_DEVICE_TYPES_H
#define TW_DEVICE_TYPES_H

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

// The values of tw_dtype.
enum { F64 = 1, F32, F16, BF16, E4M3, E5M2, S8, S32 };

#define MAYBE_UNUSED __attribute__((unused))

// Every device function is inlined, so that constant arguments fold away and arrays can live in
// registers. The host and the emulator compile the same functions as plain C.
#ifdef __CUDACC__
#define DEVICE static __device__ __forceinline__ MAYBE_UNUSED
#else
#define DEVICE static inline MAYBE_UNUSED
#endif

enum { WARP_SIZE = 32, BARRIER_BYTES = 8, VECTOR_BYTES = 16, SECTOR_BYTES = 32 };

// L2 cache policies, as `createpolicy` encodes them.
#define POLICY_NORMAL 0x1000000000000000ULL
#define POLICY_EVICT_FIRST 0x12F0000000000000ULL
#define POLICY_EVICT_LAST 0x14F0000000000000ULL

// Sixteen bytes: the widest access that one thread can make.
typedef struct {
    u32 word[4];
} Vector;

// A CUtensorMap, with the alignment that CUDA 13 gives it.
typedef struct __attribute__((aligned(128))) {
    u64 opaque[16];
} TensorMap;

#endif
