// The cost model. A launch can end no sooner than its busiest SM does, than its bytes can pass L2
// and DRAM, or than the power limit lets it. To that come the fix-up, repacking and the launch.
#include "runtime/cost.h"

typedef struct {
    const Gpu *gpu;
    const Rates *rates;
    const Variant *v;
    const Workload *work;
    const Tactic *tactic;
    double sharing;   // CTAs on the busiest SM
    double doublings; // of the cluster
    double a_step;    // bytes that a step brings into a CTA
    double b_step;
    double live;   // elements of a CTA's tile that are inside the matrix
    double inputs; // bytes of A and B that come from DRAM,
    double loads;  // and from L2
} Model;

static double larger(double a, double b) {
    return a > b ? a : b;
}

static double lesser(double a, double b) {
    return a < b ? a : b;
}

// Two limits that are close to each other cost more than either, since overlap is never perfect.
static double both(double friction, double a, double b) {
    const double ratio = lesser(a, b) / larger(larger(a, b), 1);
    return larger(a, b) * (1 + friction * ratio * ratio);
}

int64_t busiest_steps(const Workload *work, const Tactic *t) {
    const int64_t whole = ceil_div(work->tiles - t->split_tiles, t->units) * work->steps;
    if (t->pieces == 0)
        return whole;
    return whole +
           ceil_div(t->pieces, t->units) * ceil_div(t->split_tiles * work->steps, t->pieces);
}

static double line_time(const Model *m, int operand) {
    const Rates *r = m->rates;
    return r->line + m->work->skewed[operand] * r->skewed_line +
           m->work->short_lines[operand] * r->short_line;
}

// What the epilogue's matrices cost, for their bytes, beyond those in long aligned lines.
static double store_waste(const Model *m) {
    const PortInfo *result = &m->v->ports[0];
    if (result->route == ROUTE_DIRECT)
        return m->rates->direct_store;
    if (result->layout == LAYOUT_ROWS) // each row of a tile ends in a part of a sector
        return 1 + m->rates->copied_ends / (m->v->warp_n * result->size);
    const int line = (result->layout == LAYOUT_TMA_COLUMNS ? SLAB_M : m->v->slab_n) * result->size;
    const double pieces = larger((double)LINE_BYTES / line, 1) *
                          (1 + m->work->skewed_result * m->rates->skewed_store);
    return 1 + (pieces - 1) * m->rates->short_store;
}

// CTAs on one SM share its tensor cores, its shared memory and its port to L2.
static double step_time(const Model *m) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const double bytes = m->a_step + m->b_step;
    const double multiplying = larger(v->step_clocks, (v->step_traffic + bytes) / r->shared_rate);
    // In a cluster, a CTA asks for only its share of the lines.
    const double asking =
        (m->a_step / v->cluster_n * line_time(m, 0) + m->b_step / v->cluster_m * line_time(m, 1)) /
        LINE_BYTES;
    const double busy = m->sharing * larger(multiplying, larger(asking, bytes / r->sm_rate));
    // A stage is loaded, multiplied, and let go only once the next one has come.
    const double latency = r->latency + r->dram_latency * lesser(m->inputs / m->loads, 1) +
                           r->peer_latency * m->doublings;
    double waiting = larger((latency + multiplying) / (v->stages - 1), r->step);
    if (v->family == FAMILY_PORTABLE) // its warps do their own loading, and meet at every step
        waiting += r->portable_step + r->portable_gather / v->threads *
                                          ((v->input_align[0] == 0) * m->a_step +
                                           (v->input_align[1] == 0) * m->b_step);
    return both(r->step_friction, busy, waiting);
}

static double store_time(const Model *m) {
    const double elements = (double)m->work->m * (double)m->work->n * (double)m->work->entries;
    return m->live * m->work->epilogue_bytes / elements * store_waste(m) / m->rates->store_rate;
}

