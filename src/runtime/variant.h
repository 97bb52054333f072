// A variant is all that shapes a binary. Sizes, strides and the split are not part of it.
#ifndef TW_RUNTIME_VARIANT_H
#define TW_RUNTIME_VARIANT_H

#include "device/constants.h"
#include "device/params.h"
#include "runtime/call.h"
#include "runtime/families.h"

_Static_assert((int)MAX_PORTS == (int)PORT_CAPACITY, "Params must hold every port");

// The tensor cores cut each sum short, so limbs err more than f32 does unless the sum is long.
enum { SHORTEST_LIMB_K = 192 };
enum { LIMB_LAYERS = 2 }; // The layers that the limbs of one layer of f32 take.

// Every field is made of ints, so that two variants can be compared as bytes. docs/glossary.md
// defines the words.
typedef struct {
    int family; // A Family.
    // If this is 1, the kernel computes the transposed product, and every other field describes
    // that product: its M is the caller's N, and its A is the caller's B.
    int swapped;
    int batched;     // 1 if the kernel takes a batch of products.
    int ragged;      // A Ragged.
    int most_groups; // The groups that its table in shared memory has room for.

    int factor_bits[2]; // The width of an element of A, and of a B.
    int coding;         // That of the caller's Bs, if they are packed. They unpack to that width.
    int sum_size;       // The bytes of an accumulator, and so of the epilogue's values.
    int tf32;           // 1 if f32 factors are rounded to TF32, which the tensor cores take.
    int limbs;          // 1 if each f32 is repacked as the sum of three bf16s.
    int promote;        // 1 if each step of fp8 or of limbs is summed alone, and then added in f32.
    int scale_k;        // The elements of K that are sure to share their scales, or 0 with none.
    int scale_lines[2]; // The rows of A, and the columns of B, that are sure to; or 0 with none.
    int sets;           // The sets of accumulators: one for each B.
    int a_mn_major;     // 1 if A's lines run along M, and 0 if they run along K.
    int b_mn_major;     // 1 if B's lines run along N, and 0 if they run along K.
    // What a kernel without TMA assumes of A, and of the Bs: that their lines are contiguous, and
    // start and end at multiples of this many bytes. With 0 it assumes nothing.
    int factor_align[2];

    int tile_m;       // The rows of a CTA's tile.
    int tile_n;       // The columns of a CTA's tile.
    int step_k;       // The elements of K in a step.
    int cluster_m;    // The CTAs of a cluster that lie one above another, and share B.
    int cluster_n;    // The CTAs of a cluster that lie side by side, and share A.
    int teams;        // The teams of warps that multiply. Two take tiles in turn: ping-pong.
    int warp_splits;  // The sets of warps that each multiply their own part of a step's K.
    int k_threads;    // The dot kernel's threads that share a row of A, each with a part of K.
    int dot_columns;  // The columns of B that the dot kernel takes in one pass along K.
    int tile_warps;   // The warps that hold one tile's sums: a team's, or a warp split's.
    int warp_n;       // The columns that each of those warps holds.
    int slab_n;       // The columns of a slab, which the epilogue handles at once.
    int joins_slabs;  // 1 if a row has a partial result for each warp, and not for each slab.
    int realigns;     // 1 if rows that TMA does not store leave as aligned vectors, not elements.
    int stages;       // The steps of A and B that shared memory holds at once.
    int store_slots;  // A warp's buffers in shared memory for slabs on their way out.
    int load_slots;   // A warp's buffers for slabs of the epilogue's inputs on their way in.
    int run_slabs;    // The slabs in each turn of the epilogue's loop, which are unrolled.
    int ctas_per_sm;  // The CTAs that fit on an SM.
    int threads;      // The threads of a CTA.
    int shared_bytes; // The shared memory of a CTA.

    int fixup;     // A Fixup: the code that the binary has for adding up split tiles.
    int invariant; // 1 if a row's bits must not depend on the other rows.
    int repacks;   // 1 if the binary has the kernel that repacks factors.
    int drafts;    // 1 if the main result goes to the workspace, and another kernel moves it.

    // The planner's estimates, from which the cost model starts.
    int step_clocks;           // A step's time, with an SM to itself and no wait for loads.
    int step_instructions;     // Those that a scheduler issues in a step, to unpack or to promote.
    int step_waits;            // How often in a step a warp that promotes waits for its product.
    int step_traffic;          // The bytes that a step reads from shared memory, or from L1.
    int epilogue_instructions; // The instructions that each warp issues for a tile's epilogue.

    int output_count;
    int input_count;
    int port_count;
    int extra_ports[ROLE_COUNT]; // The port that has each role from FIRST_EXTRA on, or 0.
    PortInfo ports[MAX_PORTS];   // They are in the order of a Call's.
} Variant;

