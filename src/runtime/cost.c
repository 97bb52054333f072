// The cost model. Timing every possible kernel would take minutes, so the planner predicts instead.
// A launch can end no sooner than its busiest SM does, than its bytes can pass L2 and DRAM, or than
// the chip's power limit lets it. To the tightest limit come the launch and the kernels around it.
#include "runtime/cost.h"

#include "runtime/cost_model.h"

// Groups make the number of tiles, or their lengths, a matter of chance. Dealt out whole, they
// leave the busiest cluster about half a tile behind the average.
static int64_t busiest_of_groups(const Workload *work, const Tactic *t) {
    const int64_t fair =
        ceil_div(work->tiles * work->steps, t->pieces > 0 ? t->pieces : t->clusters);
    if (t->pieces > 0)
        return fair;
    return max64(work->longest_steps,
                 work->most_tiles > t->clusters ? fair + work->longest_steps / 2 : 0);
}

int64_t busiest_steps(const Workload *work, const Tactic *t) {
    if (work->most_tiles != work->tiles || work->longest_steps != work->steps)
        return busiest_of_groups(work, t);
    const int64_t whole = ceil_div(work->tiles - t->split_tiles, t->clusters) * work->steps;
    if (t->pieces == 0)
        return whole;
    return whole +
           ceil_div(t->pieces, t->clusters) * ceil_div(t->split_tiles * work->steps, t->pieces);
}

// ---- An SM's tiles ----

// DRAM is written in whole sectors. If a tile's part of a line ends inside one, L2 must first read
// that sector, unless the whole result stays in L2. `bytes` is what that costs for each part, which
// is `side` elements of a line of `length`.
static double ends_waste(const Model *m, double bytes, int64_t side, int64_t length) {
    const double result = m->work->epilogue_bytes;
    const double missing = result / (result + m->rates->common.result_room * m->gpu->l2_bytes);
    const int size = m->v->ports[variant_first_matrix(m->v)].size;
    return side < length ? missing * bytes / (double)(side * size) : 0;
}

// How many times more the epilogue's matrices cost to move than they would in long aligned lines.
static double store_waste(const Model *m) {
    const Variant *v = m->v;
    const CommonRates *r = &m->rates->common;
    const Workload *w = m->work;
    const PortInfo *result = &v->ports[variant_first_matrix(v)];
    if (result->axes != AXES_MN)
        return 1;
    if (result->route == ROUTE_DIRECT)
        return r->direct_store * w->result_spread;
    if (port_copies_rows(result) && v->realigns) // each row ends in a part of a sector
        return 1 + r->copied_ends / (v->tile_n * result->size);
    if (!port_uses_tma(result))
        return r->element_store * w->result_spread +
               ends_waste(m, r->element_ends, v->tile_n, w->n);
    const bool by_columns = result->layout == LAYOUT_TMA_COLUMNS;
    const int line = (by_columns ? SLAB_M : v->slab_n) * result->size;
    const double pieces =
        larger((double)L2_LINE_BYTES / line, 1) * (1 + w->skewed_result * r->skewed_store);
    // A cluster's CTAs keep in step, so the sectors between them are soon whole.
    const int side = by_columns ? v->tile_m * v->cluster_m : v->tile_n * v->cluster_n;
    return 1 + (pieces - 1) * r->short_store +
           ends_waste(m, w->skewed_result * r->skewed_ends, side, by_columns ? w->m : w->n);
}

static double epilogue_time(const Model *m) {
    const Variant *v = m->v;
    const CommonRates *r = &m->rates->common;
    const double slabs = (double)v->tile_m * v->tile_n / SLAB_M / v->slab_n / v->tile_warps;
    // An SM has four schedulers, which each issue one warp's instruction at a time. A warp that has
    // one to itself waits for its own results. Warps that share one wait for their turns.
    const double each = larger(v->sum_size == 8 ? r->lone_f64 : r->instruction,
                               r->issue * (double)ceil_div(v->tile_warps, 4) * rivals(m));
    const double issuing = slabs * (r->slab + m->work->reduce_launches * r->partial_result) +
                           v->epilogue_instructions * each;
    return overlapped_time(r->step_friction, issuing, m->stored / r->store_burst);
}