static double epilogue_time(const Model *m) {
    const Variant *v = m->v;
    const double slabs = (double)v->tile_m * v->tile_n / SLAB_M / v->slab_n / v->tile_warps;
    // One warp waits on its own instructions. Several on one of the SM's four schedulers take
    // turns.
    const double each =
        larger(m->rates->instruction, m->rates->issue * (double)ceil_div(v->tile_warps, 4));
    const double ends = (v->ports[0].layout == LAYOUT_ROWS) * slabs * v->slab_n / v->warp_n;
    const double issuing =
        slabs * m->rates->slab + ends * m->rates->copied_band + v->epilogue_instructions * each;
    return m->rates->tile + both(m->rates->step_friction, issuing, store_time(m));
}

static double busiest_sm(const Model *m) {
    const Tactic *t = m->tactic;
    double tiles = (double)ceil_div(m->work->tiles - t->split_tiles, t->units);
    if (t->pieces > 0 && m->v->fixup == FIXUP_OWNER)
        tiles += (double)ceil_div(t->split_tiles, t->pieces);
    // The CTAs of a cluster wait for each other at the end of every tile.
    const double loops = (double)busiest_steps(m->work, t) * step_time(m) +
                         larger(tiles - 1, 0) * m->doublings * m->doublings * m->rates->cluster;
    const double epilogue = tiles > 0 ? epilogue_time(m) : 0;
    // Hidden or not, results leave an SM only so fast.
    const double stores = m->sharing * tiles * store_time(m);
    if (m->v->teams * m->sharing == 1 || tiles <= 1)
        return larger(loops + tiles * epilogue, stores);
    // All but the last epilogue can hide behind the main loop of another team, or another CTA.
    const double unhidden = (loops / m->sharing + tiles * epilogue) / m->v->teams;
    return larger(both(m->rates->team_friction, loops, unhidden - epilogue / 2) + epilogue, stores);
}

// L2 has two halves, and the more clusters read a line, the likelier it is to take a second trip.
static double shared_reading(const Rates *r, int64_t readers) {
    return 1 + r->many_readers * (double)(readers - 1) / ((double)(readers - 1) + r->half_readers);
}

// Each stripe reads all of B, and each wave its stripe of A: from DRAM, unless they stay in L2.
static double input_bytes(const Model *m) {
    const Workload *w = m->work;
    const double room = m->gpu->l2_bytes / 2;
    const double stripes = (double)ceil_div(w->rows, m->tactic->stripe);
    const double waves = larger((double)(m->tactic->stripe * w->columns) / m->tactic->units, 1);
    const double a_stripe = w->a_bytes / (double)w->entries / stripes;
    const double b_misses = lesser(w->b_bytes / (double)w->entries / room, 1);
    const double a_misses = lesser(a_stripe / room, 1);
    const double a_sharing = shared_reading(m->rates, w->columns);
    const double b_sharing = shared_reading(m->rates, w->rows);
    return w->a_bytes * a_sharing * (1 + (waves - 1) * a_misses * a_misses) +
           w->b_bytes * b_sharing * (1 + (stripes - 1) * b_misses * b_misses);
}

// Multicast fetches a shared operand once for the cluster. What lies past an edge is not fetched.
static double loaded_bytes(const Model *m) {
    const Workload *w = m->work;
    const double line = (double)w->steps * m->v->step_k * m->v->input_size * (double)w->entries;
    return line * ((double)(w->m * w->columns) + (double)(w->n * w->rows) * m->v->sets);
}

static double power(const Model *m, double l2, double dram) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const Workload *w = m->work;
    // Multiplying the zeros past an edge takes time, but little energy.
    const double tiles = (double)w->m * (double)w->n * (double)w->entries / v->tile_m / v->tile_n;
    const double shared = v->step_traffic + m->a_step + m->b_step;
    const double step = v->step_clocks * r->multiply_energy + shared * r->shared_energy;
    return (tiles * (double)w->steps * step + l2 * r->l2_energy + dram * r->dram_energy) /
           m->gpu->sms;
}

