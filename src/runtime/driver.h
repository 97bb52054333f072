// The part of the CUDA driver's ABI that a launch needs, declared here so that nothing needs
// cuda.h.
#ifndef TW_RUNTIME_DRIVER_H
#define TW_RUNTIME_DRIVER_H

#include <stddef.h>
#include <stdint.h>

enum {
    CUDA_LAUNCH_CLUSTER_DIMENSION = 4,
    CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,
};

enum {
    CUDA_MAP_UINT8 = 0,
    CUDA_MAP_UINT16 = 1,
    CUDA_MAP_UINT32 = 2,
    CUDA_MAP_UINT64 = 4,
    CUDA_MAP_TFLOAT32 = 11,
};

enum { CUDA_SWIZZLE_NONE, CUDA_SWIZZLE_32B, CUDA_SWIZZLE_64B, CUDA_SWIZZLE_128B };
enum { CUDA_PROMOTE_NONE, CUDA_PROMOTE_64B, CUDA_PROMOTE_128B, CUDA_PROMOTE_256B };

// CUlaunchAttribute
typedef struct {
    int id;
    _Alignas(8) unsigned value[16];
} CudaLaunchAttribute;

// CUlaunchConfig
typedef struct {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    void *stream;
    CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunchConfig;

// Each returns a CUresult.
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
