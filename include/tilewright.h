// tilewright: matrix products with a fused epilogue, compiled at run time for NVIDIA GPUs, or run
// on the CPU. This header is the whole public API. Any thread may call any function, and needs
// 64 KiB of stack to do so.
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define TW_API __attribute__((visibility("default")))
#else
#define TW_API
#endif

#define TW_VERSION "0.2.0"

// A later release may add constants of any kind, and fields at the end of a struct that starts with
// its size. So the types of constants are integers: in C++ an enum could not hold the new values.

// ---- Errors ----

typedef int32_t tw_status;
enum {
    TW_OK = 0,
    TW_ERROR_VALUE = 1,       // a wrong shape, stride, size, epilogue or schedule
    TW_ERROR_TYPE = 2,        // a wrong dtype, or a missing or unused operand
    TW_ERROR_UNSUPPORTED = 3, // a valid call that this version or this GPU cannot run
    TW_ERROR_MISSING = 4,     // no usable driver, GPU or NVRTC; the message says what to install
    TW_ERROR_MEMORY = 5,
    TW_ERROR_CUDA = 6, // the driver or NVRTC failed
    TW_ERROR_IO = 7
};

// Every function that can fail takes one of these last, or NULL.
typedef struct tw_error {
    char message[1024];
} tw_error;

// ---- Tensors ----

typedef int32_t tw_dtype;
enum {
    TW_DTYPE_DEFAULT = 0,
    TW_F64 = 1,
    TW_F32 = 2,
    TW_F16 = 3,
    TW_BF16 = 4,
    TW_E4M3 = 5,
    TW_E5M2 = 6,
    TW_S8 = 7, // its products are summed in s32, which K over 131,071 can overflow
    TW_S32 = 8,
    // These can be read, but not written.
    TW_S64 = 9,
    TW_U8 = 10,
    TW_BOOL = 11, // a byte, which is true unless it is 0
    TW_E8M0 = 12  // a power of two, for scales: the byte b is 2^(b - 127), and 255 is NaN
};

#define TW_CPU 0
#define TW_CUDA(index) (1 + (index))

// A view of memory that the caller owns. Any element-aligned pointer and any strides will do.
typedef struct tw_tensor {
    void *data;
    tw_dtype dtype;
    int32_t rank;
    const int64_t *shape;
    const int64_t *strides; // in elements; NULL means dense and row-major
    int32_t device;         // TW_CPU or TW_CUDA(index)
} tw_tensor;

// Binds a name in the epilogue: an operand, or the buffer of a stored output.
typedef struct tw_arg {
    const char *name;
    const tw_tensor *tensor; // NULL for a scalar given by value
    double value;
} tw_arg;

// ---- Calls ----

// Supplies memory that a call lacks. `wanted` describes a dense tensor. `name` is a stored output's
// name, TW_RESULT or TW_WORKSPACE. Both last until this returns. Return the address, or NULL
// to fail the call; an empty tensor needs no address. The workspace may be released, in stream
// order, as soon as the call returns.
typedef void *tw_allocator(void *context, const char *name, const tw_tensor *wanted);
#define TW_RESULT "_result"
#define TW_WORKSPACE "_workspace"

