// What an exported file has beside the library's launcher: loading, and binding a call. This folder
// is not compiled into the library. Its text is copied into each export.
#ifndef TW_EXPORT_STANDALONE_H
#define TW_EXPORT_STANDALONE_H

#include "runtime/choice.h"
#include "runtime/launch.h"

enum { EXPORT_SIZES = 4 }; // m, n, k, and the batch or the groups

// ---- The tables that `tilewright export` writes ----

// What can be wrong with a tensor. A message must outlast the call, so each has its own literals.
typedef struct {
    const char *stride;
    const char *batch_stride;
    const char *span;
    const char *shared;
    const char *null;
    const char *misaligned;
    const char *promise;
    const char *unserved;
    const char *packed;
} ExportFaults;

#define EXPORT_FAULTS(field)                                                                     \
    {                                                                                            \
        field ".stride is less than the length of the rows that it steps over",                  \
            field ".batch_stride is negative",                                                   \
            field ".stride or .batch_stride is too long for any memory",                         \
            field ".shared is set, but the batch cannot share an output", field ".data is NULL", \
            field ".data is not aligned to its elements",                                        \
            field ".data or a stride of it breaks the alignment that was promised at export",    \
            field " or its rows are not aligned to 16 bytes, and no exported kernel takes that", \
            field " is packed, so its data must be aligned to 16 bytes, and its strides 0"       \
    }

// One of the arguments' tensors, which are in a Call's order.
typedef struct {
    TensorInfo info;
    int by_columns; // its columns are contiguous, not its rows
    int shared;     // by all batch entries
    ExportFaults faults;
} ExportSlot;

typedef struct {
    const void *variant;
    const void *cubin;
    const char *names[KERNEL_COUNT]; // NULL where the binary has no such function
    int shared_bytes[KERNEL_COUNT];
} ExportKernel;

// A set of kernels for one architecture.
typedef struct {
    const void *gpu;
    const void *rates;
    const void *rules;
    const ExportKernel *kernels;
    int count;
    int64_t workspace;
} ExportTarget;

typedef struct {
    const ExportTarget *targets;
    int target_count;
    const ExportSlot *slots;
    int tensor_count;
    int b_count;
    int output_count;
    int input_count;
    int64_t align;
    int64_t rank; // of an update
    int ragged;   // a Ragged
    struct {
        int64_t min;
        int64_t max;
        const char *refusal;
    } ranges[EXPORT_SIZES];
} Export;

// ---- The arguments: the exported header's structs start like these ----

typedef struct {
    const void *data;
    int64_t stride;
    int64_t batch_stride;
    int64_t shared;
    double value;
} ExportTensor;

typedef struct {
    int64_t sizes[EXPORT_SIZES];
    ExportTensor tensors[MAX_TENSORS];
    // A header has these only if it needs them, straight after its last tensor.
    int64_t source_rows;
    int64_t target_rows;
} ExportArgs;

typedef struct {
    const void *data;
    int64_t strides[3];
} ExportPart;

typedef struct {
    int64_t count;
    int64_t k;
    int64_t n;
    ExportPart parts[3]; // the codes, the scales and the zeros
    int64_t block[2];
} ExportWeights;

// `coding` is the export's. The first gives 0 for sizes that the second refuses.
size_t export_packed_size(int coding, const ExportWeights *weights);
const char *export_pack(int coding, const ExportWeights *weights, void *packed);

// ---- Once loaded ----

// X(name, parameters...). Each returns a CUresult.
#define EXPORT_DRIVER(X)                                  \
    X(cuInit, unsigned)                                   \
    X(cuGetErrorString, int, const char **)               \
    X(cuDeviceGet, int *, int)                            \
    X(cuDeviceGetAttribute, int *, int, int)              \
    X(cuDevicePrimaryCtxRetain, void **, int)             \
    X(cuDevicePrimaryCtxRelease_v2, int)                  \
    X(cuCtxGetCurrent, void **)                           \
    X(cuCtxGetDevice, int *)                              \
    X(cuCtxPushCurrent_v2, void *)                        \
    X(cuCtxPopCurrent_v2, void **)                        \
    X(cuModuleLoadData, void **, const void *)            \
    X(cuModuleUnload, void *)                             \
    X(cuModuleGetFunction, void **, void *, const char *) \
    X(cuFuncLoad, void *)                                 \
    X(cuFuncSetAttribute, void *, int, int)

#define EXPORT_POINTER(name, ...) int (*name)(__VA_ARGS__);

typedef struct {
    void *module;
    void *functions[KERNEL_COUNT];
} ExportModule;

typedef struct {
    EXPORT_DRIVER(EXPORT_POINTER)
    LaunchDriver driver;
    uint64_t id; // never reused
    const Export *tables;
    const ExportTarget *target;
    void *context;
    int device;
    bool retained; // the context is the device's primary one, and is ours to release
    Gpu gpu;
    Rates rates;
    SetRules rules;
    int64_t workspace;
    Variant *variants;
    ExportModule *modules;
} ExportState;

// Those that can fail return a message, or NULL.
const char *export_open(const Export *tables, ExportState **state);
void export_close(ExportState *state);
const char *export_message(const ExportState *state, int result);

size_t export_bytes(const ExportState *state, const ExportArgs *args);
const char *export_run(const ExportState *state, const ExportArgs *args, void *workspace,
                       size_t workspace_size, void *stream);

#endif
