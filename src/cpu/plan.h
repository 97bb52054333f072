// Decides how to run a product on the CPU: which kernel, what to pack, and the sizes of the blocks.
#ifndef TW_CPU_PLAN_H
#define TW_CPU_PLAN_H

#include "cpu/machine.h"

// One of the kernel's two operands, as rows of k. Each accumulator has its own view.
typedef struct {
    const View *views[2];
    const View *scales[2]; // or NULL
    tw_dtype dtype;
    int64_t count; // of rows
    bool packed;
} Factor;

// Rows and columns are the kernel's. Where `transposed` is set, they are the caller's n and m.
typedef struct {
    const Problem *problem;
    const Program *program;
    const Kernels *kernels;
    int64_t batches;
    bool invariant; // the caller asked for batch_invariant
    bool integers;  // sums are s32
    bool identity;  // the only output is the product itself
    bool reduces;
    int coding;           // B's, if it is a packed weight
    const View *rows;     // the indices that gather A as it is packed, or NULL
    const View *out_rows; // those that scatter the main result as it is stored, or NULL

    // The method.
    const WordKernel *words; // or NULL, for the kernels on Reals
    int tile_rows;
    int tile_cols;
    bool transposed;
    bool along_k;    // use the kernel whose vectors run along k
    bool narrow_row; // or the one for a single short row
    bool direct;     // the kernel sums in the output, and there is no epilogue to run
    Factor a;
    Factor b;

    // From the outermost loop in. Only the blocks' sizes depend on the number of threads, and only
    // where they cannot change a result.
    int64_t block_rows; // a block of one batch entry is one thread's task
    int64_t block_cols;
    int64_t part_k;     // a deep k is cut into tasks of this length; or else it is 0
    int64_t block_k;    // k is summed in slices of this
    int64_t l2_cols;    // the columns of B that are in L2 at once
    int64_t strip_rows; // the rows that are finished at once
    int64_t chunk_rows; // the epilogue's step
    int64_t chunk_cols;

    int64_t row_blocks;
    int64_t col_blocks;
    int threads;

    bool whole_entries;      // one call of the kernel finishes an entry of the batch,
    bool prefetches_entries; // and fetches the next entry's B meanwhile
    bool prefetches_b;       // the kernel fetches the next group of B while it works on this one
    bool b_streams;          // the kernel reads B unpacked, and must fetch it ahead
    int64_t cols_ahead;      // so many columns ahead, if its vectors run along k
    bool c_streams;          // and likewise the output that it writes
} Plan;

// Part of the result.
typedef struct {
    int64_t entry;
    int64_t row;
    int64_t col;
    int64_t rows;
    int64_t cols;
} Block;

// For a problem whose result is not empty. The plan points into `problem` and `program`.
tw_status cpu_plan(const Problem *problem, const Program *program, const tw_options *options,
                   const Machine *machine, Plan *plan, tw_error *error);

static inline int64_t plan_tasks(const Plan *plan) {
    if (plan->part_k > 0)
        return ceil_div(plan->problem->call.k, plan->part_k);
    return plan->batches * plan->row_blocks * plan->col_blocks;
}

static inline int64_t real_size(const Plan *plan) {
    return dtype_size(plan->kernels->real);
}

// The Reals, or the words, that the kernel finds in `depth` elements along k.
static inline int64_t kernel_depth(const Plan *plan, int64_t depth) {
    return plan->words ? words_of(depth, plan->a.dtype) : depth;
}

static inline Matrix entry_matrix(const Call *call, const View *view, tw_dtype dtype,
                                  int64_t entry) {
    int64_t offset = call_batch_offset(call, view, entry) * dtype_size(dtype);
    return (Matrix){view->data + offset, view->row, view->col, dtype};
}

// One of the epilogue's tensors, from a block's corner on, with the kernel's rows and columns.
static inline Matrix block_matrix(const Plan *plan, const View *view, const Block *block) {
    Matrix matrix = entry_matrix(&plan->problem->call, view, view->info.dtype, block->entry);
    return matrix_from(plan->transposed ? matrix_transposed(matrix) : matrix, block->row,
                       block->col >> view->info.col_shift);
}

// Whether something with these axes changes from row to row, or from column to column.
static inline bool varies_down(const Plan *plan, Axes axes) {
    return axes & (plan->transposed ? AXES_N : AXES_M);
}

static inline bool varies_across(const Plan *plan, Axes axes) {
    return axes & (plan->transposed ? AXES_M : AXES_N);
}

// The m or the n of a block's corner, as the epilogue counts them.
static inline int64_t block_index(const Plan *plan, const Block *block, Axes axis) {
    return (varies_down(plan, axis) ? block->row : block->col) +
           (axis == AXES_M ? plan->problem->first_m : plan->problem->first_n);
}

#endif
