// The cost model. A launch can end no sooner than its busiest SM does, than its bytes can pass L2
// and DRAM, or than the power limit lets it. To that come the fix-up, repacking and the launch.
#include "runtime/cost.h"

// One of the two inputs: A, or all the Bs.
typedef struct {
    double step;                // bytes that a step brings into a CTA
    double loaded;              // that all clusters together ask L2 for
    double fetched;             // that L2 must get from DRAM
    int64_t readers;            // clusters that need each line
    int64_t concurrent_readers; // those of them that run at the same time
    int multicast_ctas;         // CTAs of one cluster that need it
} Input;

typedef struct {
    const Gpu *gpu;
    const Rates *rates;
    const Variant *v;
    const Workload *work;
    const Tactic *tactic;
    double ctas_on_sm; // CTAs on the busiest SM
    double doublings;  // of the cluster
    double live;       // elements of a CTA's tile that are inside the matrix
    Input inputs[2];
} Model;

static double larger(double a, double b) {
    return a > b ? a : b;
}

static double lesser(double a, double b) {
    return a < b ? a : b;
}

// Two limits that are close to each other cost more than either, since overlap is never perfect.
static double overlapped_time(double friction, double a, double b) {
    const double ratio = lesser(a, b) / larger(larger(a, b), 1);
    return larger(a, b) * (1 + friction * ratio * ratio);
}

static double step_bytes(const Model *m) {
    return m->inputs[0].step + m->inputs[1].step;
}

// ---- A step of K ----

int64_t busiest_steps(const Workload *work, const Tactic *t) {
    const int64_t whole = ceil_div(work->tiles - t->split_tiles, t->clusters) * work->steps;
    if (t->pieces == 0)
        return whole;
    return whole +
           ceil_div(t->pieces, t->clusters) * ceil_div(t->split_tiles * work->steps, t->pieces);
}

// A line that few clusters read is still on its way from DRAM when each of them asks for it.
static double asking_time(const Model *m, int operand) {
    const Rates *r = m->rates;
    const Workload *w = m->work;
    const Input *in = &m->inputs[operand];
    const double reuse = larger(in->loaded / larger(in->fetched, 1), 1);
    const double missing = r->missing_line + w->straddling[operand] * r->missing_halves;
    const double line = r->line + w->straddling[operand] * r->straddling_line +
                        w->skewed[operand] * r->skewed_line + w->zeroed[operand] * r->zeroed_line +
                        missing / (1 + (reuse - 1) / r->missing_readers);
    return in->step / in->multicast_ctas / SWIZZLE_BYTES * line;
}

// L2 answers those who ask for the same part of a line one by one, however many SMs they are on.
static double queueing_time(const Model *m, double each) {
    return each * larger(m->work->queued[0] * (double)m->inputs[0].concurrent_readers,
                         m->work->queued[1] * (double)m->inputs[1].concurrent_readers);
}

static double arrival_time(const Model *m) {
    const Rates *r = m->rates;
    const double multicast = (m->inputs[0].multicast_ctas > 1) * m->inputs[0].step +
                             (m->inputs[1].multicast_ctas > 1) * m->inputs[1].step;
    return larger(step_bytes(m) / r->sm_rate, m->doublings == 1 ? multicast / r->pair_rate : 0);
}

// CTAs on one SM share its tensor cores, its shared memory and its port to L2.
static double hopper_step(const Model *m) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const double multiplying =
        larger(v->step_clocks, (v->step_traffic + step_bytes(m)) / r->shared_rate);
    const double loading = larger(asking_time(m, 0) + asking_time(m, 1),
                                  larger(queueing_time(m, r->queued_line), arrival_time(m)));
    const double busy = (m->ctas_on_sm + (m->ctas_on_sm - 1) * r->crowding) *
                        overlapped_time(r->load_friction, multiplying, loading);
    // A stage is loaded, multiplied, and let go only once the next one has come.
    const double latency = r->latency + r->peer_latency * m->doublings;
    return overlapped_time(r->step_friction, busy,
                           larger((latency + multiplying) / (v->stages - 1), r->step));
}