static double busiest_sm(const Model *m) {
    const Tactic *t = m->tactic;
    double tiles = (double)ceil_div(m->work->tiles - t->split_tiles, t->clusters);
    if (t->pieces > 0 && m->v->fixup == FIXUP_OWNER)
        tiles += (double)ceil_div(t->split_tiles, t->pieces);
    const double drift = m->v->ragged && t->pieces > 0 ? m->rates->common.split_groups : 0;
    const double loops = (double)busiest_steps(m->work, t) * (1 + drift) * m->family->step_time(m) +
                         larger(tiles - 1, 0) * m->family->next_tile_time(m);
    const double epilogue = tiles > 0 ? epilogue_time(m) : 0;
    // Even where an epilogue overlaps other work, results leave an SM only so fast.
    const double stores = m->ctas_on_sm * tiles * m->stored / m->rates->common.store_rate;
    if (m->v->teams * m->ctas_on_sm == 1 || tiles <= 1)
        return larger(loops + tiles * epilogue, stores);
    // All but the last epilogue can hide behind the main loop of another team, or another CTA.
    const double unhidden = (loops / m->ctas_on_sm + tiles * epilogue) / m->v->teams;
    return larger(larger(loops, unhidden - epilogue / 2) + epilogue, stores);
}

// ---- Memory ----

// Many tiles need the same lines, and a second reading comes from DRAM again unless the lines have
// stayed in L2. Each stripe of tiles reads all of B, and each wave reads its stripe's part of A.
// Multicast loads a line once for a whole cluster. What lies past an edge is not loaded.
static void count_traffic(Model *m) {
    const Workload *w = m->work;
    const double room = m->gpu->l2_bytes / 2 * (double)w->entries;
    const double stripes = (double)ceil_div(w->rows, m->tactic->stripe);
    const double waves =
        larger((double)(min64(m->tactic->stripe, w->rows) * w->columns) / m->tactic->clusters, 1);
    const double a_misses = lesser(w->a_bytes / stripes / room, 1);
    const double b_misses = lesser(w->b_bytes / room, 1);
    m->factors[0].fetched = w->a_bytes * (1 + (waves - 1) * a_misses * a_misses);
    m->factors[1].fetched = w->b_bytes * (1 + (stripes - 1) * b_misses * b_misses);
    const double depth = (double)w->steps * m->v->step_k * (double)w->entries;
    m->factors[0].loaded = depth * side_bytes(m->v, 0) * (double)(w->m * w->columns);
    m->factors[1].loaded = depth * side_bytes(m->v, 1) * (double)(w->n * w->rows);
}

// Clusters share lines in L2 only if they read them at about the same time. Under Stream-K they do
// not: each starts at its own place in K, and a piece that is longer than a tile takes neighbouring
// tiles one after the other. This gives the bytes that therefore come from DRAM again.
static double stream_k_rereads(const Model *m, const Traffic *in, double reads) {
    const Tactic *t = m->tactic;
    const double l2 = m->gpu->l2_bytes;
    const double share = t->split_tiles / (double)m->work->tiles;
    const double shared = larger(in->loaded - reads, 0);
    const double drifted = m->rates->common.scatter * shared *
                           lesser((m->factors[0].fetched + m->factors[1].fetched) / l2, 1);
    const double later_passes = in->readers > 1 ? t->split_tiles / larger(t->pieces, 1) - 1 : 0;
    const double missing = lesser(share * in->fetched / (2 * l2), 1);
    return share * larger(drifted, missing * missing * lesser(shared, reads * later_passes));
}