// One product: out = epilogue(a @ b), broadcast as numpy.matmul does. Zero is every default.
typedef struct tw_call {
    size_t size; // sizeof(tw_call)
    const tw_tensor *a;
    const tw_tensor *b;
    const tw_tensor *out; // NULL asks `allocator` for it
    const char *epilogue; // NULL means "acc"
    const tw_arg *args;
    size_t arg_count;
    const tw_tensor *b2; // the B of `acc2`, with b's shape and dtype
    void *stream;        // a CUstream or cudaStream_t
    void *workspace;     // device memory that may hold garbage; no two streams may share it
    size_t workspace_size;
    tw_allocator *allocator;
    void *allocator_context;
    int64_t out_dtype; // a tw_dtype: the result's, where `out` is NULL
    // These three are s32 or s64, on the others' device. A GPU call never reads them on the host.
    // `offsets` holds the ends of G groups. They cut the rows of (M, K) by (G, K, N), giving
    // (M, N); or the K of (M, K) by (K, N), giving (G, M, N).
    const tw_tensor *offsets;
    // Row i of the product reads a[rows[i]].
    const tw_tensor *rows;
    // Row i of the main result goes to out[out_rows[i]], unless that index is negative.
    const tw_tensor *out_rows;
    // Each element of a factor is multiplied by its block's scale. A scale has its factor's rank
    // and order, and a float dtype or TW_E8M0.
    const tw_tensor *a_scale;
    const tw_tensor *b_scale;
    const tw_tensor *b2_scale; // with b_scale's shape
    // The blocks' sides, which are powers of two, and 32 or more along K. 0 takes a side from the
    // scale's shape.
    int64_t a_block[2]; // along M, then K
    int64_t b_block[2]; // along K, then N
    // More columns of B, which lie elsewhere. Each part, `b` included, is then (K, a multiple of
    // 64), and all have the same strides, with contiguous columns.
    const tw_tensor *b_more[2];
    // A thin product that is added to acc, as in LoRA: (M, R) by (R, N), both f16 or both bf16.
    const tw_tensor *a_update;
    const tw_tensor *b_update;
} tw_call;

// Inclusive. {0, 0} means the size that the call has.
typedef struct tw_range {
    int64_t min;
    int64_t max;
} tw_range;

#define TW_PRECISION_TF32 1  // lets a GPU round f32 inputs to TF32
#define TW_PRECISION_SPLIT 2 // lets it multiply them in narrower parts, about as accurately as f32
#define TW_NO_WORKSPACE 1    // a workspace_limit under which nothing fits

// How to compute it. Zero is every default, and NULL stands for all of them.
typedef struct tw_options {
    size_t size;             // sizeof(tw_options)
    const char *schedule;    // such as "tile=128x256,split=stream-k"; the planner fills in the rest
    const char *arch;        // such as "sm_90a", present or not; for tw_explain and tw_export only
    size_t workspace_limit;  // bytes
    int32_t precision;       // 0, or a TW_PRECISION
    int32_t batch_invariant; // 1: a row's bits depend on neither M, the batch nor alignment
    int32_t fast_accum;      // 1: fp8 sums may stay in the tensor cores' short accumulator
    int32_t max_sms;
    int32_t threads;     // on the CPU
    int32_t max_kernels; // in a set
    int64_t align;       // a promise: bytes that divide every pointer and non-unit stride
    tw_range m;          // ranges are for tw_compile, tw_explain and tw_export only
    tw_range n;
    tw_range k;
    tw_range batch;
} tw_options;

// Plans, compiles if need be, and runs. On a GPU the work is queued on call->stream. Without a
// workspace or an allocator, it takes what it needs from the driver in stream order; if the driver
// has no memory pools, it picks a schedule that needs none.
TW_API tw_status tw_matmul(const tw_call *call, const tw_options *options, tw_error *error);

// ---- Packed weights ----

// A quantised B, as a checkpoint has it. A weight is (code - zero) * scale. Zero is every default.
typedef struct tw_weights {
    size_t size;            // sizeof(tw_weights)
    const char *format;     // "u4" or "e2m1", whose codes are TW_U8, one to a byte; "s8"; or "e4m3"
    const tw_tensor *codes; // (K, N) or (G, K, N)
    const tw_tensor *scale; // as tw_call's b_scale, but blocks along K start at 16; NULL means 1
    const tw_tensor *zero;  // with scale's shape, or NULL for `zero_value`
    double zero_value;
    int64_t block[2]; // as tw_call's b_block
    void *stream;
} tw_weights;

