// The integer types and dtype codes of device code, which includes no system header.
#ifndef TW_DEVICE_TYPES_H
#define TW_DEVICE_TYPES_H

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

// The values of tw_dtype.
enum { F64 = 1, F32, F16, BF16, E4M3, E5M2, S8, S32 };

enum { WARP_SIZE = 32 };

// Sixteen bytes: the widest access that one thread can make.
typedef struct {
    u32 word[4];
} Vector;

// A CUtensorMap. It must lie on a 64-byte boundary of the kernel's parameters.
typedef struct __attribute__((aligned(64))) {
    u64 opaque[16];
} TensorMap;

#endif
