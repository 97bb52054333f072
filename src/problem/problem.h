// Turns a caller's tensors into a canonical Call, or says what is wrong with them.
#ifndef TW_PROBLEM_PROBLEM_H
#define TW_PROBLEM_PROBLEM_H

#include "problem/dtype.h"
#include "runtime/call.h"

// A block of columns, as in x[m,n/C], has up to 2^MOST_BLOCK_SHIFT of them.
enum { MOST_BLOCK_SHIFT = 7 };

// The indices as an epilogue writes them.
static inline const char *indices_text(Axes axes, int shift) {
    static const char *const TEXTS[] = {"[]",       "[m]",      "[n]",      "[m,n]",
                                        "[m,n/2]",  "[m,n/4]",  "[m,n/8]",  "[m,n/16]",
                                        "[m,n/32]", "[m,n/64]", "[m,n/128]"};
    return TEXTS[(int)axes + shift];
}

static inline const char *reduction_name(Reduction reduction) {
    static const char *const NAMES[REDUCE_COUNT] = {"none", "sum",       "max",
                                                    "min",  "logsumexp", "argmax"};
    return NAMES[reduction];
}

// A name through which an epilogue reads or writes.
typedef struct {
    const char *name; // TW_RESULT for the main result
    Axes axes;
    Reduction reduction; // outputs only
    tw_dtype cast;       // outputs only: the outermost cast, or 0
    int shift;           // it has a value for each block of 2^shift columns
} Port;

static inline const char *port_indices(const Port *port) {
    return indices_text(port->axes, port->shift);
}

// Whether it has a value for every element.
static inline bool port_is_full(const Port *port) {
    return port->axes == AXES_MN && port->shift == 0;
}

// What an epilogue needs bound. Its order is that of a Call's inputs and outputs.
typedef struct {
    int b_count;         // 2 if it reads acc2
    Axes indices;        // those that it reads as values, or that an argmax returns
    bool has_blocks;     // of columns, in a call or in a port
    int reduced_columns; // of the widest block_sum or block_max, or 0
    int input_count;
    int output_count;
    Port inputs[MAX_INPUTS];
    Port outputs[MAX_OUTPUTS];
} Signature;

// With no main result, output 0 has no axes.
static inline bool signature_has_result(const Signature *signature) {
    return signature->outputs[0].axes == AXES_MN;
}

typedef struct {
    int device; // TW_CPU or TW_CUDA(index)
    // For each size, the scale whose blocks along it are unsure, or 0. One block of any large side
    // would cover this call's size, and the caller has stated none.
    uint8_t unsure_blocks[DIM_NONE];
    bool reads_m; // Then no batch may become rows.
    // If this is a group or a part of a larger problem, its place there. Blocks of scales count
    // from 0.
    int64_t first_m;
    int64_t first_n;
    int64_t first_k;
    Call call;
} Problem;

typedef enum {
    BIND_TO_RUN,     // missing outputs come from call->allocator, once all else has been checked
    BIND_TO_DESCRIBE // data may be NULL, and missing outputs are taken to be dense and aligned
} BindMode;

// Allocates nothing itself, and is quick: every call and launch goes through it.
// - A 1-D A has m = 1, and every shape lacks that dimension. A 1-D B does the same to n.
// - An empty tensor's data may be NULL, and its strides are those of a dense one. So an output is
//   empty just if it has a nonzero stride along a size of 0; a reduction may be left to fill.
// - Only BIND_TO_RUN looks at addresses.
tw_status problem_bind(const tw_call *call, const Signature *signature, BindMode mode,
                       Problem *problem, tw_error *error);

// Refuses sizes whose indices the epilogue reads, and f32 cannot hold.
tw_status signature_check_indices(const Signature *signature, int64_t m, int64_t n,
                                  tw_error *error);

// Moves batch dimensions into M for as long as B is shared and the rest are one tall matrix.
void problem_fold_batch(Problem *problem);

// What a message calls the tensor with this index in a call's list, and this role.
const char *tensor_name(const Signature *signature, int index, TensorRole role);

// The same for a role from FIRST_EXTRA on, which is also its field of a tw_call.
const char *extra_name(TensorRole role);

#endif
