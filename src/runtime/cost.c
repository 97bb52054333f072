// The cost model. A launch can end no sooner than its busiest SM does, than its bytes can pass L2
// and DRAM, or than the power limit lets it. To that come the fix-up, repacking and the launch.
#include "runtime/cost.h"

typedef struct {
    const Gpu *gpu;
    const Rates *rates;
    const Variant *v;
    const Workload *work;
    const Tactic *tactic;
    double a_step; // bytes that a step brings into a CTA
    double b_step;
    double partial; // bytes of a CTA's partial sum
} Model;

static double larger(double a, double b) {
    return a > b ? a : b;
}

static double lesser(double a, double b) {
    return a < b ? a : b;
}

// Two limits that are close to each other cost more than either, since overlap is never perfect.
static double overlap(double a, double b) {
    const double ratio = lesser(a, b) / larger(larger(a, b), 1);
    return larger(a, b) * (1 + 0.15 * ratio * ratio * ratio);
}

static double raggedness(const Model *m, bool ragged) {
    return ragged ? m->rates->ragged_lines : 1;
}

int64_t busiest_steps(const Workload *work, const Tactic *t) {
    const int64_t whole = ceil_div(work->tiles - t->split_tiles, t->units) * work->steps;
    if (t->pieces == 0)
        return whole;
    return whole +
           ceil_div(t->pieces, t->units) * ceil_div(t->split_tiles * work->steps, t->pieces);
}

// CTAs that share an SM share its tensor cores and its port to L2, and hide each other's waits.
static double busiest_sm(const Model *m) {
    const Variant *v = m->v;
    const Tactic *t = m->tactic;
    const double sharing = (double)ceil_div((int64_t)t->units * variant_cluster(v), m->gpu->sms);
    const double bytes =
        m->a_step * raggedness(m, m->work->a_ragged) + m->b_step * raggedness(m, m->work->b_ragged);
    const double supply =
        larger(sharing * bytes / m->rates->sm_rate, m->rates->latency / (v->stages - 1));
    const double step = larger(sharing * v->step_clocks, supply);

    double tiles = (double)ceil_div(m->work->tiles - t->split_tiles, t->units);
    const double steps = (double)busiest_steps(m->work, t);
    if (t->pieces > 0 && t->fixup == FIXUP_OWNER)
        tiles += (double)ceil_div(t->split_tiles, t->pieces);
    const double epilogue = m->rates->tile + v->epilogue_clocks;
    const double hiders = v->teams * sharing;
    if (hiders == 1)
        return steps * step + tiles * epilogue;
    // All but the last epilogue can hide behind another tile's main loop.
    const double alone = (steps * step + tiles * epilogue) / v->teams;
    return larger(steps * step + lesser(tiles, 1) * epilogue, alone);
}

// Multicast fetches a shared operand once for the cluster.
static double l2_bytes(const Model *m) {
    const double a = m->a_step * m->v->cluster_m * raggedness(m, m->work->a_ragged);
    const double b = m->b_step * m->v->cluster_n * raggedness(m, m->work->b_ragged);
    return (a + b) * (double)m->work->tiles * (double)m->work->steps + m->work->epilogue_bytes;
}

// Each stripe reads all of B, and each wave its stripe of A: from DRAM, unless they stay in L2.
static double dram_bytes(const Model *m) {
    const Workload *w = m->work;
    const double room = m->gpu->l2_bytes / 2;
    const double stripes = (double)ceil_div(w->rows, m->tactic->stripe);
    const double waves = larger((double)(m->tactic->stripe * w->columns) / m->tactic->units, 1);
    const double b_misses = lesser(w->b_bytes / (double)w->entries / room, 1);
    const double a_misses = lesser(w->a_bytes / (double)w->entries / stripes / room, 1);
    return w->a_bytes * (1 + (waves - 1) * a_misses * a_misses) +
           w->b_bytes * (1 + (stripes - 1) * b_misses * b_misses) + w->epilogue_bytes;
}

static double power(const Model *m, double l2, double dram) {
    const Variant *v = m->v;
    const double steps = (double)m->work->tiles * (double)m->work->steps * variant_cluster(v);
    // Multiplying the zeros past an edge takes time, but little energy.
    const double macs = (double)m->work->m * (double)m->work->n * (double)m->work->entries *
                        v->sets * (double)m->work->steps * v->step_k;
    const double multiplying = macs * v->input_size / 2 / m->gpu->macs_per_clock;
    const double shared = steps * (v->step_traffic + m->a_step + m->b_step);
    return (multiplying * m->rates->multiply_energy + shared * m->rates->shared_energy +
            l2 * m->rates->l2_energy + dram * m->rates->dram_energy) /
           m->gpu->sms;
}

static double fixup(const Model *m) {
    const Tactic *t = m->tactic;
    if (t->pieces == 0)
        return 0;
    const double all = m->partial * t->pieces * variant_cluster(m->v);
    const double through_l2 = all / (m->rates->l2_rate * m->gpu->sms);
    const double one = m->partial / m->rates->partial_rate;
    const double publish = larger(one, through_l2);
    const double peers = (double)ceil_div(t->pieces, t->split_tiles);
    if (t->fixup == FIXUP_KERNEL) {
        const double loads = peers * m->v->sets * m->v->slab_n * m->v->sum_size / 1024;
        return publish + m->rates->finish + through_l2 + loads * m->rates->flag / 2;
    }
    // With pieces of a tile or more, the partial sum was published long ago.
    if (t->pieces <= t->split_tiles)
        return publish + one;
    const double others = t->pieces % t->split_tiles == 0 ? peers - 1 : peers;
    return publish + m->rates->flag + others * (one + m->rates->flag / 2);
}

Cost predict_cost(const Gpu *gpu, const Variant *v, const Workload *work, const Tactic *tactic) {
    const double line = (double)v->step_k * v->input_size;
    const int live_rows = (int)min64(v->tile_m, round_up(work->m, SLAB_M));
    const Model m = {
        .gpu = gpu,
        .rates = gpu->rates,
        .v = v,
        .work = work,
        .tactic = tactic,
        .a_step = line * work->a_lines,
        .b_step =
            line * v->sets * staged_lines(v->tile_n, v->b_mn_major && v->family == FAMILY_HOPPER),
        .partial = (double)live_rows * v->tile_n * v->sets * v->sum_size,
    };
    const double through_l2 = l2_bytes(&m);
    const double through_dram = dram_bytes(&m);
    const double repacked = (double)(work->repacked[0] + work->repacked[1] + work->repacked[2]);
    Cost cost = {
        .busiest_sm = busiest_sm(&m),
        .l2 = through_l2 / (gpu->rates->l2_rate * gpu->sms),
        .dram = through_dram / gpu->dram_rate,
        .power = power(&m, through_l2, through_dram),
        .fixup = fixup(&m),
        .repacking = repacked > 0 ? gpu->rates->finish + 2 * repacked / gpu->dram_rate : 0,
        .launch = gpu->rates->launch,
    };
    cost.launch += variant_cluster(v) > 1 ? gpu->rates->cluster : 0;
    cost.launch -= tactic->occupancy < v->ctas_per_sm ? gpu->rates->early_launch : 0;
    const double body = overlap(overlap(cost.busiest_sm, cost.power), overlap(cost.l2, cost.dram));
    cost.total = (body + cost.fixup + cost.repacking + cost.launch) * (double)work->launches;
    return cost;
}

double predict_clocks(const Gpu *gpu, const Variant *v, const Workload *work,
                      const Tactic *tactic) {
    return predict_cost(gpu, v, work, tactic).total;
}
