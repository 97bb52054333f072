// A blueprint is a variant, with all else that the generator needs to know about it.
#ifndef TW_PLAN_BLUEPRINT_H
#define TW_PLAN_BLUEPRINT_H

#include "expr/expr.h"
#include "plan/schedule.h"

// The layout of a CTA's shared memory, in bytes. The barriers come first, then each warp's slots,
// and then the stages. A slot holds one slab on its way to or from global memory.
typedef struct {
    int full_barriers;  // Where the barriers lie that say a stage has been loaded.
    int empty_barriers; // Where those lie that say a stage has been read.
    int turn_barriers;  // Where those lie that give a team its turn.
    int mailboxes;      // Where the mailboxes lie that pass on a claim.
    int load_barriers;  // Where those lie that say a load slot has been filled.
    int split_sums;     // Where warp splits leave their sums. Such kernels have no barriers here.
    int sum_tiles;      // How many whole tiles of sums lie at split_sums.
    int groups;         // Where a grouped kernel's table of groups lies.
    int slots;          // Where the first warp's slots lie.
    int warp_slots;     // The size of one warp's slots: those for stores, then those for loads.
    int store_slot;     // The size of a store slot.
    int load_slots;     // Where the load slots lie, counted from the warp's first slot.
    int load_slot;      // The size of a load slot.
    int stages;         // Where the first stage lies.
    int a;              // The size of A's part of a layer. A portable stage is one layer.
    int b;              // The size of one B's part of a layer.
    int extras;         // Where the Hopper kernel's scales or bricks lie, after the stages.
    int stage_extras;   // The size of one stage's.
} SharedMap;

// Every field is made of ints, so that two blueprints can be compared as bytes.
typedef struct {
    Variant variant;
    int a_dtype;
    int b_dtype;
    int precise;           // 1 if the epilogue may not approximate functions such as exp.
    int raw_sums;          // 1 if integer sums are stored as they are, with no trip through f32.
    int bands;             // The bands of 16 rows that a warp holds.
    int interleaved_warps; // The warps whose bands alternate down a tile: 4 for wgmma, and else 1.
    // The length of a step. Its unit is a layer in the Hopper kernel, and is set by step_bytes() in
    // portable.c and by DOT_DEPTH in dot.c.
    int depth;
    // The registers of each thread that multiplies, and of each that loads, once the second kind
    // has given some to the first. Both are 0 if every thread keeps what it starts with.
    int consumer_registers;
    int producer_registers;
    int scale_warps; // The warps that bring the Hopper kernel's scales.
    SharedMap shared;
} Blueprint;

// What is to be planned.
typedef struct {
    const Gpu *gpu;
    const Program *programs[2]; // The epilogue, and then the epilogue of the transposed product.
    const Call *call;
    Schedule schedule;
    int64_t most_batches; // The kernels must take this large a batch, even if this call's is less.
    bool any_size;        // They will serve other sizes too, so they must be able to split K.
    // These three are the caller's options. docs/options.md explains them.
    int precision;
    bool fast_accum;
    bool batch_invariant;
    bool any_layout; // The kernels must take any strides, and need no workspace for that.
} Task;

typedef void BlueprintVisitor(void *context, const Blueprint *blueprint, const Call *call);

// Visits the legal blueprints that are worth weighing. Each comes with the call, transposed if the
// blueprint is swapped. If there is none, the error says why. This alone decides what is legal, for
// the planner, a user's schedule and the tests.
tw_status blueprints_visit(const Task *task, BlueprintVisitor *visit, void *context,
                           tw_error *error);

#endif
