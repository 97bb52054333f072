// `explain`, as text and as JSON.
#include "emit/report.h"

#include "emit/emit.h"
#include "plan/stock.h"
#include "problem/packed.h"
#include "runtime/cost.h"

#include <inttypes.h>

enum { RUNNERS_UP_SHOWN = 6 };

static void add_microseconds(const Task *task, double clocks, Text *text) {
    text_add_fixed(text, clocks / task->gpu->gigahertz / 1000, 2);
}

static void add_name(const Task *task, const Blueprint *blueprint, Text *text) {
    emit_name(blueprint, task->programs[blueprint->variant.swapped], text);
}

// The share of all SMs' time, until the busiest one ends, that goes on wanted products.
static double wave_efficiency(const Task *task, const Plan *plan) {
    const Variant *v = &plan->blueprint.variant;
    const Workload *work = &plan->work;
    const int64_t ctas_on_sm =
        ceil_div((int64_t)plan->tactic.clusters * variant_cluster(v), task->gpu->sms);
    const double offered =
        (double)(busiest_steps(work, &plan->tactic) * ctas_on_sm * task->gpu->sms) * v->tile_m *
        v->tile_n;
    return (double)work->m * (double)work->n * (double)(work->entries * work->steps) / offered;
}

static const char *route_text(const Variant *v) {
    static const char *const STAGED[][2] = {
        {"plain stores to shared memory, then a copy", "plain stores to shared memory, then TMA"},
        {"stmatrix, then a copy", "stmatrix, then TMA"}};
    const PortInfo *port = &v->ports[variant_first_matrix(v)];
    if (port->axes != AXES_MN)
        return "only reductions";
    if (port->route == ROUTE_DIRECT)
        return port->layout == LAYOUT_PAIRS ? "direct from registers, in pairs"
                                            : "direct from registers";
    return STAGED[port->route == ROUTE_STMATRIX][port_uses_tma(port)];
}

static void describe_split(const Plan *plan, Text *text) {
    const Tactic *t = &plan->tactic;
    if (t->pieces == 0) {
        text_add(text, "none: every tile is whole");
        return;
    }
    text_printf(text, "%s: %d tiles of %" PRId64 " steps are cut into %d pieces, and summed by %s",
                t->split == SPLIT_STREAM_K ? "stream-k" : "split-k", t->split_tiles,
                plan->work.steps, t->pieces,
                plan->blueprint.variant.fixup == FIXUP_OWNER ? "each tile's owner"
                                                             : "a second kernel");
}

static void describe_groups(const Plan *plan, Text *text) {
    const Workload *work = &plan->work;
    const Variant *v = &plan->blueprint.variant;
    text_add(text, "groups      the kernel reads their sizes; this plan is for ");
    if (v->ragged == RAGGED_K)
        text_printf(text, "about %" PRId64 " steps of K in each\n", work->steps);
    else
        text_printf(text, "%" PRId64 " that have about %" PRId64 " rows each\n", work->entries,
                    v->swapped ? work->n : work->m);
}

static void describe_side(int shift, char size, Text *text) {
    if (shift == WHOLE_SHIFT)
        text_printf(text, "all of %c", size);
    else
        text_printf(text, "%" PRId64 " of %c", (int64_t)1 << shift, size);
}

// Each line starts with its newline.
static void describe_extras(const Call *call, Text *text) {
    if (call_coding(call)) {
        text_add(text, "\nweights     ");
        coding_describe(coding_from(call_coding(call)), text);
    }
    if (call_extra(call, TENSOR_ROWS))
        text_printf(text, "\ngather      from an A of %" PRId64 " rows", call->source_rows);
    if (call_extra(call, TENSOR_OUT_ROWS))
        text_printf(text, "\nscatter     into a result of %" PRId64 " rows", call->target_rows);
    for (int i = 0; i < LATER_PARTS && call->part_starts[i] > 0; i++)
        text_printf(text, "\nb_more[%d]   from column %" PRId64 " on", i, call->part_starts[i]);
    if (call_extra(call, TENSOR_A_UPDATE))
        text_printf(text, "\nupdate      of rank %" PRId64, call->rank);
    for (TensorRole role = TENSOR_A_SCALE; role_is_scale(role); role++) {
        const View *scale = call_extra(call, role);
        if (!scale)
            continue;
        const TensorInfo info = scale->info;
        const bool is_a = role == TENSOR_A_SCALE;
        text_printf(text, "\n%-12s%s, for blocks of ", extra_name(role), DTYPES[info.dtype].name);
        describe_side(is_a ? info.row_shift : info.col_shift, is_a ? 'M' : 'K', text);
        text_add(text, " by ");
        describe_side(is_a ? info.col_shift : info.row_shift, is_a ? 'K' : 'N', text);
    }
}