// Makes *packed a tensor that a call may give as b or b2, beside an `a` of f16 or bf16, or on the
// CPU of f32. It gets the codes' shape (the same pointer) and device, and a dtype of its own, whose
// number and layout are private to this version. If packed->data is NULL, that is all, and no
// tensor is touched. Otherwise this fills tw_packed_size(packed) bytes there, which must be aligned
// to 16, and waits for the stream. Those bytes may be copied to any other device.
TW_API tw_status tw_pack(const tw_weights *weights, tw_tensor *packed, tw_error *error);

// In bytes. It is 0 for a tensor that tw_pack did not describe, or that is empty.
TW_API size_t tw_packed_size(const tw_tensor *packed);

#define TW_UNPACK_WEIGHTS 0 // `out` has the codes' shape, and is f32, f16 or bf16
#define TW_UNPACK_CODES 1   // these three give back what tw_pack was given, in its shape and dtype,
#define TW_UNPACK_SCALE 2   // but an f64 as f32, and a whole zero as s8 (as u8 with "u4")
#define TW_UNPACK_ZERO 3

// Writes one of those to `out`, which is on the same device. On a GPU it only queues the work.
TW_API tw_status tw_unpack(const tw_tensor *packed, int32_t part, const tw_tensor *out,
                           void *stream, tw_error *error);

// ---- Compile now, launch later ----

// An immutable set of kernels.
typedef struct tw_kernels tw_kernels;

// Fixes the dtypes, layouts and epilogue of `example`, whose data pointers may be NULL, and the
// ranges of sizes in `options`.
TW_API tw_status tw_compile(const tw_call *example, const tw_options *options, tw_kernels **kernels,
                            tw_error *error);

// The bytes of workspace with which `call` runs fastest. With no call, enough for any in range.
TW_API tw_status tw_workspace_size(const tw_kernels *kernels, const tw_call *call, size_t *bytes,
                                   tw_error *error);

// Never compiles, synchronises or allocates device memory, other than through call->allocator.
// With too little workspace it picks a schedule that fits. call->epilogue may be NULL. In another
// CUDA context than tw_compile's, each kernel's first launch loads it there.
TW_API tw_status tw_launch(const tw_kernels *kernels, const tw_call *call, tw_error *error);

TW_API void tw_release(tw_kernels *kernels);

// ---- Tuning and exporting ----

// `stage` is a word for a person. Return nonzero to stop; nothing is then recorded.
typedef int tw_progress(void *context, const char *stage, int32_t done, int32_t total);

typedef struct tw_tuning {
    size_t size;           // sizeof(tw_tuning)
    double seconds;        // a budget, after which no more candidates are tried; 0 is none
    tw_progress *progress; // called on the caller's thread
    void *progress_context;
    int64_t retune; // even if there is a record already
    // The results. All are zero if there was nothing to tune, no time, or a request to stop.
    double tuned_us;
    double planned_us;
    int32_t raced;      // candidates; 0 if the record was there already
    int32_t rejected;   // those that did not compile, or were wrong
    char schedule[256]; // empty if nothing beat the planner's choice
} tw_tuning;

// Races the planner's best candidates on memory of its own, and writes a record that later calls of
// this problem use. It touches no tensor, and data pointers may be NULL. options->schedule narrows
// the search. On the CPU there is nothing to tune. `tuning` may be NULL.
TW_API tw_status tw_tune(const tw_call *call, const tw_options *options, tw_tuning *tuning,
                         tw_error *error);

// What tw_compile would make, as the text of `name`.h and `name`.c, which need only the CUDA
// driver. options->arch may be a list, such as "sm_80,sm_90a". It refuses an example with a
// layout that the exported arguments cannot describe. Give both texts to tw_free.
TW_API tw_status tw_export(const tw_call *example, const tw_options *options, const char *name,
                           char **header, char **source, tw_error *error);

// ---- Looking inside ----