static double fixup(const Model *m) {
    const Tactic *t = m->tactic;
    const Rates *r = m->rates;
    if (t->pieces == 0)
        return 0;
    const double bytes = m->live * m->v->sets * m->v->sum_size;
    const double all = bytes * t->pieces * variant_cluster(m->v) / (r->partials_rate * m->gpu->sms);
    const double one = bytes / r->partial_rate;
    const double peers = (double)ceil_div(t->pieces, t->split_tiles);
    if (m->v->fixup == FIXUP_KERNEL) {
        // A warp has 512 bytes from each lane in flight at once.
        const double trips = peers * m->v->sets * m->v->slab_n * m->v->sum_size / 1024;
        const double rounds = larger(bytes / peers / (double)(m->v->teams * m->v->tile_warps) /
                                         (SLAB_M * m->v->slab_n * m->v->sets * m->v->sum_size),
                                     1);
        return larger(one, all) + r->finish + all * r->finish_reads +
               rounds * larger(trips, 1) * r->round_trip;
    }
    // With pieces of a tile or more, the partial sum was published long ago.
    if (t->pieces <= t->split_tiles)
        return larger(one, all) + one + r->flag / 2;
    const double others = t->pieces % t->split_tiles == 0 ? peers - 1 : peers;
    return larger(one, all) + r->flag + others * (one + r->round_trip);
}

static int brought_lines(const Variant *v, int64_t size, int tile, bool mn_major) {
    return v->family == FAMILY_HOPPER ? staged_lines((int)min64(size, tile), mn_major) : tile;
}

double least_clocks(const Gpu *gpu, const Variant *v, const Workload *work) {
    const int lines = brought_lines(v, work->m, v->tile_m, v->a_mn_major) +
                      v->sets * brought_lines(v, work->n, v->tile_n, v->b_mn_major);
    const double step =
        larger(v->step_clocks, (double)lines * v->step_k * v->input_size / gpu->rates->sm_rate);
    const double steps = (double)work->tiles * (double)work->steps * variant_cluster(v);
    return steps * step / gpu->sms + gpu->rates->launch - gpu->rates->early_launch;
}

Cost predict_cost(const Gpu *gpu, const Variant *v, const Workload *work, const Tactic *tactic) {
    const Rates *r = gpu->rates;
    const double line = (double)v->step_k * v->input_size;
    Model m = {
        .gpu = gpu,
        .rates = r,
        .v = v,
        .work = work,
        .tactic = tactic,
        .sharing = (double)ceil_div((int64_t)tactic->units * variant_cluster(v), gpu->sms),
        .doublings = variant_cluster(v) == 4 ? 2 : variant_cluster(v) - 1,
        .a_step = line * brought_lines(v, work->m, v->tile_m, v->a_mn_major),
        .b_step = line * v->sets * brought_lines(v, work->n, v->tile_n, v->b_mn_major),
        .live = (double)(min64(v->tile_m, round_up(work->m, SLAB_M)) *
                         min64(v->tile_n, round_up(work->n, v->slab_n))),
    };
    m.inputs = input_bytes(&m);
    m.loads = loaded_bytes(&m);
    if (tactic->split == SPLIT_STREAM_K)
        m.inputs += r->scatter * larger(m.loads - m.inputs, 0) * tactic->split_tiles /
                    (double)work->tiles * lesser(m.inputs / gpu->l2_bytes, 1);
    const double l2 = m.loads + work->epilogue_bytes * store_waste(&m) * r->l2_writes;
    const double dram = m.inputs + work->epilogue_bytes * r->dram_writes;
    const double repacked = (double)(work->repacked[0] + work->repacked[1] + work->repacked[2]);
    Cost cost = {
        .busiest_sm = busiest_sm(&m),
        .l2 = l2 / (r->l2_rate * gpu->sms),
        .dram = dram / gpu->dram_rate,
        .power = power(&m, l2, dram),
        .fixup = fixup(&m),
        .repacking =
            repacked > 0 ? r->finish + repacked * (1 + r->dram_writes) / gpu->dram_rate : 0,
        .launch = r->launch - (m.sharing < v->ctas_per_sm ? r->early_launch : 0),
    };
    cost.power += r->idle_energy * cost.busiest_sm;
    const double body =
        both(r->memory_friction, larger(cost.busiest_sm, cost.power), larger(cost.l2, cost.dram));
    cost.total = (body + cost.fixup + cost.repacking + cost.launch) * (double)work->launches;
    return cost;
}

double predict_clocks(const Gpu *gpu, const Variant *v, const Workload *work,
                      const Tactic *tactic) {
    return predict_cost(gpu, v, work, tactic).total;
}
