// A variant is all that shapes a binary. Sizes, strides and the split are not part of it.
#ifndef TW_RUNTIME_VARIANT_H
#define TW_RUNTIME_VARIANT_H

#include "device/constants.h"
#include "device/params.h"
#include "runtime/call.h"
#include "runtime/families.h"

enum { MAX_PORTS = MAX_OUTPUTS + MAX_INPUTS };
_Static_assert((int)MAX_PORTS == (int)PORT_CAPACITY, "Params must hold every port");

// Only ints, so that two can be compared as bytes. If `swapped`, the kernel computes the transposed
// product, and the rest is in its terms: its M is the caller's N.
typedef struct {
    int family;
    int swapped;
    int batched;

    int factor_bits[2]; // The width of an element of A, and of a B.
    int sum_size;       // The bytes of an accumulator, and so of the epilogue's values.
    int tf32;
    int promote; // fp8 sums are moved to f32 at every step
    int sets;    // of accumulators: 2 with a second B
    int a_mn_major;
    int b_mn_major;
    // For A and B. Unless it is 0, a kernel without TMA assumes that the operand's lines are
    // contiguous, and start and end at multiples of so many bytes.
    int factor_align[2];

    int tile_m;
    int tile_n;
    int step_k;
    int cluster_m;
    int cluster_n;
    int teams;
    int warp_splits; // of warps, which divide each step
    int k_threads;   // that divide each step of the dot kernel,
    int dot_columns; // and the columns that it takes in a pass
    int tile_warps;  // in a team, or in a group
    int warp_n;      // the columns that each of them holds
    int slab_n;
    int realigns; // staged rows that start anywhere leave as vectors, and not as elements
    int stages;
    int store_slots;
    int load_slots;
    int run_slabs;   // in each turn of the epilogue's loop
    int ctas_per_sm; // that fit
    int threads;
    int shared_bytes;

    int fixup;   // what the binary has for split tiles
    int repacks; // whether it has the kernel that repacks inputs

    int step_clocks;           // for a step, with an SM to itself and its operands at hand
    int step_traffic;          // bytes that a step reads from shared memory
    int epilogue_instructions; // for a tile, in each warp

    int output_count;
    int input_count;
    PortInfo ports[MAX_PORTS]; // the outputs, then the inputs
} Variant;

// The bytes of an element of A, which is factor 0, or of a B.
static inline int factor_size(const Variant *v, int factor) {
    return v->factor_bits[factor > 0] / 8;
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

static inline int variant_cluster(const Variant *v) {
    return v->cluster_m * v->cluster_n;
}

// Those that the main loop takes at once.
static inline int variant_columns(const Variant *v) {
    return v->dot_columns > 0 ? v->dot_columns : v->tile_n;
}

static inline bool port_uses_tma(const PortInfo *port) {
    return port->layout == LAYOUT_TMA_ROWS || port->layout == LAYOUT_TMA_COLUMNS;
}

// Whether a warp copies its staged rows out itself.
static inline bool port_copies_rows(const PortInfo *port) {
    return port->layout == LAYOUT_ROWS || port->layout == LAYOUT_VECTORS;
}

// Whether operand 0 or 1 passes through registers, being too finely aligned for cp.async.
static inline bool variant_relays(const Variant *v, int operand) {
    return v->factor_align[operand] > 0 && v->factor_align[operand] < WORD_BYTES;
}

static inline bool variant_reduces(const Variant *v) {
    for (int i = 0; i < v->output_count; i++)
        if (v->ports[i].reduction != REDUCE_NONE)
            return true;
    return false;
}

// The lines of a stage that `extent` rows of A, or columns of B, take.
static inline int staged_lines(int extent, int mn_major) {
    return mn_major ? (int)round_up(extent, BOX_SIDE) : extent;
}

#endif
