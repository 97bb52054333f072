// Matrix product kernels, exported by tilewright 0.1.0. Build linear.c with any C11 compiler.
// It needs only the CUDA driver, which it finds at run time. Any thread may call these functions.
//
//   m        1 to 64
//   n        64
//   k        64
//   batch    1
//   sm_90a   1 kernel, with at most 2179840 bytes of workspace on 132 SMs
#ifndef linear_TILEWRIGHT_H
#define linear_TILEWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Goes up when the structs or functions below change their form.
#define linear_FORMAT 1

// Strides are in elements. Zero is every default.
typedef struct linear_tensor {
    const void *data;     // on the GPU; an output may overlap nothing, but may be an [m, n] input
    int64_t stride;       // between a matrix's rows as they are stored; 0 if it is dense
    int64_t batch_stride; // between batch entries; 0 if they follow each other
    int64_t shared;       // nonzero if every batch entry reads the same data
    double value;         // for a scalar that is given by value
} linear_tensor;

// A size that was exported as one number may be left 0.
typedef struct linear_args {
    int64_t m;
    int64_t n;
    int64_t k;
    int64_t batch;
    linear_tensor a; // bf16, stored as [m, k]
    linear_tensor b; // bf16, stored as [n, k]
    linear_tensor out; // bf16, stored as [m, n]
    linear_tensor input1; // bf16, stored as [n]
} linear_args;

typedef struct linear_kernels linear_kernels;

// Loads the kernels into the current context, else the first GPU's primary one. Like
// linear_launch, it returns NULL, or a message that says what failed.
const char *linear_load(linear_kernels **kernels);

// The bytes of workspace with which `args` runs fastest. With NULL, enough for any sizes in range.
size_t linear_workspace(const linear_kernels *kernels, const linear_args *args);

// Queues the product on `stream`, a CUstream or cudaStream_t. It never allocates or synchronises.
// The workspace is GPU memory that may hold garbage, and that no other stream is using. With too
// little, this picks a schedule that fits.
const char *linear_launch(const linear_kernels *kernels, const linear_args *args,
    void *workspace, size_t workspace_size, void *stream);

// Only once all its launches have ended.
void linear_unload(linear_kernels *kernels);

#ifdef __cplusplus
}
#endif
#endif
