// The shape of a micro-kernel: how a group of warps shares the product of two tiles.
#ifndef TW_PLAN_MICRO_H
#define TW_PLAN_MICRO_H

#include "plan/blueprint.h"

enum { LARGEST_SIDE = 512, MOST_WARPS = 32, MOST_REGISTERS = 255 };

typedef struct {
    tw_dtype a_dtype;
    tw_dtype b_dtype;
    bool tf32;
    bool a_mn_major;
    bool b_mn_major;
    int sets; // of accumulators: one for each B
    int tile_m;
    int tile_n;
    int tile_k;
    int warps_m;
    int warps_n;
} Micro;

static inline bool micro_uses_tensor_cores(const Micro *micro) {
    return micro->a_dtype != TW_F32 || micro->tf32;
}

static inline int micro_warps(const Micro *micro) {
    return micro->warps_m * micro->warps_n;
}

// The dtypes, layouts and depth of the one inside a portable kernel.
Micro portable_micro(const Blueprint *blueprint);

// The elements of K that one step of the innermost loop takes.
int micro_slice_k(const Micro *micro);

// A warp's columns are a multiple of this: whole blocks, and whole chunks of shared memory.
int micro_column_step(const Micro *micro);

// Whether each warp has whole bands, and such columns.
bool micro_is_whole(const Micro *micro);

// Sets the grid of this many warps that reads the least shared memory. False if none fits the tile.
bool micro_arrange(Micro *micro, int warps);

// Sets a grid whose threads need no more registers than they can have, with `other_registers` to
// spare; or else the grid that comes nearest to that.
void micro_choose_warps(Micro *micro, int other_registers);

// For each thread: the accumulators; one slice of the operands; and all that the product needs.
int micro_sum_registers(const Micro *micro);
int micro_fragment_registers(const Micro *micro);
int micro_registers(const Micro *micro);

// Clocks of shared memory in which a warp loads one slice.
int micro_load_clocks(const Micro *micro);

// What each thread can have, with this many warps on an SM.
int registers_for_warps(int warps);

#endif
