// The shape of a micro-kernel, in which some warps multiply a tile of A by a tile of B from shared
// memory. The warps form a grid, and each holds the sums for its own part of the result.
#ifndef TW_PLAN_MICRO_H
#define TW_PLAN_MICRO_H

#include "plan/blueprint.h"

// The most rows or columns of a tile, the most warps of a CTA, and the most registers of a thread.
enum { LARGEST_SIDE = 512, MOST_WARPS = 32, MOST_REGISTERS = 255 };

typedef struct {
    tw_dtype a_dtype;
    tw_dtype b_dtype;
    bool tf32;       // f32 factors go to the tensor cores, as TF32.
    bool a_mn_major; // A's lines run along M, and not along K.
    bool b_mn_major; // B's lines run along N, and not along K.
    bool wgmma;      // Warpgroups multiply, with Hopper's instruction.
    bool whole_rows; // The grid of warps must be one column.
    int sets;        // The sets of accumulators: one for each B.
    int tile_m;
    int tile_n;
    int tile_k;
    int warps_m; // The rows of the grid of warps.
    int warps_n; // The columns of the grid of warps.
    int slab_n;  // The least slab of the epilogue that follows, or 0.
} Micro;

static inline bool micro_uses_tensor_cores(const Micro *micro) {
    return micro->a_dtype != TW_F32 || micro->tf32;
}

static inline const char *micro_dtype_name(const Micro *micro, tw_dtype dtype) {
    return micro->tf32 ? "tf32" : DTYPES[dtype].name;
}

// The warps that issue one instruction together. Their bands alternate down the tile.
static inline int micro_issuing_warps(const Micro *micro) {
    return micro->wgmma ? WARPGROUP_WARPS : 1;
}

static inline int micro_warps(const Micro *micro) {
    return micro->warps_m * micro->warps_n;
}

// The micro-kernel inside a portable kernel. The caller still has to set its rows, columns and
// warps.
Micro portable_micro(const Blueprint *blueprint);

// The elements of K in a slice, which is what one turn of the innermost loop multiplies.
int micro_slice_k(const Micro *micro);

// A warp's columns must be a multiple of this, so that they make whole instructions, whole 16-byte
// vectors of shared memory, whole boxes for TMA, and whole slabs.
int micro_column_step(const Micro *micro);

// Whether the grid gives each warp a multiple of 16 rows, and of micro_column_step columns,
// and keeps to `wgmma` and `whole_rows`.
bool micro_is_whole(const Micro *micro);

// Arranges this many warps in the grid that reads the least shared memory. Returns false if no grid
// divides the tile.
bool micro_arrange(Micro *micro, int warps);

// Sets a grid whose threads need no more registers than they can have, with `other_registers` to
// spare; or else the grid that comes nearest to that.
void micro_choose_warps(Micro *micro, int other_registers);

// The registers that a thread needs for its sums.
int micro_sum_registers(const Micro *micro);
// The registers for its fragments, which are its share of one slice of A and B.
int micro_fragment_registers(const Micro *micro);
// The registers for the whole product: the sums, the fragments of two slices, and temporaries.
int micro_registers(const Micro *micro);

// The clocks for which a warp occupies shared memory, to load one slice.
int micro_load_clocks(const Micro *micro);

// The registers that each thread can have, with this many warps on an SM.
int registers_for_warps(int warps);

#endif
