// The dot kernel's part of the cost model.
#include "runtime/cost_model.h"

// A warp loads straight into registers and waits for them, so only other warps can use that time.
static double dot_step(const Model *m) {
    const Variant *v = m->v;
    const DotRates *r = &m->rates->dot;
    const double passes = (double)ceil_div(min64(m->work->n, v->tile_n), v->dot_columns);
    const double issuing = v->step_clocks * r->issue;
    const double loading = v->step_traffic * r->line / L2_LINE_BYTES;
    return passes * overlapped_time(r->friction, rivals(m) * issuing + m->ctas_on_sm * loading,
                                    issuing + loading + r->latency);
}

// The main loop keeps the schedulers busy, so no epilogue hides behind it.
static double dot_next_tile(const Model *m) {
    const DotRates *r = &m->rates->dot;
    const double warps = (double)ceil_div(m->v->threads, 4LL * WARP_SIZE);
    return rivals(m) * (warps * r->next_tile + m->v->epilogue_instructions * r->epilogue);
}

static double dot_launch(const Model *m) {
    return m->rates->dot.launch + launched_ctas(m) * m->rates->dot.cta_launch;
}

static double dot_dram(const Model *m) {
    return m->rates->dot.dram;
}

const FamilyModel *dot_model(void) {
    static const FamilyModel MODEL = {
        .has_small_ctas = true,
        .step_time = dot_step,
        .next_tile_time = dot_next_tile,
        .launch_time = dot_launch,
        .dram_slowdown = dot_dram,
    };
    return &MODEL;
}
