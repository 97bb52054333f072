// A product in canonical form: validated, broadcast, and with its batch dimensions merged.
#ifndef TW_RUNTIME_CALL_H
#define TW_RUNTIME_CALL_H

#include "device/axes.h"
#include "device/packed/brick.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The most batch dimensions that a call has, and the most inputs and outputs that its epilogue has.
enum { MAX_BATCH_RANK = 8, MAX_INPUTS = 24, MAX_OUTPUTS = 8 };

// A call lists its tensors in this order, and so does an export. A new role goes at the end.
// From FIRST_EXTRA on, a call has one tensor of a role or none.
typedef enum {
    TENSOR_FACTOR,
    TENSOR_OUTPUT,
    TENSOR_INPUT,
    TENSOR_OFFSETS,  // The end of each group. The groups are the call's batch.
    TENSOR_ROWS,     // For each row of the product, the row of A that it reads.
    TENSOR_OUT_ROWS, // For each row of the product, the row of the main result that it writes.
    TENSOR_A_SCALE,  // The scales of the caller's A, which they follow through a swap.
    TENSOR_B_SCALE,
    TENSOR_B2_SCALE,
    TENSOR_B_PART1, // The caller's B goes on in these, from Call.part_starts on.
    TENSOR_B_PART2,
    // The factors of a thin product that is added to the sums. They are m and n rows of `rank`.
    TENSOR_A_UPDATE,
    TENSOR_B_UPDATE,
    ROLE_COUNT,
    FIRST_EXTRA = TENSOR_OFFSETS
} TensorRole;

enum { MAX_PORTS = MAX_OUTPUTS + MAX_INPUTS + ROLE_COUNT - FIRST_EXTRA };
enum { MAX_TENSORS = MAX_FACTORS + MAX_PORTS };

// The size that counts a tensor's rows or columns. With DIM_NONE there is just one of them. The
// next two stand in for M, in an A that is gathered from and in a result that is scattered to.
typedef enum { DIM_M, DIM_N, DIM_K, DIM_NONE, DIM_SOURCE, DIM_TARGET, DIM_RANK } Dim;

// B has up to LATER_PARTS parts after its first, and each has a multiple of PART_COLUMNS columns.
enum { LATER_PARTS = 2, PART_COLUMNS = 64 };

// What a tensor is, wherever it lies. A is m rows of k and each B is n rows of k, so that they can
// trade places. The epilogue's tensors have M or nothing as rows, and N or nothing as columns.
typedef struct {
    uint8_t role;  // A TensorRole.
    uint8_t dtype; // A tw_dtype, or 0 for a scalar that is given by value.
    uint8_t bits;  // The width of an element.
    uint8_t rows;  // The Dim that counts the rows.
    uint8_t cols;  // The Dim that counts the columns.
    // A tensor may have one row for each block of 2^row_shift along its Dim, and likewise columns.
    uint8_t row_shift;
    uint8_t col_shift;
    // For packed weights, their Coding as a number. They are held as bytes, a course in each row.
    int32_t coding;
} TensorInfo;

// The shift of a block that is known only to cover the whole of its size.
enum { WHOLE_SHIFT = 61 };

static inline bool role_is_scale(int role) {
    return role >= TENSOR_A_SCALE && role <= TENSOR_B2_SCALE;
}

static inline bool role_is_indices(int role) {
    return role >= TENSOR_OFFSETS && role <= TENSOR_OUT_ROWS;
}

static inline bool role_is_part(int role) {
    return role == TENSOR_B_PART1 || role == TENSOR_B_PART2;
}

static inline bool role_is_update(int role) {
    return role == TENSOR_A_UPDATE || role == TENSOR_B_UPDATE;
}

// A tensor and where it lies. Strides are in elements, and are 0 along whatever is broadcast or has
// size 1. A reduction also runs over each batch dimension along which its stride is 0.
typedef struct {
    TensorInfo info;
    bool fresh;     // It is an output that was allocated for this call, and so is dense.
    bool has_parts; // It is the first part of B.
    char *data;     // It is NULL for a scalar that is given by value.
    int64_t row;    // The stride from one row to the next.
    int64_t col;    // The stride from one column to the next.
    int64_t batch[MAX_BATCH_RANK]; // A stride for each batch dimension. The rest are not set.
    double value;                  // The scalar, if `data` is NULL.
} View;

// Whatever must be done to every tensor is one loop over `tensors`, so none can be forgotten.
typedef struct {
    int64_t m;
    int64_t n;
    int64_t k;
    int64_t source_rows;              // The size of DIM_SOURCE, or 0.
    int64_t target_rows;              // The size of DIM_TARGET, or 0.
    int64_t rank;                     // The size of DIM_RANK, or 0.
    int64_t part_starts[LATER_PARTS]; // The first column of each later part of B, or 0.
    // If a size is cut into groups, no tensor that has it also has a stride from group to group.
    Ragged ragged;
    int batch_rank;                // The number of batch dimensions.
    int64_t batch[MAX_BATCH_RANK]; // Their sizes, innermost first. None is 1.
    int b_count;                   // It is 2 if the epilogue uses acc2, and else 1.
    int output_count; // The main result comes first, then the stored ones in the text's order.
    int input_count;  // The tensors and scalars that the epilogue reads.
    int tensor_count;
    View tensors[MAX_TENSORS];
} Call;

