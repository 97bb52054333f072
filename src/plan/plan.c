// The planner: picks the blueprint and tactic that the cost model expects to end soonest.
#include "plan/plan.h"

#include "plan/stock.h"
#include "runtime/cost.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    const Task *task;
    Plan *plans; // The best so far, quickest first.
    int capacity;
    int count;
    bool is_odd;
    bool wants_stock;
    Plan stock;                 // The quickest with a stock kernel, if its tactic has clusters.
    const Blueprint *blueprint; // The one being weighed.
    Workload work;
    int64_t least_workspace; // The least that a blueprint needs, or -1 if none takes the call.
    tw_error uncopyable;     // Why a factor could not be repacked, if one could not.
} Ranking;

// A plan that takes longer than this is of no use.
static double longest_useful(const Ranking *r) {
    if (r->count < r->capacity)
        return INFINITY;
    const double slack = r->wants_stock ? STOCK_SLACK : 1;
    return fmax(r->plans[r->count - 1].tactic.clocks, slack * r->plans[0].tactic.clocks);
}

// A schedule does not say whether to repack f32 or to write a draft, and means whichever is
// quicker. So of two plans that differ only there, the ranking keeps one. Returns whether that is
// `plan`.
static bool beats_its_twin(Ranking *r, const Plan *plan) {
    const Variant *v = &plan->blueprint.variant;
    const Stock stock = stock_of(v);
    for (Plan *twin = r->plans; twin < r->plans + r->count; twin++) {
        const Variant *other = &twin->blueprint.variant;
        const Stock theirs = stock_of(other);
        if ((other->repacks == v->repacks && other->drafts == v->drafts) ||
            twin->tactic.split != plan->tactic.split ||
            twin->tactic.occupancy != plan->tactic.occupancy ||
            memcmp(&stock, &theirs, sizeof stock) != 0)
            continue;
        if (twin->tactic.clocks <= plan->tactic.clocks)
            return false;
        r->count--;
        memmove(twin, twin + 1, (size_t)(r->plans + r->count - twin) * sizeof *twin);
        break;
    }
    return true;
}

static void rank_tactic(void *context, const Tactic *tactic) {
    Ranking *r = context;
    // With no split the finishing kernel is unused, and the same variant is also offered without
    // it.
    const bool is_also_offered = r->task->schedule.limits.fixup != FIXUP_KERNEL;
    if (r->blueprint->variant.fixup == FIXUP_KERNEL && tactic->pieces == 0 && is_also_offered)
        return;
    // Two teams take tiles in turn, so with one tile for each cluster the second would stand idle.
    if (r->blueprint->variant.teams > 1 && r->task->schedule.teams == 0 && tactic->pieces == 0 &&
        r->work.most_tiles <= tactic->clusters && r->count > 0)
        return;
    if (tactic->clocks > longest_useful(r))
        return;
    Plan plan = {*r->blueprint, r->work, *tactic};
    Variant *v = &plan.blueprint.variant;
    if (tactic->pieces == 0 && !r->task->any_size)
        v->fixup = FIXUP_NONE;
    // Then one binary serves both the odd sizes that need repacking and those that do not.
    v->repacks |= r->is_odd && variant_uses_tma(v);
    if (!beats_its_twin(r, &plan))
        return;
    const bool beats_stock = !r->stock.tactic.clusters || tactic->clocks < r->stock.tactic.clocks;
    if (r->wants_stock && beats_stock && is_in_stock(v))
        r->stock = plan;

    int place = r->count;
    while (place > 0 && tactic->clocks < r->plans[place - 1].tactic.clocks)
        place--;
    if (place == r->capacity)
        return;
    r->count += r->count < r->capacity;
    memmove(&r->plans[place + 1], &r->plans[place], (size_t)(r->count - 1 - place) * sizeof plan);
    r->plans[place] = plan;
}

static void put_stock_first(Ranking *r) {
    const Plan *stock = &r->stock;
    if (!stock->tactic.clusters || stock->tactic.clocks > STOCK_SLACK * r->plans[0].tactic.clocks)
        return;
    // If it is in the ranking, it is the first there with its blueprint.
    int place = 0;
    while (place < r->count - 1 &&
           memcmp(&r->plans[place].blueprint, &stock->blueprint, sizeof(Blueprint)) != 0)
        place++;
    memmove(&r->plans[1], &r->plans[0], (size_t)place * sizeof *stock);
    r->plans[0] = *stock;
}