// What copying an operand costs beyond what it would in whole vectors and long lines.
static double copying_time(const Model *m, int operand) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const int align = v->factor_align[operand];
    const double instructions =
        m->inputs[operand].step / (align > 0 ? align : factor_size(v, operand)) / WARP_SIZE;
    const double each = align == 0             ? r->gathered_copy
                        : align < WORD_BYTES   ? r->relayed_copy
                        : align < VECTOR_BYTES ? r->narrow_copy
                                               : 0;
    const bool mn_major = factor_is_mn_major(v, operand);
    const int side = factor_extent(v, operand);
    const bool is_cut = mn_major && side < (operand == 0 ? m->work->m : m->work->n);
    return instructions * each + is_cut * v->step_k * r->cut_line;
}

// Its warps do their own loading, and meet at every step. Only cp.async runs several steps ahead.
static double portable_step(const Model *m) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const double warps = (double)v->threads / WARP_SIZE;
    const double copying = copying_time(m, 0) + copying_time(m, 1);
    const double busy = m->ctas_on_sm * (v->step_clocks + copying);
    const double alone = v->step_clocks + r->portable_step + copying * r->lone_copy / warps;
    const bool runs_ahead = min64(v->factor_align[0], v->factor_align[1]) >= WORD_BYTES;
    const double waiting = (alone + r->portable_latency) / (runs_ahead ? v->stages - 1 : 1);
    const double friction = m->ctas_on_sm > 1 ? r->portable_friction : 0;
    return larger(overlapped_time(friction, busy, larger(alone, waiting)),
                  queueing_time(m, r->queued_copy));
}

// Its warps wait for each step's loads, and only other warps hide that.
static double dot_step(const Model *m) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const double passes = (double)ceil_div(min64(m->work->n, v->tile_n), v->dot_columns);
    const double own =
        v->step_clocks * r->dot_issue + v->step_traffic * r->dot_line / L2_LINE_BYTES;
    return passes * overlapped_time(r->dot_friction, m->ctas_on_sm * own, own + r->dot_latency);
}

static double step_time(const Model *m) {
    if (m->v->family == FAMILY_HOPPER)
        return hopper_step(m);
    return m->v->family == FAMILY_PORTABLE ? portable_step(m) : dot_step(m);
}

// ---- An SM's tiles ----

// Where tiles share a sector, L2 must fetch it from DRAM, unless the whole result stays there.
// `bytes` is what that costs, for each piece of a line that is `side` elements long.
static double ends_waste(const Model *m, double bytes, int64_t side, int64_t length) {
    const double result = m->work->epilogue_bytes;
    const double missing = result / (result + m->rates->result_room * m->gpu->l2_bytes);
    return side < length ? missing * bytes / (double)(side * m->v->ports[0].size) : 0;
}

// What the epilogue's matrices cost, for their bytes, beyond those in long aligned lines.
static double store_waste(const Model *m) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const Workload *w = m->work;
    const PortInfo *result = &v->ports[0];
    if (result->route == ROUTE_DIRECT)
        return r->direct_store;
    if (port_copies_rows(result) && v->realigns) // each row ends in a part of a sector
        return 1 + r->copied_ends / (v->tile_n * result->size);
    if (result->layout == LAYOUT_ROWS)
        return r->element_store + ends_waste(m, r->element_ends, v->tile_n, w->n);
    const bool by_columns = result->layout == LAYOUT_TMA_COLUMNS;
    const int line = (by_columns ? SLAB_M : v->slab_n) * result->size;
    const double pieces =
        larger((double)L2_LINE_BYTES / line, 1) * (1 + w->skewed_result * r->skewed_store);
    // A cluster's CTAs keep in step, so the sectors between them are soon whole.
    const int side = by_columns ? v->tile_m * v->cluster_m : v->tile_n * v->cluster_n;
    return 1 + (pieces - 1) * r->short_store +
           ends_waste(m, w->skewed_result * r->skewed_ends, side, by_columns ? w->m : w->n);
}

