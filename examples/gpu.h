// What the GPU examples share: opening the GPU, and bf16 arrays of small whole numbers on it.
#ifndef EXAMPLES_GPU_H
#define EXAMPLES_GPU_H

#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check(const char *failure) {
    if (failure) {
        fprintf(stderr, "%s\n", failure);
        exit(1);
    }
}

static inline void cuda(CUresult result) {
    if (result == CUDA_SUCCESS)
        return;
    const char *words = NULL;
    cuGetErrorString(result, &words);
    check(words ? words : "the CUDA driver failed");
}

static inline void open_gpu(void) {
    CUdevice device = 0;
    CUcontext context = NULL;
    cuda(cuInit(0));
    cuda(cuDeviceGet(&device, 0));
    cuda(cuDevicePrimaryCtxRetain(&context, device));
    cuda(cuCtxSetCurrent(context));
}

static inline void *gpu_allocate(size_t bytes) {
    CUdeviceptr address = 0;
    if (bytes > 0)
        cuda(cuMemAlloc(&address, bytes));
    return (void *)(uintptr_t)address;
}

// Each is -1, 0 or 1, so that a product of them is exact and can be compared with ==.
static inline void fill_random(float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(rand() % 3 - 1);
}

// The GPU gets `count` values as bf16, going round the first `period` of them.
static inline void upload_bf16(void *to, const float *values, size_t period, size_t count) {
    uint16_t *halves = malloc(count * sizeof *halves);
    check(halves ? NULL : "out of memory");
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = 0;
        memcpy(&bits, &values[i % period], sizeof bits);
        halves[i] = (uint16_t)(bits >> 16);
    }
    cuda(cuMemcpyHtoD((uintptr_t)to, halves, count * sizeof *halves));
    // The copy is on the default stream, which a non-blocking one does not wait for.
    cuda(cuStreamSynchronize(NULL));
    free(halves);
}

// `count` random values, on the host and in new memory on the GPU.
static inline void *random_array(float *values, size_t count) {
    void *array = gpu_allocate(count * sizeof(uint16_t));
    fill_random(values, count);
    upload_bf16(array, values, count, count);
    return array;
}

static inline float dot(const float *x, const float *y, int length) {
    float sum = 0;
    for (int i = 0; i < length; i++)
        sum += x[i] * y[i];
    return sum;
}

#endif
