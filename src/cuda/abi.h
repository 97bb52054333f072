// The functions and constants of the driver and NVRTC that this folder uses. The types are
// compatible with those of cuda.h and nvrtc.h, which a unit test checks: an enum there is an
// unsigned here, and a handle points to a struct with the same tag.
#ifndef TW_CUDA_ABI_H
#define TW_CUDA_ABI_H

#include <stddef.h>

// Versions are 1000 * major + 10 * minor, as the driver gives them.
enum { VERSION_PER_MAJOR = 1000, VERSION_PER_MINOR = 10, OLDEST_CUDA_VERSION = 12040 };

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_NOT_INITIALIZED = 3,
    DRIVER_NO_DEVICE = 100,
    DRIVER_INVALID_IMAGE = 200,
    DRIVER_NO_BINARY_FOR_GPU = 209,
    DRIVER_NOT_SUPPORTED = 801,
};

enum {
    DEVICE_SM_COUNT = 16,
    DEVICE_KILOHERTZ = 13,
    DEVICE_MEMORY_KILOHERTZ = 36,
    DEVICE_MEMORY_BITS = 37,
    DEVICE_L2_BYTES = 38,
    DEVICE_CAPABILITY_MAJOR = 75,
    DEVICE_CAPABILITY_MINOR = 76,
    DEVICE_SHARED_PER_SM = 81,
    DEVICE_SHARED_PER_BLOCK_OPT_IN = 97,
};

enum { FUNCTION_MAX_DYNAMIC_SHARED = 8 };
enum { CAPTURE_MODE_RELAXED = 2, STREAM_NON_BLOCKING = 1 };
enum { POOL_PINNED = 1, POOL_ON_DEVICE = 1, POOL_RELEASE_THRESHOLD = 4 };
enum { COMPILER_OUT_OF_MEMORY = 1, COMPILER_INVALID_OPTION = 5, COMPILER_BUILTINS_FAILURE = 7 };

typedef struct CUctx_st *CudaContext;
typedef struct CUmod_st *CudaModule;
typedef struct CUfunc_st *CudaFunction;
typedef struct CUstream_st *CudaStream;
typedef struct CUevent_st *CudaEvent;
typedef struct CUgraph_st *CudaGraph;
typedef struct CUgraphExec_st *CudaGraphInstance;
typedef struct CUmemPoolHandle_st *CudaPool;
typedef struct CUmemPoolProps_st CudaPoolDescription;
// NOLINTNEXTLINE(bugprone-reserved-identifier): the tag is NVIDIA's.
typedef struct _nvrtcProgram *NvrtcProgram;

// What a CudaPoolDescription holds.
typedef struct {
    unsigned allocation_type;
    unsigned handle_types;
    unsigned location_type;
    int location_id;
    void *unused[9];
} PoolProperties;

// X(name, parameters...). Each returns a CUresult.
#define DRIVER_FUNCTIONS(X)                                                             \
    X(cuInit, unsigned)                                                                 \
    X(cuGetErrorName, unsigned, const char **)                                          \
    X(cuGetErrorString, unsigned, const char **)                                        \
    X(cuDeviceGetCount, int *)                                                          \
    X(cuDeviceGet, int *, int)                                                          \
    X(cuDeviceGetName, char *, int, int)                                                \
    X(cuDeviceGetAttribute, int *, unsigned, int)                                       \
    X(cuDevicePrimaryCtxRetain, CudaContext *, int)                                     \
    X(cuCtxGetCurrent, CudaContext *)                                                   \
    X(cuCtxGetDevice, int *)                                                            \
    X(cuCtxGetId, CudaContext, unsigned long long *)                                    \
    X(cuCtxPushCurrent_v2, CudaContext)                                                 \
    X(cuCtxPopCurrent_v2, CudaContext *)                                                \
    X(cuThreadExchangeStreamCaptureMode, unsigned *)                                    \
    X(cuModuleLoadData, CudaModule *, const void *)                                     \
    X(cuModuleGetFunction, CudaFunction *, CudaModule, const char *)                    \
    X(cuFuncLoad, CudaFunction)                                                         \
    X(cuFuncSetAttribute, CudaFunction, unsigned, int)                                  \
    X(cuMemPoolCreate, CudaPool *, const CudaPoolDescription *)                         \
    X(cuMemPoolSetAttribute, CudaPool, unsigned, void *)                                \
    X(cuMemAllocFromPoolAsync, unsigned long long *, size_t, CudaPool, CudaStream)      \
    X(cuMemFreeAsync, unsigned long long, CudaStream)                                   \
    X(cuMemAlloc_v2, unsigned long long *, size_t)                                      \
    X(cuMemFree_v2, unsigned long long)                                                 \
    X(cuMemcpyHtoDAsync_v2, unsigned long long, const void *, size_t, CudaStream)       \
    X(cuMemcpyDtoHAsync_v2, void *, unsigned long long, size_t, CudaStream)             \
    X(cuMemcpyDtoDAsync_v2, unsigned long long, unsigned long long, size_t, CudaStream) \
    X(cuMemsetD8_v2, unsigned long long, unsigned char, size_t)                         \
    X(cuMemsetD8Async, unsigned long long, unsigned char, size_t, CudaStream)           \
    X(cuStreamCreate, CudaStream *, unsigned)                                           \
    X(cuStreamDestroy_v2, CudaStream)                                                   \
    X(cuStreamSynchronize, CudaStream)                                                  \
    X(cuStreamBeginCapture_v2, CudaStream, unsigned)                                    \
    X(cuStreamEndCapture, CudaStream, CudaGraph *)                                      \
    X(cuGraphInstantiateWithFlags, CudaGraphInstance *, CudaGraph, unsigned long long)  \
    X(cuGraphLaunch, CudaGraphInstance, CudaStream)                                     \
    X(cuGraphDestroy, CudaGraph)                                                        \
    X(cuGraphExecDestroy, CudaGraphInstance)                                            \
    X(cuEventCreate, CudaEvent *, unsigned)                                             \
    X(cuEventDestroy_v2, CudaEvent)                                                     \
    X(cuEventRecord, CudaEvent, CudaStream)                                             \
    X(cuEventElapsedTime, float *, CudaEvent, CudaEvent)

// Each returns an nvrtcResult.
#define NVRTC_FUNCTIONS(X)                                                                      \
    X(nvrtcVersion, int *, int *)                                                               \
    X(nvrtcCreateProgram, NvrtcProgram *, const char *, const char *, int, const char *const *, \
      const char *const *)                                                                      \
    X(nvrtcDestroyProgram, NvrtcProgram *)                                                      \
    X(nvrtcCompileProgram, NvrtcProgram, int, const char *const *)                              \
    X(nvrtcGetProgramLogSize, NvrtcProgram, size_t *)                                           \
    X(nvrtcGetProgramLog, NvrtcProgram, char *)                                                 \
    X(nvrtcGetCUBINSize, NvrtcProgram, size_t *)                                                \
    X(nvrtcGetCUBIN, NvrtcProgram, char *)                                                      \
    X(nvrtcGetPTXSize, NvrtcProgram, size_t *)                                                  \
    X(nvrtcGetPTX, NvrtcProgram, char *)

#define DECLARE_POINTER(name, ...) unsigned (*name)(__VA_ARGS__);

typedef struct {
    DRIVER_FUNCTIONS(DECLARE_POINTER)
} DriverFunctions;

typedef struct {
    NVRTC_FUNCTIONS(DECLARE_POINTER)
} NvrtcFunctions;

#endif
