// A blueprint is a variant, with all else that the generator needs to know about it.
#ifndef TW_PLAN_BLUEPRINT_H
#define TW_PLAN_BLUEPRINT_H

#include "expr/expr.h"
#include "plan/schedule.h"

// Offsets and sizes in bytes. The barriers come first, then each warp's slots, then the stages.
typedef struct {
    int full_barriers;
    int empty_barriers;
    int turn_barriers;
    int load_barriers;
    int split_sums; // which the portable kernel has in place of barriers
    int sum_tiles;  // how many whole tiles of sums lie there
    int slots;
    int warp_slots; // one warp's: those for stores, then those for loads
    int store_slot;
    int load_slots;
    int load_slot;
    int stages;
    int a; // in a layer
    int b;
} SharedMap;

// Only ints, like a Variant.
typedef struct {
    Variant variant;
    int a_dtype;
    int b_dtype;
    int precise;
    int raw_sums;           // integer sums are stored as they are
    int bands;              // of 16 rows, in a warp
    int interleaved_warps;  // that interleave their bands
    int depth;              // layers in a stage
    int consumer_registers; // these two are 0 where registers stay as they were dealt
    int producer_registers;
    SharedMap shared;
} Blueprint;

// What is to be planned. Of each pair, the second is transposed.
typedef struct {
    const Gpu *gpu;
    const Program *programs[2];
    const Call *call;
    Schedule schedule;
    bool batched;  // the kernels must take a batch, even if this call has none
    bool any_size; // and must be able to split, even if this call is better whole
    bool tf32;
    bool fast_accum;
    bool batch_invariant;
    bool any_layout; // only blueprints that take any strides and need no workspace for that
} Task;

typedef void BlueprintVisitor(void *context, const Blueprint *blueprint, const Call *call);

// Visits the legal blueprints that are worth weighing, each with the call in its own terms. If
// there is none, this says why. The planner, a user's schedule and the tests all go through it.
tw_status blueprints_visit(const Task *task, BlueprintVisitor *visit, void *context,
                           tw_error *error);

#endif
