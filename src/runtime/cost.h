// The cost model: how long a launch will take, in clocks of an SM.
#ifndef TW_RUNTIME_COST_H
#define TW_RUNTIME_COST_H

#include "runtime/tactic.h"

// Four limits, of which the tightest sets the time, and then what cannot overlap with them.
typedef struct {
    double busiest_sm;
    double l2;
    double dram;
    double power;
    double fixup;
    double repacking; // This includes moving a draft.
    double reductions;
    double launch;
    double total;
} Cost;

// The steps of K that the busiest cluster takes.
int64_t busiest_steps(const Workload *work, const Tactic *tactic);

// A bound that no tactic beats, and that is far quicker to find.
double least_clocks(const Gpu *gpu, const Variant *v, const Workload *work);

Cost predict_cost(const Gpu *gpu, const Variant *v, const Workload *work, const Tactic *tactic);

#endif
