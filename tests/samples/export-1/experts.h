// Matrix product kernels, exported by tilewright 0.1.0. Build x.c with any C11 compiler.
// It needs only the CUDA driver, which it finds at run time. Any thread may call these functions.
//
//   m        0 to 256
//   n        32
//   k        64
//   groups   1 to 8, which cut m
//   align    16 bytes divide each matrix's address and strides
//   sm_90a   1 kernel, with at most 548480 bytes of workspace on 132 SMs
#ifndef x_TILEWRIGHT_H
#define x_TILEWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Goes up when the structs or functions below change their form.
#define x_FORMAT 1

// Strides are in elements. Zero is every default.
typedef struct x_tensor {
    const void *data;     // on the GPU; an output may overlap nothing, but may be an [m, n] input
    int64_t stride;       // between a matrix's rows as they are stored; 0 if it is dense
    int64_t batch_stride; // between batch entries; 0 if they follow each other
    int64_t shared;       // nonzero if every batch entry reads the same data
    double value;         // for a scalar that is given by value
} x_tensor;

// A size that was exported as one number may be left 0.
typedef struct x_args {
    int64_t m;
    int64_t n;
    int64_t k;
    int64_t groups;
    x_tensor a; // bf16, stored as [source_rows, k]
    x_tensor b; // bf16, stored as [groups, n, k]
    x_tensor out; // bf16, stored as [target_rows, n]
    x_tensor output1; // the epilogue's total: f32, stored as [groups, n]
    x_tensor input1; // the epilogue's p: bf16, stored as [m]
    x_tensor input2; // the epilogue's bias: bf16, stored as [groups, n]
    x_tensor offsets; // s32, stored as [groups]
    x_tensor rows; // s64, stored as [m]
    x_tensor out_rows; // s32, stored as [m]
    int64_t source_rows; // the rows that a has; it has no default
    int64_t target_rows; // the rows that out has; it has no default
} x_args;

typedef struct x_kernels x_kernels;

// Loads the kernels into the current context, else the first GPU's primary one. Like
// x_launch, it returns NULL, or a message that says what failed.
const char *x_load(x_kernels **kernels);

// The bytes of workspace with which `args` runs fastest. With NULL, enough for any sizes in range.
size_t x_workspace(const x_kernels *kernels, const x_args *args);

// Queues the product on `stream`, a CUstream or cudaStream_t. It never allocates or synchronises.
// The workspace is GPU memory that may hold garbage, and that no other stream is using. With too
// little, this picks a schedule that fits.
const char *x_launch(const x_kernels *kernels, const x_args *args,
    void *workspace, size_t workspace_size, void *stream);

// Only once all its launches have ended.
void x_unload(x_kernels *kernels);

#ifdef __cplusplus
}
#endif
#endif
