// What the host hands to the kernels, as their one argument, which every thread can read. Sizes,
// strides, pointers, scalars and the split are all here, so that one binary is right for every
// size. What is fixed when a kernel is compiled is in variant.h. The host includes this file too.
#ifndef TW_DEVICE_PARAMS_H
#define TW_DEVICE_PARAMS_H

#include "device/axes.h"
#include "device/schedule/dense.h"

// A tensor map has five dimensions, and a matrix takes two. The host loops over any further ones.
enum { BATCH_DIMS = 3 };

// How a matrix of the epilogue travels between registers and global memory.
typedef enum {
    ROUTE_DIRECT,  // Each lane loads or stores its own values.
    ROUTE_SMEM,    // It passes through shared memory, by plain loads or stores.
    ROUTE_STMATRIX // It passes through shared memory, by stmatrix. Only a 16-bit output can.
} Route;

// What a kernel assumes about such a matrix.
typedef enum {
    LAYOUT_ANY,        // It may have any strides.
    LAYOUT_ROWS,       // Each row is contiguous.
    LAYOUT_PAIRS,      // Each row is contiguous, and made of aligned pairs of elements.
    LAYOUT_VECTORS,    // Each row is contiguous, and made of aligned 16-byte vectors.
    LAYOUT_TMA_ROWS,   // Each row is made of such vectors, and TMA moves the matrix.
    LAYOUT_TMA_COLUMNS // Each column is made of such vectors, and TMA moves the matrix.
} Layout;

// All that a kernel knows at compile time about a port, which is any tensor but a factor.
typedef struct {
    int axes;
    int dtype; // It is 0 for a scalar that is given by value.
    int size;  // The bytes of an element.
    int reduction;
    int route;
    int layout;
    int offset; // The byte of a slot at which its slab starts, unless its route is direct.
    int shift;  // It has a value for each block of 2^shift columns.
} PortInfo;

// Who adds up a split tile's partial sums, and then runs its epilogue.
typedef enum {
    FIXUP_NONE,  // No tile may be split, which saves a quarter of the compile time.
    FIXUP_OWNER, // The cluster that has the tile's last step does.
    FIXUP_KERNEL // A second kernel does, with a warp for each slab.
} Fixup;

// A grouped kernel keeps a table in shared memory: a header, and then an entry for the start of
// each group and one for the end of the last. schedule/grouped.h explains them.
enum { GROUP_HEADER_BYTES = 32, GROUP_ENTRY_BYTES = 8 };

DEVICE int group_table_bytes(int groups) {
    return GROUP_HEADER_BYTES + (groups + 1) * GROUP_ENTRY_BYTES;
}

// A factor or a port. `row`, `col` and `batch` are strides in bytes, and are 0 along a dimension
// that is broadcast. For a reduction this describes the partial results, in which a slab counts as
// one row or column along the axes that it reduces.
typedef struct {
    char *data;
    s64 row;
    s64 col;
    s64 batch[BATCH_DIMS];
    double value; // The scalar itself, if it is given by value.
} DeviceTensor;

// TMA finds a tensor through a tensor map. Maps are set only for the tensors that TMA moves.
typedef struct {
    TensorMap whole;
    // Its box has only as many lines as the factor's last box needs. Where groups end is not known
    // on the host, so for a ragged factor it is a short box, of which the kernel takes a few.
    TensorMap edge;
} FactorMaps;

// About a quarter of a box's lines. The swizzle repeats every eight, so it is a multiple of that.
DEVICE int short_box_lines(int lines) {
    return (lines / 4 + 7) / 8 * 8;
}

typedef struct {
    TensorMap map;
    DeviceTensor tensor;
    // For indices, the rows of the tensor that they choose from. For a part of B, its first column.
    // For an update, the rank.
    int bound;
    int clears; // For an output: 1 if its rows past the last group must become zeros.
    // For a scale: its blocks are 2^row_shift lines of its factor by 2^col_shift elements of K.
    int row_shift;
    int col_shift;
} DevicePort;

// It lies in the workspace of a launch whose clusters claim tiles: schedule/claim.h.
typedef struct {
    u64 flag; // It is raised while `claims` is valid.
    u32 claims;
} Counter;