static double stored_bytes(const Model *m) {
    const double elements = (double)m->work->m * (double)m->work->n * (double)m->work->entries;
    return m->live * m->work->epilogue_bytes / elements * store_waste(m);
}

static double epilogue_time(const Model *m) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const double slabs = (double)v->tile_m * v->tile_n / SLAB_M / v->slab_n / v->tile_warps;
    // One warp waits on its own instructions. Several on one of the SM's four schedulers take
    // turns.
    const double each =
        larger(r->instruction, r->issue * (double)ceil_div(v->tile_warps, 4) * m->ctas_on_sm);
    const double issuing = slabs * r->slab + v->epilogue_instructions * each;
    return overlapped_time(r->step_friction, issuing, stored_bytes(m) / r->store_burst);
}

static double between_tiles(const Model *m) {
    const Rates *r = m->rates;
    if (m->v->family == FAMILY_HOPPER)
        return r->tile;
    if (m->v->family == FAMILY_PORTABLE)
        return m->ctas_on_sm * r->portable_tile;
    // Its main loop keeps the schedulers busy, so no epilogue hides behind that.
    const double warps = (double)ceil_div(m->v->threads, 4LL * WARP_SIZE);
    return m->ctas_on_sm * (warps * r->dot_tile + m->v->epilogue_instructions * r->dot_epilogue);
}

static double busiest_sm(const Model *m) {
    const Tactic *t = m->tactic;
    double tiles = (double)ceil_div(m->work->tiles - t->split_tiles, t->clusters);
    if (t->pieces > 0 && m->v->fixup == FIXUP_OWNER)
        tiles += (double)ceil_div(t->split_tiles, t->pieces);
    const double loops =
        (double)busiest_steps(m->work, t) * step_time(m) + larger(tiles - 1, 0) * between_tiles(m);
    const double epilogue = tiles > 0 ? epilogue_time(m) : 0;
    // Hidden or not, results leave an SM only so fast.
    const double stores = m->ctas_on_sm * tiles * stored_bytes(m) / m->rates->store_rate;
    if (m->v->teams * m->ctas_on_sm == 1 || tiles <= 1)
        return larger(loops + tiles * epilogue, stores);
    // All but the last epilogue can hide behind the main loop of another team, or another CTA.
    const double unhidden = (loops / m->ctas_on_sm + tiles * epilogue) / m->v->teams;
    return larger(larger(loops, unhidden - epilogue / 2) + epilogue, stores);
}

// ---- Memory ----

// Each stripe reads all of B, and each wave its stripe of A: from DRAM, unless they stay in L2.
// Multicast loads a line once for the cluster. What lies past an edge is not loaded.
static void count_traffic(Model *m) {
    const Workload *w = m->work;
    const double room = m->gpu->l2_bytes / 2 * (double)w->entries;
    const double stripes = (double)ceil_div(w->rows, m->tactic->stripe);
    const double waves = larger((double)(m->tactic->stripe * w->columns) / m->tactic->clusters, 1);
    const double a_misses = lesser(w->a_bytes / stripes / room, 1);
    const double b_misses = lesser(w->b_bytes / room, 1);
    m->inputs[0].fetched = w->a_bytes * (1 + (waves - 1) * a_misses * a_misses);
    m->inputs[1].fetched = w->b_bytes * (1 + (stripes - 1) * b_misses * b_misses);
    const double depth = (double)w->steps * m->v->step_k * (double)w->entries;
    m->inputs[0].loaded = depth * factor_size(m->v, 0) * (double)(w->m * w->columns);
    m->inputs[1].loaded = depth * factor_size(m->v, 1) * (double)(w->n * w->rows) * m->v->sets;
}

