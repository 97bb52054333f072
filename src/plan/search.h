// What the kernel families share while they draw up blueprints.
#ifndef TW_PLAN_SEARCH_H
#define TW_PLAN_SEARCH_H

#include "plan/families.h"

#include <stdlib.h>

// Why a blueprint is illegal, in words that follow "schedule: "; or NULL if it is legal.
typedef const char *Refusal;

// One orientation of a task, on its way to a visitor.
struct BlueprintSearch {
    const FamilyPlanner *family; // the one that is offering
    const Task *task;
    const Schedule *schedule;
    const Call *call;
    const Program *program;
    ExprCost cost;
    Blueprint base; // the dtypes, the orientation and the ports' dtypes; a family fills in the rest
    BlueprintVisitor *visit;
    void *context;
    int offered;
    bool offered_in_place; // some blueprint for Hopper needs no repacking
    Refusal refusal;       // the first one
};

// Passes the blueprint on, or notes why not.
void search_offer(BlueprintSearch *search, const Blueprint *blueprint, Refusal refusal);

// Whether to draw up variants with FIXUP_KERNEL's kernel, or without.
bool search_wants(const BlueprintSearch *search, bool finishing);

// Whether an input's nearest elements lie across K. A stride of 0 says nothing about that.
static inline bool view_runs_across_k(const View *view) {
    return view->row != 0 && (view->col == 0 || llabs(view->row) < llabs(view->col));
}

// ---- The epilogue's part of a blueprint, in the order in which a family calls these ----

// Chooses each matrix's route and layout.
Refusal ports_route(const BlueprintSearch *search, Blueprint *blueprint);

// Chooses the widest slab that `spare_registers` in each thread allow. Needs the tile and the
// warps.
Refusal ports_choose_slab(const BlueprintSearch *search, int spare_registers, bool finishing,
                          Blueprint *blueprint);

// Those that the epilogue holds beside the accumulators, once the slab is chosen.
int ports_registers(const BlueprintSearch *search, const Blueprint *blueprint);

// Divides `budget` bytes among barriers, slots and stages of `stage_bytes`, narrowing the slab if
// it must. Sets the stages, at most `most_stages`, the shared sizes, and the epilogue's cost.
Refusal shared_divide(const BlueprintSearch *search, int budget, int stage_bytes, int most_stages,
                      bool finishing, Blueprint *blueprint);

// Once the slab is settled: chooses how far to unroll the epilogue, and counts its instructions.
void ports_finish(const BlueprintSearch *search, Blueprint *blueprint);

// The shared memory that each of `ctas` CTAs on an SM can have.
int shared_budget(const Gpu *gpu, int ctas);

#endif