// What a factor's bytes from DRAM cost, in bytes that one cluster reads in whole lines.
static double dram_reads(const Model *m, int operand) {
    const Variant *v = m->v;
    const CommonRates *r = &m->rates->common;
    const Traffic *in = &m->factors[operand];
    // L2 has two halves, each near half of the SMs. The more clusters read a line, the likelier it
    // is that both halves need it.
    const double others = (double)(in->readers - 1);
    const double trips = 1 + r->many_readers * others / (others + r->half_readers);
    // DRAM sends more than was asked for. Where lines run along M or N, the extra bytes belong to
    // another cluster's tile, and may have left L2 before it wants them.
    const int side = operand == 0 ? v->tile_m * v->cluster_m : v->tile_n * v->cluster_n;
    const bool mn_major = factor_is_mn_major(v, operand);
    const bool drifts = m->tactic->split == SPLIT_STREAM_K;
    const double beside =
        mn_major * m->work->straddling[operand] * (drifts ? r->scattered_overfetch : r->overfetch);
    const double reads = in->fetched * trips * (1 + beside / (side * factor_size(v, operand)));
    return reads + (drifts ? stream_k_rereads(m, in, reads) : 0);
}

// The clocks that the launch takes if the power limit alone holds it back. `busy` is the busiest
// SM's time. True f32 and f64 are so slow that they stay under that limit.
static double power(const Model *m, double busy, double l2, double dram) {
    const Variant *v = m->v;
    if (variant_uses_fma(v) || v->sum_size == 8)
        return 0;
    const CommonRates *r = &m->rates->common;
    const Workload *w = m->work;
    // Multiplying the zeros past an edge takes time, but little energy.
    const double tiles = (double)w->m * (double)w->n * (double)w->entries / v->tile_m / v->tile_n;
    const double shared = v->step_traffic + step_bytes(m);
    const double step = v->step_clocks * r->multiply_energy + shared * r->shared_energy +
                        v->step_instructions * r->issue_energy;
    return (tiles * (double)w->steps * step + l2 * r->l2_energy + dram * r->dram_energy) /
               m->gpu->sms +
           r->idle_energy * busy;
}

// ---- Before and after the main loop ----

// The time to write split tiles' partial sums to L2, and to read and add them.
static double fixup(const Model *m) {
    const Tactic *t = m->tactic;
    const CommonRates *r = &m->rates->common;
    if (t->pieces == 0)
        return 0;
    const double bytes = m->live * m->v->sets * m->v->sum_size;
    const double all = bytes * t->pieces * variant_cluster(m->v) / (r->partials_rate * m->gpu->sms);
    const double one = bytes / r->partial_rate;
    const double peers = (double)ceil_div(t->pieces, t->split_tiles);
    if (m->v->fixup == FIXUP_KERNEL) {
        // The finishing kernel's warps wait for their loads in rounds, a slab at a time.
        const int64_t trips =
            ceil_div((int64_t)peers * m->v->sets * m->v->slab_n * m->v->sum_size, 1024);
        const double rounds = larger(bytes / peers / (double)(m->v->teams * m->v->tile_warps) /
                                         (SLAB_M * m->v->slab_n * m->v->sets * m->v->sum_size),
                                     1);
        return larger(one, all) + r->finish + all * r->finish_reads +
               rounds * (double)trips * r->round_trip;
    }
    // If pieces are a tile long or more, a partial sum is written long before its owner needs it.
    // A second team multiplies meanwhile.
    if (t->pieces <= t->split_tiles)
        return (larger(one, all) + one + r->flag / 2) *
               (m->v->teams > 1 && !m->v->ragged ? r->shown_fixup : 1);
    const double others = t->pieces % t->split_tiles == 0 ? peers - 1 : peers;
    const int vectors = m->v->tile_m * m->v->tile_n * m->v->sets * m->v->sum_size /
                        (m->v->tile_warps * WARP_SIZE * VECTOR_BYTES);
    const int64_t trips = ceil_div((int64_t)others, PIECES_AT_ONCE(greater(vectors, 1)));
    return larger(one, all) + r->flag + others * one + (double)trips * r->round_trip;
}

// While another kernel holds an SM, whole tiles go to whichever cluster is free, but a piece waits
// for its own, and the launch ends that much later. So of two plans that are as quick on an idle
// GPU, we want the one with the shorter pieces. This charges a little of a piece's time.
static double late_piece(const Model *m, double body) {
    const Tactic *t = m->tactic;
    if (t->pieces == 0 || m->v->ragged || m->work->tiles - t->split_tiles <= t->clusters)
        return 0;
    return 0.005 * body * t->clusters / (double)m->work->tiles * t->split_tiles / t->pieces;
}

