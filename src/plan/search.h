// What the kernel families share while they draw up blueprints.
#ifndef TW_PLAN_SEARCH_H
#define TW_PLAN_SEARCH_H

#include "plan/families.h"

#include <stdlib.h>

// Why a blueprint is illegal, in words that follow "schedule: "; or NULL if it is legal.
typedef const char *Refusal;

// The state of blueprints_visit, while it asks one family about one orientation of the product.
struct BlueprintSearch {
    const FamilyPlanner *family; // The family that is being asked.
    const Task *task;
    const Schedule *schedule;
    const Call *call;       // The task's call, transposed if this orientation is swapped.
    const Program *program; // The epilogue, for this orientation.
    ExprCost cost;          // What that epilogue costs in instructions and registers.
    Blueprint base;         // What the task decides. A family fills in the rest.
    bool is_odd;            // See has_odd_sizes().
    BlueprintVisitor *visit;
    void *context;
    int offered;           // The legal blueprints so far, from all families.
    bool offered_in_place; // One of them uses TMA, and needs no factor repacked.
    Refusal refusal;       // The first refusal, which is reported if nothing is legal.
};

// Passes the blueprint to the visitor if `refusal` is NULL, and otherwise notes the refusal.
void search_offer(BlueprintSearch *search, const Blueprint *blueprint, Refusal refusal);

// Whether the search wants variants in which a second kernel adds up split tiles, if `finishing` is
// true, or variants without that kernel, if it is false.
bool search_wants(const BlueprintSearch *search, bool finishing);

// Whether a factor's elements lie closer together along M or N than along K. A stride of 0 is a
// broadcast, and does not count as close.
static inline bool view_runs_across_k(const View *view) {
    return view->row != 0 && (view->col == 0 || llabs(view->row) < llabs(view->col));
}

// Such a batch is given CTAs of one warp, of which an SM runs up to MOST_LONE_WARPS.
enum { TINY_SIDE = 32, MOST_LONE_WARPS = 16 };

static inline bool search_has_tiny_matrices(const BlueprintSearch *search) {
    const Call *call = search->call;
    return max64(call->m, call->n) <= TINY_SIDE && call_batches(call) > search->task->gpu->sms;
}

// Sets which elements the kernel may take to share their scales, for a tile whose steps are cut
// into runs of at most `most_k`. It does nothing if the call has no scales.
void search_set_scales(const BlueprintSearch *search, int most_k, Variant *v);

// ---- The epilogue's part of a blueprint, in the order in which a family calls these ----

// Chooses each matrix's route and layout.
Refusal ports_route(const BlueprintSearch *search, Blueprint *blueprint);

// Chooses the widest slab that `spare_registers` in each thread allow. Needs the tile and the
// warps.
Refusal ports_choose_slab(const BlueprintSearch *search, int spare_registers, bool finishing,
                          Blueprint *blueprint);

// Estimates the registers that a thread's epilogue needs beside the sums, once the slab is chosen.
int ports_registers(const BlueprintSearch *search, const Blueprint *blueprint);

// Divides `budget` bytes among barriers, slots and stages of `stage_bytes`, narrowing the slab if
// it must. Sets the stages, at most `most_stages`, the shared sizes, and the epilogue's cost.
Refusal shared_divide(const BlueprintSearch *search, int budget, int stage_bytes, int most_stages,
                      bool finishing, Blueprint *blueprint);

// Chooses how far to unroll the epilogue, and counts its instructions. The slab must be settled.
void ports_finish(const BlueprintSearch *search, Blueprint *blueprint);

// The bytes of shared memory that each of `ctas` CTAs on an SM can have.
int shared_budget(const Gpu *gpu, int ctas);

// The fewest columns of a slab. It must hold any block that the epilogue reduces.
int least_slab(const BlueprintSearch *search);

#endif