// Stream-K's clusters drift apart in K. And a piece that is longer than a tile takes neighbouring
// tiles one after the other, so what they share comes from DRAM again unless it stays in L2.
static double stream_k_rereads(const Model *m, const Input *in, double reads) {
    const Tactic *t = m->tactic;
    const double l2 = m->gpu->l2_bytes;
    const double share = t->split_tiles / (double)m->work->tiles;
    const double shared = larger(in->loaded - reads, 0);
    const double drifted =
        m->rates->scatter * shared * lesser((m->inputs[0].fetched + m->inputs[1].fetched) / l2, 1);
    const double later_passes = in->readers > 1 ? t->split_tiles / larger(t->pieces, 1) - 1 : 0;
    const double missing = lesser(share * in->fetched / (2 * l2), 1);
    return share * larger(drifted, missing * missing * lesser(shared, reads * later_passes));
}

// What an input's bytes from DRAM cost, in bytes that one cluster reads in whole lines.
static double dram_reads(const Model *m, int operand) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const Input *in = &m->inputs[operand];
    // L2 has two halves, and the more clusters read a line, the likelier it takes a second trip.
    const double others = (double)(in->readers - 1);
    const double trips = 1 + r->many_readers * others / (others + r->half_readers);
    // Across K, the bytes beside a cluster's lines are another's, and may have to come again.
    const int side = operand == 0 ? v->tile_m * v->cluster_m : v->tile_n * v->cluster_n;
    const bool mn_major = factor_is_mn_major(v, operand);
    const bool drifts = m->tactic->split == SPLIT_STREAM_K;
    const double beside =
        mn_major * m->work->straddling[operand] * (drifts ? r->scattered_overfetch : r->overfetch);
    const double reads = in->fetched * trips * (1 + beside / (side * factor_size(v, operand)));
    return reads + (drifts ? stream_k_rereads(m, in, reads) : 0);
}

// Each group of SMs has only so much of DRAM's rate. Clusters of four fall evenly on the groups
// only when they fill the chip just once.
static double dram_time(const Model *m, double bytes) {
    const Rates *r = m->rates;
    const double time = bytes / m->gpu->dram_rate;
    if (m->v->family != FAMILY_HOPPER)
        return time * (m->v->family == FAMILY_PORTABLE ? r->portable_dram : r->dot_dram);
    const int cluster = variant_cluster(m->v);
    const double filled =
        (double)m->tactic->clusters * cluster / (double)usable_sms(m->gpu, m->gpu->sms, cluster);
    const double uneven = filled > 1 ? r->crowded_fours : (1 - filled) * r->sparse_fours;
    return time * (1 + (cluster == 4) * uneven);
}

static double power(const Model *m, double l2, double dram) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const Workload *w = m->work;
    // Multiplying the zeros past an edge takes time, but little energy.
    const double tiles = (double)w->m * (double)w->n * (double)w->entries / v->tile_m / v->tile_n;
    const double shared = v->step_traffic + step_bytes(m);
    const double step = v->step_clocks * r->multiply_energy + shared * r->shared_energy;
    return (tiles * (double)w->steps * step + l2 * r->l2_energy + dram * r->dram_energy) /
           m->gpu->sms;
}

// ---- Before and after the main loop ----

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

static double repacking(const Model *m) {
    const int64_t *repacked = m->work->repacked;
    const double bytes = (double)(repacked[0] + repacked[1] + repacked[2]);
    return bytes > 0 ? m->rates->repack + bytes * m->rates->repack_trips / m->gpu->dram_rate : 0;
}