// Factor 0 is A, and the others are the Bs.
static inline const View *call_factor(const Call *call, int factor) {
    return &call->tensors[factor];
}

// A port is any tensor or scalar but a factor. The outputs are numbered first.
static inline int call_port_index(const Call *call, int port) {
    return 1 + call->b_count + port;
}

static inline const View *call_port(const Call *call, int port) {
    return &call->tensors[call_port_index(call, port)];
}

static inline const View *call_output(const Call *call, int output) {
    return call_port(call, output);
}

// Output 0 is the main result. If the epilogue has none, that output keeps its place in the list,
// but has no dtype and no dimensions.
static inline bool call_has_result(const Call *call) {
    return call_output(call, 0)->info.dtype != 0;
}

static inline int reduction_numbers(int reduction) {
    return reduction >= REDUCE_FIRST_PAIR ? 2 : 1;
}

static inline const View *call_input(const Call *call, int input) {
    return call_port(call, call->output_count + input);
}

static inline int call_port_count(const Call *call) {
    return call->tensor_count - call_port_index(call, 0);
}

// The tensor that has a role from FIRST_EXTRA on, or NULL.
static inline const View *call_extra(const Call *call, TensorRole role) {
    for (int i = call->tensor_count - 1; call->tensors[i].info.role >= role; i--)
        if (call->tensors[i].info.role == role)
            return &call->tensors[i];
    return NULL;
}

static inline bool call_is_scaled(const Call *call) {
    return call_extra(call, TENSOR_A_SCALE) || call_extra(call, TENSOR_B_SCALE);
}

// It is 0 unless the caller's Bs are packed. After a swap the first of them is factor 0.
static inline int call_coding(const Call *call) {
    return call->tensors[0].info.coding | call->tensors[1].info.coding;
}

// The dtype that a factor is multiplied in. Packed weights take the other factor's.
static inline int factor_dtype(const Call *call, int factor) {
    const int unpacked = call->tensors[0].info.coding != 0;
    return call->tensors[call->tensors[factor].info.coding ? unpacked : factor].info.dtype;
}

static inline int64_t call_size(const Call *call, Dim dim) {
    if (dim > DIM_NONE)
        return dim == DIM_RANK     ? call->rank
               : dim == DIM_SOURCE ? call->source_rows
                                   : call->target_rows;
    return dim == DIM_M ? call->m : dim == DIM_N ? call->n : dim == DIM_K ? call->k : 1;
}

static inline bool call_cuts(const Call *call, Dim dim) {
    return (int)call->ragged == 1 << dim;
}

// The size that is cut into groups, if one is.
static inline Dim call_ragged_dim(const Call *call) {
    return call->ragged == RAGGED_M ? DIM_M : call->ragged == RAGGED_N ? DIM_N : DIM_K;
}

static inline bool tensor_is_matrix(TensorInfo info) {
    return info.rows != DIM_NONE && info.cols != DIM_NONE;
}

// Whether the option `align` makes a promise about the tensor.
static inline bool tensor_is_promised(TensorInfo info) {
    return tensor_is_matrix(info) && !role_is_scale(info.role) && !role_is_update(info.role) &&
           !info.coding && info.col_shift == 0;
}

// The bytes that an element takes.
static inline int view_size(const View *view) {
    return view->info.bits / 8;
}

static inline int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

// The last block may be partial.
static inline int64_t block_count_of(int64_t size, int shift) {
    return (size + ((int64_t)1 << shift) - 1) >> shift;
}

static inline int64_t tensor_rows(const Call *call, TensorInfo info) {
    return block_count_of(call_size(call, info.rows), info.row_shift);
}

static inline int64_t tensor_cols(const Call *call, TensorInfo info) {
    return info.coding ? course_bytes(coding_from(info.coding), call->k)
                       : block_count_of(call_size(call, info.cols), info.col_shift);
}

static inline int64_t round_up(int64_t a, int64_t b) {
    return ceil_div(a, b) * b;
}

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t call_largest_size(const Call *call) {
    return max64(max64(max64(call->m, call->n), call->k),
                 max64(max64(call->source_rows, call->target_rows), call->rank));
}

static inline int64_t call_batches(const Call *call) {
    int64_t count = 1;
    for (int i = 0; i < call->batch_rank; i++)
        count *= call->batch[i];
    return count;
}

static inline bool call_is_empty(const Call *call) {
    return call->m == 0 || call->n == 0 || call_batches(call) == 0;
}

// The distance in elements from view->data to one entry of the batch.
static inline int64_t call_batch_offset(const Call *call, const View *view, int64_t entry) {
    int64_t offset = 0;
    for (int i = 0; i < call->batch_rank; i++) {
        offset += entry % call->batch[i] * view->batch[i];
        entry /= call->batch[i];
    }
    return offset;
}

#endif
