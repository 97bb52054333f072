// Our declarations of the driver and NVRTC, against NVIDIA's headers where those are installed.
#include "cuda/abi.h"
#include "runtime/driver.h"
#include "tests/unit/basics.h"

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>

#define SAME_FIELD(Ours, ours, Theirs, theirs) \
    assert_int_equal(offsetof(Ours, ours), offsetof(Theirs, theirs))

#define SAME_TYPE(name, ...) \
    REQUIRE(__builtin_types_compatible_p(__typeof__(name), unsigned(__VA_ARGS__)), #name);

static void test_functions(void **state) {
    (void)state;
    DRIVER_FUNCTIONS(SAME_TYPE)
    NVRTC_FUNCTIONS(SAME_TYPE)
    SAME_TYPE(cuDriverGetVersion, int *)
    // LaunchDriver has these, with plain pointers for the handles and ints for the enums.
    SAME_TYPE(cuLaunchKernelEx, const CUlaunchConfig *, CudaFunction, void **, void **)
    SAME_TYPE(cuTensorMapReplaceAddress, CUtensorMap *, void *);
    SAME_TYPE(cuTensorMapEncodeTiled, CUtensorMap *, unsigned, uint32_t, void *, const uint64_t *,
              const uint64_t *, const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned,
              unsigned)
}

static void test_constants(void **state) {
    (void)state;
    static const int PAIRS[][2] = {
        {DRIVER_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY},
        {DRIVER_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED},
        {DRIVER_NO_DEVICE, CUDA_ERROR_NO_DEVICE},
        {DRIVER_INVALID_IMAGE, CUDA_ERROR_INVALID_IMAGE},
        {DRIVER_NO_BINARY_FOR_GPU, CUDA_ERROR_NO_BINARY_FOR_GPU},
        {DRIVER_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED},
        {DEVICE_SM_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {DEVICE_KILOHERTZ, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
        {DEVICE_MEMORY_KILOHERTZ, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
        {DEVICE_MEMORY_BITS, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
        {DEVICE_L2_BYTES, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
        {DEVICE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {DEVICE_CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {DEVICE_SHARED_PER_SM, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
        {DEVICE_SHARED_PER_BLOCK_OPT_IN, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
        {FUNCTION_MAX_DYNAMIC_SHARED, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
        {CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED},
        {STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING},
        {POOL_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED},
        {POOL_ON_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE},
        {POOL_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD},
        {COMPILER_OUT_OF_MEMORY, NVRTC_ERROR_OUT_OF_MEMORY},
        {COMPILER_INVALID_OPTION, NVRTC_ERROR_INVALID_OPTION},
        {COMPILER_BUILTINS_FAILURE, NVRTC_ERROR_BUILTIN_OPERATION_FAILURE},
        {CUDA_LAUNCH_CLUSTER_DIMENSION, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION},
        {CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION,
         CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
        {CUDA_MAP_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT8},
        {CUDA_MAP_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT16},
        {CUDA_MAP_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT32},
        {CUDA_MAP_UINT64, CU_TENSOR_MAP_DATA_TYPE_UINT64},
        {CUDA_MAP_TFLOAT32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32},
        {CUDA_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE},
        {CUDA_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_32B},
        {CUDA_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_64B},
        {CUDA_SWIZZLE_128B, CU_TENSOR_MAP_SWIZZLE_128B},
        {CUDA_PROMOTE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE},
        {CUDA_PROMOTE_64B, CU_TENSOR_MAP_L2_PROMOTION_L2_64B},
        {CUDA_PROMOTE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B},
        {CUDA_PROMOTE_256B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B},
    };
    for (int i = 0; i < COUNT(PAIRS); i++)
        REQUIRE(PAIRS[i][0] == PAIRS[i][1], "pair %d is %d and %d", i, PAIRS[i][0], PAIRS[i][1]);
}

static void test_structures(void **state) {
    (void)state;
    assert_int_equal(sizeof(PoolProperties), sizeof(CUmemPoolProps));
    SAME_FIELD(PoolProperties, allocation_type, CUmemPoolProps, allocType);
    SAME_FIELD(PoolProperties, handle_types, CUmemPoolProps, handleTypes);
    SAME_FIELD(PoolProperties, location_type, CUmemPoolProps, location.type);
    SAME_FIELD(PoolProperties, location_id, CUmemPoolProps, location.id);

    assert_int_equal(sizeof(CudaLaunchAttribute), sizeof(CUlaunchAttribute));
    SAME_FIELD(CudaLaunchAttribute, id, CUlaunchAttribute, id);
    SAME_FIELD(CudaLaunchAttribute, value, CUlaunchAttribute, value);

    assert_int_equal(sizeof(CudaLaunchConfig), sizeof(CUlaunchConfig));
    SAME_FIELD(CudaLaunchConfig, grid, CUlaunchConfig, gridDimX);
    SAME_FIELD(CudaLaunchConfig, block, CUlaunchConfig, blockDimX);
    SAME_FIELD(CudaLaunchConfig, shared_bytes, CUlaunchConfig, sharedMemBytes);
    SAME_FIELD(CudaLaunchConfig, stream, CUlaunchConfig, hStream);
    SAME_FIELD(CudaLaunchConfig, attributes, CUlaunchConfig, attrs);
    SAME_FIELD(CudaLaunchConfig, attribute_count, CUlaunchConfig, numAttrs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_functions),
        cmocka_unit_test(test_constants),
        cmocka_unit_test(test_structures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void) {
    print_message("[  SKIPPED ] cuda.h or nvrtc.h is missing; set CUDA_HOME to a CUDA toolkit\n");
    return 0;
}

#endif
