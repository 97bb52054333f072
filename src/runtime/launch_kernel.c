// Queues one kernel. Where the GPU allows it, the kernel may start while the previous one is still
// running, which hides its set-up; the kernel itself then waits before it touches any data.
#include "runtime/launch.h"

int launch_kernel(const Launch *launch, const Grid *grid, void *params) {
    CudaLaunchAttribute attributes[2];
    CudaLaunchConfig config = {
        .grid = {(unsigned)grid->blocks, 1, 1},
        .block = {(unsigned)grid->threads, 1, 1},
        .shared_bytes = (unsigned)grid->shared_bytes,
        .stream = launch->stream,
        .attributes = attributes,
    };
    if (launch->overlap)
        attributes[config.attribute_count++] =
            (CudaLaunchAttribute){CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION, {1}};
    if (grid->cluster > 1)
        attributes[config.attribute_count++] =
            (CudaLaunchAttribute){CUDA_LAUNCH_CLUSTER_DIMENSION, {(unsigned)grid->cluster, 1, 1}};
    return launch->driver->launch(&config, launch->functions[grid->role], &params, NULL);
}