static void describe_cost(const Task *task, const Plan *plan, Text *text) {
    const Cost cost = predict_cost(task->gpu, &plan->blueprint.variant, &plan->work, &plan->tactic);
    const struct {
        const char *label;
        double clocks;
    } parts[] = {{"\npredicted   ", cost.total},
                 {" us\n  limits    busiest SM ", cost.busiest_sm},
                 {", L2 ", cost.l2},
                 {", DRAM ", cost.dram},
                 {", power ", cost.power},
                 {"\n  plus      fix-up ", cost.fixup},
                 {", repacking ", cost.repacking},
                 {", reductions ", cost.reductions},
                 {", launch ", cost.launch}};
    for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
        text_add(text, parts[i].label);
        add_microseconds(task, parts[i].clocks, text);
    }
}

static void describe_device(const Task *task, bool json, Text *text) {
    const Gpu *gpu = task->gpu;
    if (json)
        text_printf(text, "{\"device\": \"cuda\", \"arch\": \"%s\", \"sms\": %d", gpu->arch,
                    gpu->sms);
    else
        text_printf(text, "device      %s (%s, %d SMs)\n", gpu->name, gpu->arch, gpu->sms);
}

static void plans_as_text(const Task *task, const Plan *plans, int count, Text *text) {
    const Call *call = task->call;
    const Variant *v = &plans->blueprint.variant;
    text_printf(
        text, "problem     M %" PRId64 ", N %" PRId64 ", K %" PRId64 ", %s %" PRId64 ", %s to %s",
        call->m, call->n, call->k, call->ragged ? "groups" : "batch", call_batches(call),
        DTYPES[call_factor(task->call, 0)->info.dtype].name,
        call_has_result(call) ? DTYPES[call_output(call, 0)->info.dtype].name : "no main result");
    describe_extras(call, text);
    text_add(text, "\n");
    if (call->ragged)
        describe_groups(plans, text);
    text_add(text, "schedule    ");
    schedule_print(v, &plans->tactic, text);
    text_add(text, "\nkernel      ");
    add_name(task, &plans->blueprint, text);
    text_printf(text, "\nresources   %d threads, ", v->threads);
    if (v->stages > 0)
        text_printf(text, "%d stages, ", v->stages);
    text_printf(text, "%d bytes of shared memory", v->shared_bytes);
    text_printf(text, "\nstore       %s, in slabs of %dx%d", route_text(v), SLAB_M, v->slab_n);
    text_printf(text, "\nwaves       %" PRId64 " tiles on %d CTAs; wave efficiency ",
                plans->work.tiles * variant_cluster(v),
                plans->tactic.clusters * variant_cluster(v));
    text_add_fixed(text, 100 * wave_efficiency(task, plans), 0);
    text_add(text, plans->tactic.claims ? "%; tiles go to whichever CTA is free" : "%");
    text_add(text, "\nsplit       ");
    describe_split(plans, text);
    const bool has_copies = workload_repacked(&plans->work) > 0;
    text_printf(text, "\nworkspace   %" PRId64 " bytes%s", plans->tactic.workspace,
                v->limbs     ? ", with copies of the inputs, each element as three bf16s"
                : has_copies ? ", with aligned copies of inputs"
                             : "");
    text_add(text, v->drafts ? ", with a draft of the result" : "");
    describe_cost(task, plans, text);
    if (has_odd_sizes(task) && is_in_stock(v) && count > 1 &&
        plans[1].tactic.clocks < plans->tactic.clocks)
        text_add(text,
                 "\nstock       odd sizes share this kernel, which saves compiling a quicker one");
    text_add(text, count > 1 ? "\nrunners-up, with predicted times\n" : "\n");
    for (int i = 1; i < count && i <= RUNNERS_UP_SHOWN; i++) {
        text_add(text, "  ");
        add_microseconds(task, plans[i].tactic.clocks, text);
        text_add(text, " us  ");
        schedule_print(&plans[i].blueprint.variant, &plans[i].tactic, text);
        text_add(text, "\n");
    }
}

