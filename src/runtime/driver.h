// The part of the CUDA driver's ABI that a launch needs, declared here so that nothing needs
// cuda.h.
#ifndef TW_RUNTIME_DRIVER_H
#define TW_RUNTIME_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Attributes of a launch. The first sets the CTAs in a cluster. The second lets the kernel start
// before the previous one in its stream has ended.
enum {
    CUDA_LAUNCH_CLUSTER_DIMENSION = 4,
    CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,
};

// The types of a tensor map's elements. A tensor map describes a tensor to TMA, the part of a
// Hopper SM that copies boxes of elements between global and shared memory.
enum {
    CUDA_MAP_UINT8 = 0,
    CUDA_MAP_UINT16 = 1,
    CUDA_MAP_UINT32 = 2,
    CUDA_MAP_UINT64 = 4,
    CUDA_MAP_TFLOAT32 = 11,
};

// A swizzle permutes the 16-byte vectors within each line of this many bytes in shared memory, so
// that the vectors of one column lie in different banks and can be read at once.
enum { CUDA_SWIZZLE_NONE, CUDA_SWIZZLE_32B, CUDA_SWIZZLE_64B, CUDA_SWIZZLE_128B };

// TMA only moves bits, so an unsigned type of the right width serves every dtype but TF32.
static inline int cuda_map_type(int size, bool tf32) {
    if (tf32)
        return CUDA_MAP_TFLOAT32; // TMA then rounds f32 to TF32. wgmma would only truncate it.
    const int types[] = {
        [1] = CUDA_MAP_UINT8, [2] = CUDA_MAP_UINT16, [4] = CUDA_MAP_UINT32, [8] = CUDA_MAP_UINT64};
    return types[size];
}

// The swizzle spans one line of the box, as swizzle() in device/micro/swizzle.h expects.
static inline int cuda_map_swizzle(int line_bytes) {
    return line_bytes == 128  ? CUDA_SWIZZLE_128B
           : line_bytes == 64 ? CUDA_SWIZZLE_64B
           : line_bytes == 32 ? CUDA_SWIZZLE_32B
                              : CUDA_SWIZZLE_NONE;
}
// How many bytes L2 fetches from DRAM when it lacks what TMA asks for.
enum { CUDA_PROMOTE_NONE, CUDA_PROMOTE_64B, CUDA_PROMOTE_128B, CUDA_PROMOTE_256B };

// This has the layout of CUlaunchAttribute.
typedef struct {
    int id;
    _Alignas(8) unsigned value[16];
} CudaLaunchAttribute;

// This has the layout of CUlaunchConfig.
typedef struct {
    unsigned grid[3];  // The CTAs, in three dimensions.
    unsigned block[3]; // The threads of a CTA, in three dimensions.
    unsigned shared_bytes;
    void *stream;
    CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunchConfig;

// The driver's functions. Each returns a CUresult, which is 0 for success.
typedef struct {
    // cuLaunchKernelEx
    int (*launch)(const CudaLaunchConfig *config, void *function, void **params, void **extra);
    // cuTensorMapEncodeTiled
    int (*encode_map)(void *map, int type, uint32_t rank, void *address, const uint64_t *extents,
                      const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                      int interleave, int swizzle, int promotion, int fill);
    // cuTensorMapReplaceAddress
    int (*move_map)(void *map, void *address);
} LaunchDriver;

#endif
