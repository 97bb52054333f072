// What the cost model works out about a launch, and shares with each family's part of the model.
#ifndef TW_RUNTIME_COST_MODEL_H
#define TW_RUNTIME_COST_MODEL_H

#include "runtime/tactic.h"

// How A, or all the Bs, travel from DRAM through L2 to the SMs.
typedef struct {
    double loaded;              // The bytes that all clusters together ask L2 for.
    double fetched;             // The bytes that L2 must get from DRAM.
    int64_t readers;            // The clusters that need each line.
    int64_t concurrent_readers; // Those of them that run at the same time.
    int multicast_ctas;         // The CTAs of one cluster that need it, and share one load.
} Traffic;

struct Model {
    const Gpu *gpu;
    const Rates *rates;
    const FamilyModel *family;
    const Variant *v;
    const Workload *work;
    const Tactic *tactic;
    double ctas_on_sm; // The CTAs on the busiest SM.
    double doublings;  // It is 0, 1 or 2, for a cluster of 1, 2 or 4 CTAs.
    double live;       // The elements of a CTA's tile that are inside the matrix.
    double stored;     // What a tile's epilogue costs to store, in bytes of long aligned lines.
    Traffic factors[2];
};

static inline double larger(double a, double b) {
    return a > b ? a : b;
}

static inline double lesser(double a, double b) {
    return a < b ? a : b;
}

// Two limits that are close to each other cost more than either, since overlap is never perfect.
static inline double overlapped_time(double friction, double a, double b) {
    const double ratio = lesser(a, b) / larger(larger(a, b), 1);
    return larger(a, b) * (1 + friction * ratio * ratio);
}

static inline double step_bytes(const Model *m) {
    return m->work->step_bytes[0] + m->work->step_bytes[1];
}

// L2 answers those who ask for the same part of a line one by one, however many SMs they are on.
static inline double queueing_time(const Model *m, double each) {
    return each * larger(m->work->queued[0] * (double)m->factors[0].concurrent_readers,
                         m->work->queued[1] * (double)m->factors[1].concurrent_readers);
}

// The CTAs that take turns at each of an SM's four schedulers. One of few warps uses only some.
static inline double rivals(const Model *m) {
    return larger(m->ctas_on_sm * lesser(m->v->threads / (4.0 * WARP_SIZE), 1), 1);
}

static inline double launched_ctas(const Model *m) {
    return (double)m->tactic->clusters * variant_cluster(m->v);
}

// A launch is quicker if the next kernel can set itself up while this one still runs, which needs
// room on the SMs for the CTAs of both. After a repacking kernel only idle SMs count as room, since
// a launch's own CTAs would take the second place on an SM.
static inline double start_time(const Model *m) {
    const CommonRates *r = &m->rates->common;
    const double room =
        (double)m->gpu->sms * (workload_repacked(m->work) > 0 ? 1 : m->v->ctas_per_sm);
    return r->launch + (2 * launched_ctas(m) > room) * r->late_launch +
           (m->v->ragged != RAGGED_NONE) * r->group_table;
}

#endif