// The next kernel sets up during this one only if there is room for it, on these SMs or on others.
// Behind a repacking kernel, room on an SM only lets a launch's own CTAs double up.
static double launch(const Model *m) {
    const Variant *v = m->v;
    const Rates *r = m->rates;
    const double ctas = (double)m->tactic->clusters * variant_cluster(v);
    if (v->family == FAMILY_DOT)
        return r->dot_launch + ctas * r->dot_cta_launch;
    const bool has_room = 2 * ctas <= (double)m->gpu->sms * (v->repacks ? 1 : v->ctas_per_sm);
    const double start = r->launch + !has_room * r->late_launch;
    if (v->family == FAMILY_HOPPER)
        return start + ctas * r->cta_launch + m->doublings * r->cluster_launch;
    const double warps = m->ctas_on_sm * v->threads / WARP_SIZE;
    return start + r->portable_launch + ctas * r->portable_cta_launch + warps * r->warp_launch;
}

// ---- The whole ----

// The bytes of A, or of all the Bs, that a step brings into a CTA.
static double brought_bytes(const Variant *v, const Workload *work, int factor) {
    int lines = factor_extent(v, factor);
    if (v->family != FAMILY_PORTABLE)
        lines = staged_lines((int)min64(factor == 0 ? work->m : work->n, lines),
                             factor_is_mn_major(v, factor) && v->family == FAMILY_HOPPER);
    return (double)lines * (factor == 0 ? 1 : v->sets) * v->step_k * factor_size(v, factor);
}

double least_clocks(const Gpu *gpu, const Variant *v, const Workload *work) {
    const double bytes = brought_bytes(v, work, 0) + brought_bytes(v, work, 1);
    const double step = larger(v->step_clocks, bytes / gpu->rates->sm_rate);
    const double steps = (double)work->tiles * (double)work->steps * variant_cluster(v);
    const Rates *r = gpu->rates;
    return steps * step / gpu->sms + (v->family == FAMILY_DOT ? r->dot_launch : r->launch);
}

Cost predict_cost(const Gpu *gpu, const Variant *v, const Workload *work, const Tactic *tactic) {
    const Rates *r = gpu->rates;
    Model m = {
        .gpu = gpu,
        .rates = r,
        .v = v,
        .work = work,
        .tactic = tactic,
        .ctas_on_sm = (double)ceil_div((int64_t)tactic->clusters * variant_cluster(v), gpu->sms),
        .doublings = variant_cluster(v) == 4 ? 2 : variant_cluster(v) - 1,
        .inputs = {{.step = brought_bytes(v, work, 0),
                    .readers = work->columns,
                    .concurrent_readers =
                        min64(work->columns, ceil_div(tactic->clusters, tactic->stripe)),
                    .multicast_ctas = v->cluster_n},
                   {.step = brought_bytes(v, work, 1),
                    .readers = work->rows,
                    .concurrent_readers =
                        min64(work->rows, max64(tactic->stripe, tactic->clusters / work->columns)),
                    .multicast_ctas = v->cluster_m}},
        .live = (double)(min64(v->tile_m, round_up(work->m, SLAB_M)) *
                         min64(v->tile_n, round_up(work->n, v->slab_n))),
    };
    count_traffic(&m);
    const double l2 = m.inputs[0].loaded + m.inputs[1].loaded +
                      work->epilogue_bytes * store_waste(&m) * r->l2_writes;
    const double dram =
        dram_reads(&m, 0) + dram_reads(&m, 1) + work->epilogue_bytes * r->dram_writes;
    Cost cost = {
        .busiest_sm = busiest_sm(&m),
        .l2 = l2 / (r->l2_rate * gpu->sms),
        .dram = dram_time(&m, dram),
        .power = power(&m, l2, dram),
        .fixup = fixup(&m),
        .repacking = repacking(&m),
        .launch = launch(&m),
    };
    cost.power += r->idle_energy * cost.busiest_sm;
    const double body = overlapped_time(r->memory_friction, larger(cost.busiest_sm, cost.power),
                                        larger(cost.l2, cost.dram));
    cost.total = (body + cost.fixup + cost.repacking + cost.launch) * (double)work->launches;
    return cost;
}

double predict_clocks(const Gpu *gpu, const Variant *v, const Workload *work,
                      const Tactic *tactic) {
    return predict_cost(gpu, v, work, tactic).total;
}