static double repacking(const Model *m) {
    const CommonRates *r = &m->rates->common;
    const double bytes = (double)workload_repacked(m->work);
    const double trips =
        bytes * r->repack_trips + (double)m->work->transposed * r->transposing_trips;
    const double draft = (double)m->work->draft * (r->repack_trips + r->transposing_trips);
    return ((bytes > 0) + (draft > 0)) * r->repack + (trips + draft) / m->gpu->dram_rate;
}

static double reductions(const Model *m) {
    const CommonRates *r = &m->rates->common;
    return m->work->reduce_launches * r->reduce + m->work->reduce_trips * r->reduce_trip +
           m->work->reduce_lines * r->reduce_line;
}

// ---- The whole ----

// No tactic beats the steps shared evenly among all SMs, with no epilogue and with memory for free.
double least_clocks(const Gpu *gpu, const Variant *v, const Workload *work) {
    const CommonRates *r = &gpu->rates->common;
    const Tactic no_ctas = {0};
    const Model m = {.gpu = gpu, .rates = gpu->rates, .v = v, .work = work, .tactic = &no_ctas};
    const double step = larger(v->step_clocks, step_bytes(&m) / r->sm_rate);
    const double busy =
        (double)work->tiles * (double)work->steps * variant_cluster(v) * step / gpu->sms;
    return larger(busy, power(&m, busy, 0, 0)) + family_model(v->family)->launch_time(&m);
}

Cost predict_cost(const Gpu *gpu, const Variant *v, const Workload *work, const Tactic *tactic) {
    const CommonRates *r = &gpu->rates->common;
    Model m = {
        .gpu = gpu,
        .rates = gpu->rates,
        .family = family_model(v->family),
        .v = v,
        .work = work,
        .tactic = tactic,
        .ctas_on_sm = (double)ceil_div((int64_t)tactic->clusters * variant_cluster(v), gpu->sms),
        .doublings = variant_cluster(v) == 4 ? 2 : variant_cluster(v) - 1,
        .factors = {{.readers = work->columns,
                     .concurrent_readers =
                         min64(work->columns,
                               ceil_div(tactic->clusters, min64(tactic->stripe, work->rows))),
                     .multicast_ctas = v->cluster_n},
                    {.readers = work->rows,
                     .concurrent_readers =
                         min64(work->rows, max64(tactic->stripe, tactic->clusters / work->columns)),
                     .multicast_ctas = v->cluster_m}},
        .live = (double)(min64(v->tile_m, round_up(work->m, SLAB_M)) *
                         min64(v->tile_n, round_up(work->n, v->slab_n))),
    };
    count_traffic(&m);
    const double stored = work->epilogue_bytes * store_waste(&m);
    m.stored = m.live * stored / ((double)work->m * (double)work->n * (double)work->entries);
    const double l2 = m.factors[0].loaded + m.factors[1].loaded + stored * r->l2_writes;
    const double dram =
        dram_reads(&m, 0) + dram_reads(&m, 1) + work->epilogue_bytes * r->dram_writes;
    Cost cost = {
        .busiest_sm = busiest_sm(&m),
        .l2 = l2 / (r->l2_rate * gpu->sms),
        .dram = dram / gpu->dram_rate * m.family->dram_slowdown(&m),
        .fixup = fixup(&m),
        .repacking = repacking(&m),
        .reductions = reductions(&m),
        .launch = m.family->launch_time(&m),
    };
    cost.power = power(&m, cost.busiest_sm, l2, dram);
    const double body = overlapped_time(r->memory_friction, larger(cost.busiest_sm, cost.power),
                                        larger(cost.l2, cost.dram));
    cost.fixup += late_piece(&m, body);
    cost.total = (body + cost.fixup + cost.repacking + cost.launch) * (double)work->launches +
                 cost.reductions;
    return cost;
}
