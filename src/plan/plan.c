// The planner: picks the blueprint and tactic that the cost model expects to end soonest.
#include "plan/plan.h"

#include "runtime/cost.h"

#include <inttypes.h>

typedef struct {
    const Task *task;
    Plan *plans; // in order of time
    int capacity;
    int count;
    const Blueprint *blueprint; // the one being weighed
    Workload work;
    int64_t least_workspace; // that any blueprint needs unsplit; -1 if none can take the call
} Ranking;

static void rank_tactic(void *context, const Tactic *tactic) {
    Ranking *r = context;
    // Unsplit, a variant with the finishing kernel has a twin without it.
    const bool has_twin = r->task->schedule.limits.fixup != FIXUP_KERNEL;
    if (r->blueprint->variant.fixup == FIXUP_KERNEL && tactic->pieces == 0 && has_twin)
        return;
    // Ping-pong needs a second tile.
    if (r->blueprint->variant.teams > 1 && r->task->schedule.teams == 0 && tactic->pieces == 0 &&
        r->work.tiles <= tactic->units && r->count > 0)
        return;
    int place = r->count;
    while (place > 0 && tactic->clocks < r->plans[place - 1].tactic.clocks)
        place--;
    if (place == r->capacity)
        return;
    r->count += r->count < r->capacity;
    for (int i = r->count - 1; i > place; i--)
        r->plans[i] = r->plans[i - 1];
    r->plans[place] = (Plan){*r->blueprint, r->work, *tactic};
    if (tactic->pieces == 0 && !r->task->any_size)
        r->plans[place].blueprint.variant.fixup = FIXUP_NONE;
}

static void rank_blueprint(void *context, const Blueprint *blueprint, const Call *call) {
    Ranking *r = context;
    const Variant *v = &blueprint->variant;
    if (!workload_measure(v, call, &r->work))
        return;
    const int64_t workspace = workspace_map(v, &r->work, 0).size;
    r->least_workspace = r->least_workspace < 0 ? workspace : min64(r->least_workspace, workspace);
    if (r->count == r->capacity &&
        least_clocks(r->task->gpu, v, &r->work) > r->plans[r->count - 1].tactic.clocks)
        return;
    r->blueprint = blueprint;
    tactics_visit(r->task->gpu, v, &r->work, &r->task->schedule.limits, rank_tactic, r);
}

// Says why no blueprint had a tactic.
static tw_status plan_refuse(const Task *task, int64_t least_workspace, tw_error *error) {
    const Limits *limits = &task->schedule.limits;
    const Call *call = task->call;
    if (max64(max64(call->m, call->n), call->k) > GPU_SIZE_LIMIT)
        return FAIL(error, TW_ERROR_UNSUPPORTED, "M, N or K over %d is unsupported on a GPU",
                    GPU_SIZE_LIMIT);
    if (least_workspace < 0)
        return FAIL(
            error, TW_ERROR_UNSUPPORTED,
            "these operands are unsupported by this schedule: they overlap themselves and are "
            "unaligned, or have 2^31 tiles or more");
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
    TRY(blueprints_visit(task, rank_blueprint, &ranking, error));
    *count = ranking.count;
    return ranking.count > 0 ? TW_OK : plan_refuse(task, ranking.least_workspace, error);
}
