// The stand-in driver's launches: it checks a configuration, and runs the grid.
#include <limits.h>
#include <string.h>

#include "driver.h"
#include "driver_module.h"
#include "launch_log.h"
#include "runtime/driver.h"

enum {
    SHARED_RESERVED_PER_CTA = 1024,
    MOST_PARAMS_BYTES = 32764,
    MOST_CTAS_PER_SM = 16,
    MOST_GRID_THREADS = 1 << 28, // that the record of a global write can name
};

static Result read_attribute(const CudaLaunchAttribute *attribute) {
    if (launch.gpu.capability < 90)
        return refuse(NOT_SUPPORTED, "launch attribute %d needs sm_90", attribute->id);
    if (attribute->id == CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION) {
        launch.programmatic = attribute->value[0] != 0;
        return SUCCESS;
    }
    if (attribute->id != CUDA_LAUNCH_CLUSTER_DIMENSION)
        return refuse(NOT_SUPPORTED, "launch attribute %d is not modelled", attribute->id);
    unsigned size = attribute->value[0];
    if (size < 1 || size > MAX_CLUSTER || attribute->value[1] != 1 || attribute->value[2] != 1 ||
        launch.ctas % (int)size != 0)
        return refuse(INVALID_CLUSTER_SIZE, "%d CTAs cannot form clusters of %u by %u by %u",
                      launch.ctas, size, attribute->value[1], attribute->value[2]);
    launch.cluster_size = (int)size;
    return SUCCESS;
}

static Result check_config(const CudaLaunchConfig *config, const Function *function) {
    const unsigned *grid = config->grid;
    const unsigned *block = config->block;
    if (function->context_id != current_context()->id)
        return refuse(INVALID_HANDLE, "%s was loaded in another context", function->name);
    if (grid[1] != 1 || grid[2] != 1 || block[1] != 1 || block[2] != 1)
        return refuse(NOT_SUPPORTED, "only one-dimensional launches are modelled");
    if (grid[0] < 1 || grid[0] > INT_MAX || block[0] < 1 || block[0] > MAX_THREADS ||
        (int)block[0] > function->kernel->max_threads)
        return refuse(INVALID_VALUE, "%s cannot run as %u CTAs of %u threads", function->name,
                      grid[0], block[0]);
    if ((u64)grid[0] * block[0] > MOST_GRID_THREADS)
        return refuse(NOT_SUPPORTED, "the grid is too large to emulate");
    if (config->shared_bytes > (unsigned)function->shared_limit)
        return refuse(INVALID_VALUE, "%s asks for %u bytes of shared memory, and is allowed %d",
                      function->name, config->shared_bytes, function->shared_limit);
    if (function->kernel->params_bytes > MOST_PARAMS_BYTES)
        return refuse(INVALID_VALUE, "the parameters of %s are too large", function->name);
    return SUCCESS;
}

static int clusters_that_fit(void) {
    int by_shared = launch.gpu.shared_per_sm / (launch.shared_bytes + SHARED_RESERVED_PER_CTA);
    int warps = 1 + (launch.threads - 1) / WARP_SIZE;
    int by_threads = launch.gpu.threads_per_sm / WARP_SIZE / warps;
    int per_sm = smaller(smaller(by_shared, by_threads), MOST_CTAS_PER_SM);
    return per_sm * launch.gpu.sms / launch.cluster_size;
}

static Result launch_locked(const CudaLaunchConfig *config, const Function *function,
                            const void *params) {
    launch = (Launch){
        .name = function->name,
        .kernel = function->kernel,
        .params = params,
        .gpu = setting_gpu(current_context()->device),
        .device = current_context()->device,
        .ctas = (int)config->grid[0],
        .threads = (int)config->block[0],
        .cluster_size = 1,
        .shared_bytes = (int)config->shared_bytes,
    };
    for (unsigned i = 0; i < config->attribute_count; i++)
        TRY(read_attribute(&config->attributes[i]));
    launch.clusters_that_fit = clusters_that_fit();
    if (launch.clusters_that_fit < 1)
        return refuse(LAUNCH_OUT_OF_RESOURCES, "no cluster of %s fits on this GPU", launch.name);
    return log_launch() ? SUCCESS : run_launch();
}

Result launch_kernel(const CudaLaunchConfig *config, const Function *function, void **params,
                     bool is_gathered) {
    static _Alignas(TensorMap) char constant_memory[MOST_PARAMS_BYTES];
    TRY(begin_in_context("cuLaunchKernelEx"));
    const bool captures = stream_is_captured(config->stream);
    TRY(captures ? SUCCESS : check_stream(config->stream));
    if (!function)
        return INVALID_HANDLE;
    if (!params)
        return refuse(NOT_SUPPORTED, "a kernel's arguments must come in `params`");
    lock_driver();
    const EmulatedKernel *kernel = function->kernel;
    Result result = check_config(config, function);
    if (result == SUCCESS && kernel->gather && !is_gathered)
        kernel->gather(constant_memory, params);
    else if (result == SUCCESS)
        memcpy(constant_memory, params[0], (size_t)kernel->params_bytes);
    if (result == SUCCESS)
        result = captures ? capture_launch(config, function, constant_memory, kernel->params_bytes)
                          : launch_locked(config, function, constant_memory);
    unlock_driver();
    return result;
}

EXPORT Result cuLaunchKernelEx(const CudaLaunchConfig *config, const Function *function,
                               void **params, void **extra) {
    return launch_kernel(config, function, extra ? NULL : params, false);
}