static void plan_as_json(const Task *task, const Plan *plan, Text *text) {
    text_add(text, "\"schedule\": \"");
    schedule_print(&plan->blueprint.variant, &plan->tactic, text);
    text_printf(text,
                "\", \"workspace\": %" PRId64 ", \"wave_efficiency\": ", plan->tactic.workspace);
    text_add_fixed(text, wave_efficiency(task, plan), 3);
    text_add(text, ", \"predicted_us\": ");
    add_microseconds(task, plan->tactic.clocks, text);
}

static void plans_as_json(const Task *task, const Plan *plans, int count, Text *text) {
    const Variant *v = &plans->blueprint.variant;
    text_add(text, ",\n \"kernel\": \"");
    add_name(task, &plans->blueprint, text);
    text_printf(text,
                "\", \"ctas\": %d, \"threads\": %d, \"stages\": %d, \"shared_bytes\": %d, "
                "\"store\": \"%s\", \"claims\": %d, \"repacks\": %d, \"drafts\": %d,\n ",
                plans->tactic.clusters * variant_cluster(v), v->threads, v->stages, v->shared_bytes,
                route_text(v), plans->tactic.claims, workload_repacked(&plans->work) > 0,
                v->drafts);
    plan_as_json(task, plans, text);
    text_add(text, ",\n \"candidates\": [");
    for (int i = 0; i < count; i++) {
        text_add(text, i > 0 ? ",\n  {" : "\n  {");
        plan_as_json(task, &plans[i], text);
        text_add(text, "}");
    }
    text_add(text, "]}\n");
}

void report_plans(const Task *task, const Plan *plans, int count, bool json, Text *text) {
    describe_device(task, json, text);
    if (json)
        plans_as_json(task, plans, count, text);
    else
        plans_as_text(task, plans, count, text);
}

void report_set(const Task *task, const Domain *domain, const SetPlan *set, bool json, Text *text) {
    const Call *call = &domain->example->call;
    const char *const sizes[SIZE_COUNT] = {"problem     M", ", N", ", K",
                                           call->ragged ? ", groups" : ", batch"};
    describe_device(task, json, text);
    for (int i = 0; i < SIZE_COUNT && !json; i++) {
        const tw_range *range = &domain->ranges[i];
        text_printf(text, "%s %" PRId64, sizes[i], range->min);
        if (range->max > range->min)
            text_printf(text, "..%" PRId64, range->max);
    }
    if (!json)
        describe_extras(call, text);
    text_add(text, json ? ", \"workspace\": " : "\nworkspace   ");
    text_printf(text, "%" PRId64 "%s", set->workspace,
                json ? ", \"efficiency\": " : " bytes at most\npredicted   ");
    text_add_fixed(text, set->efficiency, 3);
    const int pins = (int)set->rules.pin_count;
    if (json)
        text_printf(text, ", \"pinned\": %d,\n \"kernels\": [", pins);
    else
        text_add(text, " of the speed of planning each size alone\n");
    if (!json && pins > 0)
        text_printf(text, "pinned      %d size%s, whatever the cost model says\n", pins,
                    pins > 1 ? "s" : "");
    if (!json)
        text_printf(text, "kernels     %d\n", set->count);
    for (int i = 0; i < set->count; i++) {
        text_add(text, !json ? "  " : i > 0 ? ",\n  {\"schedule\": \"" : "\n  {\"schedule\": \"");
        schedule_print(&set->blueprints[i].variant, NULL, text);
        text_add(text, json ? "\"}" : "\n");
    }
    text_add(text, json ? "]}\n" : "");
}