// Whether a factor's lines are chosen by indices. That factor is the caller's A.
static inline bool factor_is_gathered(const Variant *v, int factor) {
    return v->extra_ports[TENSOR_ROWS] && (factor > 0) == v->swapped;
}

// The port of a factor's scale, or 0 if it has none.
static inline int factor_scale_port(const Variant *v, int factor) {
    return v->extra_ports[TENSOR_A_SCALE + (v->swapped ? !factor : factor)];
}

static inline bool port_is_scattered(const Variant *v, int port) {
    return v->extra_ports[TENSOR_OUT_ROWS] && port == 0;
}

// The bytes of an element of A, which is factor 0, or of a B.
static inline int factor_size(const Variant *v, int factor) {
    return v->factor_bits[factor > 0] / 8;
}

// How many times longer a factor's lines are once they are repacked.
static inline int variant_growth(const Variant *v) {
    return v->limbs ? LIMB_LAYERS : 1;
}

// The factors on A's side of the product (0), or on B's (1). The caller's Bs may have been swapped.
static inline int side_factors(const Variant *v, int side) {
    return side == v->swapped ? 1 : v->sets;
}

static inline bool side_is_packed(const Variant *v, int side) {
    return v->coding && side != v->swapped;
}

// The bytes in memory that one row of A, or column of B, takes for each element of K. That is for
// all the side's factors together.
static inline double side_bytes(const Variant *v, int side) {
    const double each = side_is_packed(v, side)
                            ? (double)brick_bytes(coding_from(v->coding)) / (BRICK_N * BRICK_K)
                            : factor_size(v, side) * variant_growth(v);
    return each * side_factors(v, side);
}

static inline bool factor_is_mn_major(const Variant *v, int factor) {
    return factor == 0 ? v->a_mn_major : v->b_mn_major;
}

// A tile's rows, for A, or its columns, for a B.
static inline int factor_extent(const Variant *v, int factor) {
    return factor == 0 ? v->tile_m : v->tile_n;
}

static inline bool variant_uses_tma(const Variant *v) {
    return family_model(v->family)->uses_tma;
}

// Whether it multiplies true f32, which the tensor cores cannot.
static inline bool variant_uses_fma(const Variant *v) {
    return factor_size(v, 0) == 4 && !v->tf32 && !v->limbs;
}

// The CTAs in a cluster.
static inline int variant_cluster(const Variant *v) {
    return v->cluster_m * v->cluster_n;
}

// The columns of the result that one pass along K computes.
static inline int variant_columns(const Variant *v) {
    return v->dot_columns > 0 ? v->dot_columns : v->tile_n;
}

// Whether it has a value for every element of the result.
static inline bool port_has_elements(const PortInfo *port) {
    return port->axes == AXES_MN && port->shift == 0;
}

static inline bool port_uses_tma(const PortInfo *port) {
    return port->layout == LAYOUT_TMA_ROWS || port->layout == LAYOUT_TMA_COLUMNS;
}

// Whether a warp copies the port's rows from shared to global memory itself, without TMA.
static inline bool port_copies_rows(const PortInfo *port) {
    return port->layout == LAYOUT_ROWS || port->layout == LAYOUT_VECTORS;
}

// Whether A (`operand` 0) or B (1) passes through registers on its way to shared memory. cp.async
// would copy it directly, but needs lines that are aligned to a word.
static inline bool variant_relays(const Variant *v, int operand) {
    return v->factor_align[operand] > 0 && v->factor_align[operand] < WORD_BYTES;
}

static inline bool variant_has_result(const Variant *v) {
    return v->ports[0].axes == AXES_MN;
}

// The output whose stores the planner reckons with: the first matrix, or 0 if there is none.
static inline int variant_first_matrix(const Variant *v) {
    for (int i = 0; i < v->output_count; i++)
        if (port_has_elements(&v->ports[i]))
            return i;
    return 0;
}

// The bytes of each of a reduction's partial results.
static inline int partial_size(const Variant *v, int port) {
    return v->sum_size * reduction_numbers(v->ports[port].reduction);
}

static inline bool variant_reduces(const Variant *v) {
    for (int i = 0; i < v->output_count; i++)
        if (v->ports[i].reduction != REDUCE_NONE)
            return true;
    return false;
}

// The 128-byte lines of a layer that `extent` rows of A, or columns of B, take. An MN-major factor
// comes in whole boxes.
static inline int staged_lines(int extent, int mn_major) {
    return mn_major ? (int)round_up(extent, BOX_SIDE) : extent;
}

#endif
