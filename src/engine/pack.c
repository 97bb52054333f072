// Packs and unpacks weights, on the device where they lie.
#include "cpu/pack.h"

#include "cuda/loader.h"
#include "engine/engine.h"
#include "engine/kernel.h"
#include "plan/gpus.h"
#include "problem/packed.h"

enum { MOST_UNPACKING_CTAS = 1 << 16 };

// The places of the two functions in their kernel, as kernel.c names them.
static const KernelRole PACK_FUNCTION = 0;
static const KernelRole UNPACK_FUNCTION = 1;

#define PACKING "packing the weights"

static tw_status launch_job(const CudaScope *scope, Grid grid, void *job, void *stream,
                            tw_error *error) {
    static const Blueprint BLANK;
    Gpu gpu;
    Kernel *kernel = NULL;
    Launch launch = {.driver = scope->driver, .stream = stream};
    TRY(gpu_for_capability(scope->device->capability, &gpu, error));
    TRY(kernel_get(&BLANK, NULL, gpu.arch, &kernel, error));
    TRY(kernel_functions(kernel, scope, &launch.functions, error));
    return cuda_check(launch_kernel(&launch, &grid, job), PACKING, error);
}

static tw_status pack_and_wait(const CudaScope *scope, PackJob *job, void *stream, uint64_t *fault,
                               tw_error *error) {
    const Grid grid = {PACK_FUNCTION, job->entries * job_courses(job), BRICK_N, 1, 0};
    const uintptr_t place = (uintptr_t)job->fault;
    TRY(cuda_check((int)cuda.cuMemsetD8Async(place, 0, sizeof *fault, stream), PACKING, error));
    TRY(cuda_check(
        (int)cuda.cuMemsetD8Async((uintptr_t)job->packed, 0, (size_t)job_bytes(job), stream),
        PACKING, error));
    TRY(launch_job(scope, grid, job, stream, error));
    TRY(cuda_check((int)cuda.cuMemcpyDtoHAsync_v2(fault, place, sizeof *fault, stream), PACKING,
                   error));
    return cuda_check((int)cuda.cuStreamSynchronize(stream), PACKING, error);
}

static tw_status pack_on_gpu(int index, PackJob *job, void *stream, uint64_t *fault,
                             tw_error *error) {
    CudaScope scope;
    unsigned long long place = 0;
    if (job->entries * job_courses(job) > INT32_MAX)
        return FAIL(error, TW_ERROR_UNSUPPORTED, "'codes' has too many columns for a GPU");
    TRY(cuda_enter(index, &scope, error));
    const unsigned mode = cuda_relax_capture_mode();
    tw_status status = cuda_check((int)cuda.cuMemAlloc_v2(&place, sizeof *fault), PACKING, error);
    if (status == TW_OK) {
        job->fault = (u64 *)(uintptr_t)place;
        status = pack_and_wait(&scope, job, stream, fault, error);
        cuda.cuMemFree_v2(place);
    }
    cuda_restore_capture_mode(mode);
    cuda_leave(&scope);
    return status;
}

tw_status engine_pack(const tw_weights *weights, tw_tensor *packed, tw_error *error) {
    PackJob job;
    uint64_t fault = 0;
    TRY(pack_bind(weights, packed, &job, error));
    if (!job.packed || job_bytes(&job) == 0)
        return TW_OK;
    TRY(packed->device == TW_CPU
            ? cpu_pack(&job, &fault, error)
            : pack_on_gpu(packed->device - TW_CUDA(0), &job, weights->stream, &fault, error));
    return pack_check_fault(&job, fault, error);
}

tw_status engine_unpack(const tw_tensor *packed, int part, const tw_tensor *out, void *stream,
                        tw_error *error) {
    UnpackJob job;
    CudaScope scope;
    TRY(unpack_bind(packed, part, out, &job, error));
    const int64_t ctas = ceil_div(job.from.entries * job.rows * job.columns, UNPACK_THREADS);
    if (ctas == 0 || packed->device == TW_CPU)
        return cpu_unpack(&job, error);
    TRY(cuda_enter(packed->device - TW_CUDA(0), &scope, error));
    const Grid grid = {UNPACK_FUNCTION, min64(ctas, MOST_UNPACKING_CTAS), UNPACK_THREADS, 1, 0};
    const tw_status status = launch_job(&scope, grid, &job, stream, error);
    cuda_leave(&scope);
    return status;
}