// A blueprint could not take the call. If a factor was the reason, this keeps it for the message.
static void note_uncopyable(Ranking *r, const Variant *v, const Call *call) {
    // A portable kernel that copies is also offered in a form that reads the factor in place.
    if (!variant_uses_tma(v))
        return;
    for (int i = 0; i <= call->b_count && !r->uncopyable.message[0]; i++) {
        if (r->work.repacked[i] >= 0)
            continue;
        const Lines lines = factor_lines(call, i, factor_is_mn_major(v, i));
        const bool is_broadcast = (lines.line_stride == 0 && lines.count > 1) ||
                                  (lines.element_stride == 0 && lines.length > 1);
        const double vectors = (double)distinct_entries(call, lines.view) * (double)lines.count *
                               (double)repacked_pitch(v, &lines) / VECTOR_BYTES;
        error_set(
            &r->uncopyable,
            "'%s' %s, so the Hopper kernel, which %s needs, can neither read it nor copy it; "
            "give a dense, aligned copy",
            tensor_name(&r->task->programs[0]->signature, v->swapped ? 1 - i : i, TENSOR_FACTOR),
            lines.view->has_parts  ? "is in parts that are not all aligned"
            : is_broadcast         ? "is broadcast (it has a stride of 0)"
            : vectors >= INT32_MAX ? "is unaligned, and has 32 GiB or more"
                                   : "is unaligned, and overlaps itself",
            r->task->schedule.family == 0 && r->task->batch_invariant ? "fp8 with batch_invariant"
                                                                      : "this schedule");
    }
}

static void rank_blueprint(void *context, const Blueprint *blueprint, const Call *call) {
    Ranking *r = context;
    const Variant *v = &blueprint->variant;
    if (!workload_measure(v, call, &r->work)) {
        note_uncopyable(r, v, call);
        return;
    }
    const int64_t workspace = workspace_map(v, &r->work, 0).size;
    r->least_workspace = r->least_workspace < 0 ? workspace : min64(r->least_workspace, workspace);
    if (least_clocks(r->task->gpu, v, &r->work) > longest_useful(r))
        return;
    r->blueprint = blueprint;
    tactics_visit(r->task->gpu, v, &r->work, &r->task->schedule.limits, rank_tactic, r);
}

// Says why no blueprint had a tactic.
static tw_status plan_refuse(const Ranking *r, tw_error *error) {
    const Task *task = r->task;
    const int64_t least_workspace = r->least_workspace;
    const Limits *limits = &task->schedule.limits;
    const Call *call = task->call;
    if (call_largest_size(call) > GPU_SIZE_LIMIT)
        return FAIL(error, TW_ERROR_UNSUPPORTED, "M, N or K over %d is unsupported on a GPU",
                    GPU_SIZE_LIMIT);
    if (least_workspace < 0 && r->uncopyable.message[0])
        return FAIL(error, TW_ERROR_UNSUPPORTED, "%s", r->uncopyable.message);
    if (least_workspace < 0 && call_factor(call, 1)->has_parts)
        return FAIL(error, TW_ERROR_VALUE,
                    "schedule: each part of B must be a whole number of tiles");
    if (least_workspace < 0)
        return FAIL(error, TW_ERROR_UNSUPPORTED,
                    "the result is too large for a GPU: it has 2^31 or more tiles, or partial "
                    "results of reductions");
    if (least_workspace > limits->workspace)
        return FAIL(error, TW_ERROR_VALUE,
                    "workspace: this call needs %" PRId64 " bytes, and has %" PRId64,
                    least_workspace, limits->workspace);
    if (limits->split == 0 || limits->split == SPLIT_NONE)
        return FAIL(error, TW_ERROR_VALUE,
                    "schedule: the cluster or the occupancy needs more SMs or CTAs than there are");
    return FAIL(error, TW_ERROR_VALUE,
                "schedule: this split needs more workspace than there is (64 MiB at most)%s",
                limits->fixup ? ", or another fixup: stream-k needs an owner, and owners one wave"
                              : "");
}

tw_status plan_best(const Task *task, Plan *plans, int *count, tw_error *error) {
    Ranking ranking = {.task = task, .plans = plans, .capacity = *count, .least_workspace = -1};
    ranking.is_odd = has_odd_sizes(task);
    ranking.wants_stock = ranking.is_odd && !task->schedule.is_given;
    TRY(blueprints_visit(task, rank_blueprint, &ranking, error));
    put_stock_first(&ranking);
    *count = ranking.count;
    return ranking.count > 0 ? TW_OK : plan_refuse(&ranking, error);
}
