// The Hopper kernel's part of the cost model.
#include "runtime/cost_model.h"

// The time that TMA takes to ask for a step's lines of one factor. A line that few clusters read
// costs more, since it is still on its way from DRAM when each of them asks for it.
static double asking_time(const Model *m, int operand) {
    const HopperRates *r = &m->rates->hopper;
    const Workload *w = m->work;
    const Traffic *in = &m->factors[operand];
    const double reuse = larger(in->loaded / larger(in->fetched, 1), 1);
    const double missing = r->missing_line + w->straddling[operand] * r->missing_halves;
    const double line = r->line + w->straddling[operand] * r->straddling_line +
                        w->skewed[operand] * r->skewed_line + w->zeroed[operand] * r->zeroed_line +
                        missing / (1 + (reuse - 1) / r->missing_readers);
    return w->step_bytes[operand] / in->multicast_ctas / SWIZZLE_BYTES * line;
}

// The time that a step's bytes take to enter an SM. In a cluster of two, those that multicast
// brings come more slowly than the rest, and hold the rest up. In a launch of a wave or two, so do
// those for which other clusters wait too, by their share of what DRAM sends.
static double arrival_time(const Model *m) {
    const HopperRates *r = &m->rates->hopper;
    const double fetched = larger(m->factors[0].fetched + m->factors[1].fetched, 1);
    const bool is_brief = m->work->tiles <= 2LL * m->tactic->clusters;
    double time = 0;
    for (int operand = 0; operand < 2; operand++) {
        const Traffic *in = &m->factors[operand];
        double each = 1 / m->rates->common.sm_rate;
        if (m->doublings == 1 && in->multicast_ctas > 1)
            each = 1 / r->pair_rate;
        else if (m->doublings == 1 && in->concurrent_readers > 1 && is_brief)
            each *= 1 + r->unshared * in->fetched / fetched;
        time += m->work->step_bytes[operand] * each;
    }
    return time;
}

// The time that one warp takes for a step, however little the others do. While it promotes, it
// gives the tensor cores no work. While it unpacks, they multiply what it unpacked before.
static double lone_time(const Model *m) {
    const Variant *v = m->v;
    const HopperRates *r = &m->rates->hopper;
    const double share = (double)WARPGROUP_WARPS / v->tile_warps;
    if (v->coding)
        return r->unpacking_wait + share * v->step_instructions * r->lone_unpacking;
    return v->step_waits * r->promotion_wait +
           share * (v->step_clocks + v->step_instructions * r->lone_promotion);
}

// The time that the consumers take for a step. Each scheduler has a warp of every warpgroup on the
// SM, and those fill each other's waits.
static double multiplying_time(const Model *m) {
    const Variant *v = m->v;
    const HopperRates *r = &m->rates->hopper;
    const bool is_joint = v->tile_warps > WARPGROUP_WARPS && v->step_instructions == 0;
    const double rate = is_joint ? r->joint_rate : r->shared_rate;
    const double product = larger(v->step_clocks, (v->step_traffic + step_bytes(m)) / rate);
    if (v->step_instructions == 0)
        return product;
    const double both =
        overlapped_time(v->coding ? r->unpacking_friction : r->promotion_friction, product,
                        v->step_instructions * (v->coding ? r->unpacking : r->promotion));
    // A CTA that starts early goes wherever there is room, and so may share an SM while others
    // idle.
    const bool may_pile = v->ctas_per_sm > m->ctas_on_sm && m->tactic->pieces > 0;
    const double piling = may_pile * (v->fixup == FIXUP_KERNEL ? r->finish_piling : r->piling);
    return (1 + piling) * overlapped_time(r->lone_friction, both, lone_time(m) / m->ctas_on_sm);
}

// CTAs on one SM share its tensor cores, its shared memory and its port to L2.
static double hopper_step(const Model *m) {
    const Variant *v = m->v;
    const HopperRates *r = &m->rates->hopper;
    const double multiplying = multiplying_time(m);
    const double loading = larger(asking_time(m, 0) + asking_time(m, 1),
                                  larger(queueing_time(m, r->queued_line), arrival_time(m)));
    const double busy = (m->ctas_on_sm + (m->ctas_on_sm - 1) * r->crowding) *
                        overlapped_time(r->load_friction, multiplying, loading);
    // Loads hide their latency only if enough stages are on their way. One stage is not, since a
    // stage is let go only once the next one has come.
    const double latency = r->latency + r->peer_latency * m->doublings;
    return overlapped_time(m->rates->common.step_friction, busy,
                           larger((latency + multiplying) / (v->stages - 1), r->least_step));
}

static double hopper_next_tile(const Model *m) {
    const HopperRates *r = &m->rates->hopper;
    return r->next_tile + (m->v->ragged != RAGGED_NONE) * r->next_group_tile;
}

static double hopper_launch(const Model *m) {
    const HopperRates *r = &m->rates->hopper;
    return start_time(m) + launched_ctas(m) * r->cta_launch + m->doublings * r->cluster_launch +
           (m->v->coding && m->tactic->split == SPLIT_STREAM_K) * r->unpacking_pieces;
}

// The SMs lie in a few neighbourhoods, each with only so much of DRAM's rate, and a cluster stays
// within one. Clusters of four fall evenly on them only when they fill the chip just once.
static double hopper_dram(const Model *m) {
    const HopperRates *r = &m->rates->hopper;
    const int cluster = variant_cluster(m->v);
    const double filled = launched_ctas(m) / (double)usable_sms(m->gpu, m->gpu->sms, cluster);
    const double uneven = filled > 1 ? r->crowded_fours : (1 - filled) * r->sparse_fours;
    return 1 + (cluster == 4) * uneven;
}

const FamilyModel *hopper_model(void) {
    static const FamilyModel MODEL = {
        .uses_tma = true,
        .step_time = hopper_step,
        .next_tile_time = hopper_next_tile,
        .launch_time = hopper_launch,
        .dram_slowdown = hopper_dram,
    };
    return &MODEL;
}
