// What the host hands to the kernels. Sizes, strides, pointers, scalars and the split are all here,
// so that one binary is right for every size. The host includes this file too.
#ifndef TW_DEVICE_PARAMS_H
#define TW_DEVICE_PARAMS_H

#include "device/axes.h"
#include "device/schedule/dense.h"

// A tensor map has five dimensions, and a matrix takes two. The host loops over any further ones.
enum { BATCH_DIMS = 3 };

// How a matrix of the epilogue travels between registers and global memory.
typedef enum {
    ROUTE_DIRECT,
    ROUTE_SMEM,    // through shared memory, by plain loads or stores
    ROUTE_STMATRIX // through shared memory, by stmatrix: 16-bit outputs only
} Route;

// What a kernel assumes about such a matrix.
typedef enum {
    LAYOUT_ANY,
    LAYOUT_ROWS,       // each row is contiguous
    LAYOUT_PAIRS,      // and is made of aligned pairs of elements
    LAYOUT_VECTORS,    // and is made of aligned 16-byte units
    LAYOUT_TMA_ROWS,   // the same, and TMA moves it
    LAYOUT_TMA_COLUMNS // each column is contiguous, and is made of such units
} Layout;

// All that a kernel knows at compile time about one of the epilogue's inputs or outputs.
typedef struct {
    int axes;
    int dtype; // 0 for a scalar given by value
    int size;  // of an element
    int reduction;
    int route;
    int layout;
    int offset; // in a slot of the warp's shared memory, unless the route is direct
} PortInfo;

// Who adds up a split tile's partial sums, and then runs its epilogue.
typedef enum {
    FIXUP_NONE,  // nobody: no tile may be split. That saves a quarter of the compile time
    FIXUP_OWNER, // the unit that holds the tile's last step
    FIXUP_KERNEL // a second kernel, with a warp for each slab
} Fixup;

// Strides are in bytes, and are 0 along what is broadcast. For a reduction this describes the
// partial results, in which a slab counts as one row or column along the axes that it reduces.
typedef struct {
    TensorMap map;
    char *data;
    s64 row;
    s64 col;
    s64 batch[BATCH_DIMS];
    double value; // a scalar given by value
} DeviceTensor;

// A kernel declares only as many as it has, and the driver copies no more.
#ifdef PORT_COUNT
enum { PORT_CAPACITY = PORT_COUNT };
#else
enum { PORT_CAPACITY = 32 };
#endif

typedef struct {
    DeviceTensor factors[MAX_FACTORS]; // A, as m rows of k, and then each B, as n rows of k
    TensorMap
        edge_maps[MAX_FACTORS]; // of A and the Bs, with boxes only as tall as the last one needs
    Partition partition;
    Divisor batch[BATCH_DIMS];
    int m;
    int n;
    int k;
    int k_origin;   // 0; but where K is 0, past the end of the maps, so that TMA brings zeros
    int holds_next; // whether the finishing kernel keeps the next one from starting early
    u64 a_policy;   // for L2
    u64 b_policy;
    u64 result_policy;
    char *partials;
    u64 *flags;
    u64 token;                         // a raised flag's value: random, so that garbage is not it
    DeviceTensor ports[PORT_CAPACITY]; // the outputs, then the inputs
} Params;

// ---- The kernel that copies A or B into the workspace, in a form that TMA can read ----

enum { REPACK_THREADS = 256 };

// `lines` lines of `length` elements become lines of `vectors` aligned vectors, `pitch` apart.
typedef struct {
    const char *from;
    char *to;
    s64 line_stride; // of `from`, in bytes, like the next two
    s64 element_stride;
    s64 batch_stride[BATCH_DIMS];
    s64 pitch;
    Divisor batch[BATCH_DIMS];
    Divisor lines;
    Divisor vectors;
    u32 length;
    u32 total_vectors;
    u32 end_block; // the blocks before this one work on this copy or an earlier one
} Repack;

typedef struct {
    Repack copies[MAX_FACTORS];
} RepackParams;

// ---- The kernel that turns a reduction's partial results into its output ----

enum { REDUCE_THREADS = 1024, REDUCE_DIMS = 10 };

typedef struct {
    Divisor size;
    s64 from_stride; // in bytes
    s64 to_stride;
} ReduceDim;

typedef struct {
    const char *from;
    char *to;
    int output;  // which of the epilogue's
    u32 results; // the product of the kept sizes
    u32 terms;   // and of the others
    u32 width;   // results for each block: a power of two
    int kept_rank;
    int rank;
    ReduceDim dims[REDUCE_DIMS]; // the kept ones first
} ReduceParams;

#endif
