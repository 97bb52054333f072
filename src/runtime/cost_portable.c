// The portable kernel's part of the cost model.
#include "runtime/cost_model.h"

// What copying a factor to shared memory costs beyond what it would in whole vectors and long
// lines.
static double copying_time(const Model *m, int operand) {
    const Variant *v = m->v;
    const PortableRates *r = &m->rates->portable;
    const int align = v->factor_align[operand];
    const double instructions =
        m->work->step_bytes[operand] / (align > 0 ? align : factor_size(v, operand)) / WARP_SIZE;
    const double each = align == 0           ? r->gathered_copy
                        : align < WORD_BYTES ? r->relayed_copy
                        : align < VECTOR_BYTES
                            ? (variant_uses_fma(v) ? r->narrow_fma : r->narrow_copy)
                            : 0;
    const bool mn_major = factor_is_mn_major(v, operand);
    const int side = factor_extent(v, operand);
    const bool is_cut = mn_major && side < (operand == 0 ? m->work->m : m->work->n);
    const bool is_across = mn_major && (factor_size(v, operand) == 1 || v->tf32);
    const double across = is_across * (operand == 0 ? r->across_a : r->across_b);
    return instructions * each + is_cut * v->step_k * r->cut_line +
           across * m->work->step_bytes[operand] / SWIZZLE_BYTES;
}

// The same warps load and multiply, and all meet at every step. Only aligned factors can be loaded
// several steps ahead, by cp.async. The others' loads are waited for in every step.
static double portable_step(const Model *m) {
    const Variant *v = m->v;
    const PortableRates *r = &m->rates->portable;
    const double warps = (double)v->threads / WARP_SIZE;
    const double copying = copying_time(m, 0) + copying_time(m, 1);
    const double busy = rivals(m) * (v->step_clocks + copying);
    // Without tensor cores, a warp waits for each value that it reads, unless another has work to
    // do.
    const bool stalls = variant_uses_fma(v) && warps <= 4;
    const double multiplying = v->step_clocks * (stalls ? r->lone_fma : 1);
    const double alone = multiplying + r->lone_step + copying * r->lone_copy / warps;
    const bool runs_ahead = min64(v->factor_align[0], v->factor_align[1]) >= WORD_BYTES;
    const double waiting = (alone + r->latency) / (runs_ahead ? v->stages - 1 : 1);
    const double friction = m->ctas_on_sm > 1 ? r->friction : 0;
    return larger(overlapped_time(friction, busy, larger(alone, waiting)),
                  queueing_time(m, r->queued_copy));
}

static double portable_next_tile(const Model *m) {
    return rivals(m) * m->rates->portable.next_tile;
}

static double portable_launch(const Model *m) {
    const PortableRates *r = &m->rates->portable;
    const double warps = m->ctas_on_sm * m->v->threads / WARP_SIZE;
    return start_time(m) + r->launch + launched_ctas(m) * r->cta_launch + warps * r->warp_launch;
}

static double portable_dram(const Model *m) {
    return m->rates->portable.dram;
}

const FamilyModel *portable_model(void) {
    static const FamilyModel MODEL = {
        .has_small_ctas = true,
        .copies_whole_tiles = true,
        .step_time = portable_step,
        .next_tile_time = portable_next_tile,
        .launch_time = portable_launch,
        .dram_slowdown = portable_dram,
    };
    return &MODEL;
}
