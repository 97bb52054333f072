// The few calls of the CUDA driver that the command needs as any program would, loaded at run time.
#include "cli/device.h"

#include "cli/status.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

// X(name, parameters...). Each returns a CUresult, which is 0 for success.
#define FUNCTIONS(X)                                   \
    X(cuInit, unsigned)                                \
    X(cuGetErrorString, int, const char **)            \
    X(cuDeviceGetCount, int *)                         \
    X(cuDeviceGet, int *, int)                         \
    X(cuDeviceGetName, char *, int, int)               \
    X(cuDevicePrimaryCtxRetain, void **, int)          \
    X(cuCtxSetCurrent, void *)                         \
    X(cuMemAlloc_v2, uint64_t *, size_t)               \
    X(cuMemFree_v2, uint64_t)                          \
    X(cuMemcpyHtoD_v2, uint64_t, const void *, size_t) \
    X(cuMemcpyDtoH_v2, void *, uint64_t, size_t)       \
    X(cuEventCreate, void **, unsigned)                \
    X(cuEventRecord, void *, void *)                   \
    X(cuEventSynchronize, void *)                      \
    X(cuEventElapsedTime, float *, void *, void *)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct { FUNCTIONS(DECLARE) } cuda;

static char name[128] = "CPU";
static void *context; // NULL on the CPU
static void *start_event;
static void *stop_event;
static double start_time;

static bool load_driver(void) {
#define SYMBOL(name, ...) {#name, &cuda.name},
    const struct {
        const char *name;
        void *pointer;
    } symbols[] = {FUNCTIONS(SYMBOL)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    for (size_t i = 0; i < COUNT(symbols); i++) {
        void *address = library ? dlsym(library, symbols[i].name) : NULL;
        if (!address)
            return false;
        memcpy(symbols[i].pointer, &address, sizeof address);
    }
    return true;
}

static tw_status check(int result, const char *doing, tw_error *error) {
    if (result == 0)
        return TW_OK;
    const char *words = NULL;
    cuda.cuGetErrorString(result, &words);
    return FAIL(error, TW_ERROR_CUDA, "%s failed: %s (code %d)", doing, words ? words : "no reason",
                result);
}

static tw_status count_gpus(int *count, tw_error *error) {
    if (!load_driver())
        return FAIL(error, TW_ERROR_MISSING,
                    "no CUDA driver was found; install NVIDIA's driver (nvidia.com/drivers), or "
                    "use --device cpu");
    tw_error reason;
    if (check(cuda.cuInit(0), "starting the CUDA driver", &reason) != TW_OK)
        return FAIL(error, TW_ERROR_MISSING,
                    "%.512s; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu",
                    reason.message);
    return check(cuda.cuDeviceGetCount(count), "counting the GPUs", error);
}

// Explaining has the library look at the driver and the GPU, and opens neither.
static tw_status ask_library(int device, tw_error *error) {
    const int64_t shape[] = {1, 1};
    const tw_tensor one = {NULL, TW_F32, 2, shape, NULL, device};
    const tw_call call = {.size = sizeof call, .a = &one, .b = &one};
    char *text = NULL;
    const tw_status status = tw_explain(&call, NULL, TW_FORMAT_IR, &text, NULL, error);
    tw_free(text);
    return status;
}

int device_default(void) {
    int count = 0;
    tw_error reason;
    if (count_gpus(&count, &reason) != TW_OK || count == 0)
        return TW_CPU;
    const tw_status status = ask_library(TW_CUDA(0), &reason);
    if (status != TW_ERROR_MISSING && status != TW_ERROR_UNSUPPORTED)
        return TW_CUDA(0);
    fprintf(stderr, "tilewright: using the CPU, because %s\n", reason.message);
    return TW_CPU;
}

tw_status device_open(int device, tw_error *error) {
    if (device == TW_CPU)
        return TW_OK;
    int index = device - TW_CUDA(0);
    int count = 0;
    TRY(count_gpus(&count, error));
    if (index >= count)
        return FAIL(error, TW_ERROR_MISSING, "there is no device cuda:%d; the driver sees %d GPU%s",
                    index, count, count == 1 ? "" : "s");
    const char *doing = "opening the GPU";
    int handle = 0;
    TRY(check(cuda.cuDeviceGet(&handle, index), doing, error));
    TRY(check(cuda.cuDeviceGetName(name, sizeof name - 1, handle), doing, error));
    TRY(check(cuda.cuDevicePrimaryCtxRetain(&context, handle), doing, error));
    TRY(check(cuda.cuCtxSetCurrent(context), doing, error));
    TRY(check(cuda.cuEventCreate(&start_event, 0), doing, error));
    return check(cuda.cuEventCreate(&stop_event, 0), doing, error);
}

const char *device_name(void) {
    return name;
}

tw_status device_allocate(size_t bytes, void **memory, tw_error *error) {
    uint64_t address = 0;
    if (bytes > 0)
        TRY(check(cuda.cuMemAlloc_v2(&address, bytes), "allocating GPU memory", error));
    *memory = (void *)(uintptr_t)address;
    return TW_OK;
}

void device_free(void *memory) {
    if (memory)
        cuda.cuMemFree_v2((uintptr_t)memory);
}

tw_status device_upload(void *memory, const void *host, size_t bytes, tw_error *error) {
    if (bytes == 0)
        return TW_OK;
    return check(cuda.cuMemcpyHtoD_v2((uintptr_t)memory, host, bytes), "copying to the GPU", error);
}

tw_status device_download(void *host, const void *memory, size_t bytes, tw_error *error) {
    if (bytes == 0)
        return TW_OK;
    return check(cuda.cuMemcpyDtoH_v2(host, (uintptr_t)memory, bytes), "running on the GPU", error);
}

double host_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

tw_status device_start_timer(tw_error *error) {
    start_time = host_seconds();
    return context ? check(cuda.cuEventRecord(start_event, NULL), "timing", error) : TW_OK;
}

tw_status device_stop_timer(double *seconds, tw_error *error) {
    if (!context) {
        *seconds = host_seconds() - start_time;
        return TW_OK;
    }
    float milliseconds = 0;
    TRY(check(cuda.cuEventRecord(stop_event, NULL), "timing", error));
    TRY(check(cuda.cuEventSynchronize(stop_event), "running on the GPU", error));
    TRY(check(cuda.cuEventElapsedTime(&milliseconds, start_event, stop_event), "timing", error));
    *seconds = milliseconds * 1e-3;
    return TW_OK;
}