typedef int32_t tw_format;
enum {
    TW_FORMAT_TEXT = 0,  // the plan, its reasons and the runners-up
    TW_FORMAT_JSON = 1,  // the same; its fields are diagnostic and free to change
    TW_FORMAT_IR = 2,    // the epilogue after the compiler's passes
    TW_FORMAT_SVG = 3,   // SMs against time
    TW_FORMAT_CUDA = 4,  // the kernel's source, self-contained
    TW_FORMAT_PTX = 5,   // needs NVRTC
    TW_FORMAT_CUBIN = 6, // needs NVRTC
};

// Shows what tw_matmul would do, or tw_compile if `options` has a range. It touches no tensor, and
// data pointers may be NULL. Give *text to tw_free; a NUL follows its *size bytes. `size` may be
// NULL.
TW_API tw_status tw_explain(const tw_call *call, const tw_options *options, tw_format format,
                            char **text, size_t *size, tw_error *error);

TW_API void tw_free(void *text);

#define TW_AXIS_M 1
#define TW_AXIS_N 2
#define TW_BLOCK_COLUMNS(axes) (1 << ((axes) >> 2 & 7)) // the C of x[m,n/C], or 1

// What an epilogue's name stands for. `axes` has a TW_AXIS bit for each index after the name.
// Ignore any other bit. `name` lasts until this returns.
typedef void tw_name_visitor(void *context, const char *name, int32_t axes, int32_t is_output);

// Visits an epilogue's operands ("acc2" too, if it is used), then its stored outputs in order.
TW_API tw_status tw_epilogue_names(const char *epilogue, tw_name_visitor *visit, void *context,
                                   tw_error *error);

// Writes the statements that take the gradients of the outputs in `given` back to the names in
// `wanted`, which may have acc and acc2. Both list names between blanks, and the main result is
// TW_RESULT. `dtype` is A's. docs/c-api.md says what the statements read, and what they leave for
// you to store. Free *statements with tw_free.
TW_API tw_status tw_epilogue_gradient(const char *epilogue, tw_dtype dtype, const char *given,
                                      const char *wanted, char **statements, tw_error *error);

// ---- Micro-kernels, for your own kernels ----

#define TW_INSTRUCTION_WGMMA 1

// The product of two tiles in shared memory, by a group of warps.
typedef struct tw_micro_spec {
    size_t size;        // sizeof(tw_micro_spec)
    const char *name;   // the prefix of all that the header declares
    const char *arch;   // such as "sm_80"
    const char *layout; // of A and B: "nn", "nt", "tn" or "tt"; NULL means "nn", both row-major
    tw_dtype dtype;
    tw_dtype b_dtype; // where A and B are two fp8 types
    int32_t precision;
    int32_t tile_m;
    int32_t tile_n;
    int32_t tile_k;
    int32_t warps_m;     // a grid of warps; zeros choose one that does not spill
    int32_t warps_n;     // 1, with a warps_m of 0, chooses one that keeps each row in one warp
    int32_t instruction; // TW_INSTRUCTION_WGMMA gives Hopper's products and copies
    int32_t align;       // a promise: bytes that divide every pointer, stride and line's length
} tw_micro_spec;

// TW_FORMAT_CUDA gives a self-contained header; TW_FORMAT_JSON its sizes, its alignment and each
// accumulator's place; TW_FORMAT_TEXT a line for each warning. Needs no GPU. Give *text to tw_free.
TW_API tw_status tw_micro(const tw_micro_spec *spec, tw_format format, char **text, size_t *size,
                          tw_error *error);

// ---- The library ----

#define TW_CACHE_LIST 0
#define TW_CACHE_CLEAR 1 // removes the kernels, and keeps the tuning records

// Acts on the cache on disk. *report is for a person; give it to tw_free.
TW_API tw_status tw_cache(int32_t action, char **report, tw_error *error);

// A count since the process began: "compiles", "cache_hits" or "launches". -1 for any other name.
TW_API int64_t tw_stat(const char *name);

// The library's TW_VERSION.
TW_API const char *tw_version(void);

#ifdef __cplusplus
}
#endif
#endif