// A kernel declares only as many ports as it has, and the driver copies no more. The host, which
// has no PORT_COUNT, makes room for the most that any kernel can have.
#ifdef PORT_COUNT
enum { PORT_CAPACITY = PORT_COUNT };
#else
enum { PORT_CAPACITY = 42 };
#endif

// The driver copies this at every launch, so each byte costs the host time. A map must start at a
// multiple of 128 bytes, and the factors' maps stand together so as to leave no gaps.
typedef struct {
    FactorMaps factor_maps[MAX_FACTORS];
    // A comes first, as m rows of k, and then each B, as n rows of k.
    DeviceTensor factors[MAX_FACTORS];
    Partition partition;
    Divisor batch[BATCH_DIMS];
    int m;
    int n;
    int k;
    // This is added to TMA's coordinate along K. It is 0 unless K is 0: a map cannot be empty, so
    // we then read past its end, where TMA brings zeros.
    int k_origin;
    int holds_next; // 1 if the fix-up kernel keeps the next kernel from starting early.
    u64 a_policy;   // Each policy tells L2 how soon to evict that tensor.
    u64 b_policy;
    u64 result_policy;
    char *partials;   // The split tiles' partial sums, in the workspace.
    u64 *flags;       // A flag for each slot of partial sums, which says that it has been written.
    Counter *counter; // It is null if the schedule is fixed.
    // The value of a raised flag. It is random, so that garbage in the workspace does not match it.
    u64 token;
    // The outputs come first, then the epilogue's inputs, then the rest.
    DevicePort ports[PORT_CAPACITY];
} Params;

// ---- The kernel that copies A or B into the workspace, with aligned lines ----

enum { COPY_THREADS = 256 }; // Those of a CTA, here and in the next kernel.

// One factor's copy: `lines` lines of `length` elements become lines of aligned vectors, `pitch`
// bytes apart. Threads count through a run of a line's vectors, then the lines, then the runs.
typedef struct {
    const char *from;
    char *to;
    s64 line_stride; // The three kinds of stride are those of `from`, in bytes.
    s64 element_stride;
    s64 batch_stride[BATCH_DIMS];
    s64 pitch;
    Divisor batch[BATCH_DIMS];
    Divisor lines;
    Divisor run;
    Divisor runs;
    u32 length;
    u32 threads;
    u32 end_block; // The CTAs of lower index work on this copy or an earlier one.
} Repack;

typedef struct {
    Repack copies[MAX_FACTORS];
} RepackParams;

// ---- The kernel that moves a draft of the result to where the result lies ----

// Threads count through the batch, then the vectors of a row, then the rows.
typedef struct {
    DeviceTensor from;
    DeviceTensor to;
    Divisor batch[BATCH_DIMS];
    Divisor row_vectors;
    int m;
    int n;
} DraftParams;

// ---- The kernel that turns a reduction's partial results into its output ----

enum { REDUCE_THREADS = 1024, REDUCE_DIMS = 10 };

typedef struct {
    Divisor size;
    s64 from_stride; // Both strides are in bytes.
    s64 to_stride;
} ReduceDim;

typedef struct {
    const char *from;
    char *to;
    int output;      // Which of the epilogue's outputs this is.
    u32 results;     // The product of the sizes of the dimensions that are kept.
    u32 terms;       // The product of the sizes of those that are reduced.
    u32 threads;     // Those of one CTA, which are at most REDUCE_THREADS.
    int width_shift; // One CTA makes 2^width_shift results.
    int kept_rank;
    int rank;
    ReduceDim dims[REDUCE_DIMS]; // The kept dimensions come first.

    // The rest is for a product whose rows are cut into groups.
    DeviceTensor offsets;
    int groups;
    int ragged_size;   // The rows of all groups, and of what follows the last.
    int clears;        // 1 if the results of rows past the last group must become zeros.
    u32 group_results; // The results of each group, or 0 if every result runs over all groups.
    u32 slab_terms;    // The terms that each slab's worth of a group's rows gives a result.
    s64 slab_stride;   // The bytes from those terms to the next slab's.
} ReduceParams;

#endif
