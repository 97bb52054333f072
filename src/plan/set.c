// Plans a set of kernels for a range of sizes. It plans a sample of the sizes one by one, pools the
// winners, and then keeps taking whichever does most for the sizes that are served worst.
#include "plan/set.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAMPLES = 192,     // The calls that stand for the ranges.
    WINNERS = 2,       // The plans that each sample brings to the pool.
    ALL_ROUNDERS = 24, // The plans that one call of add_all_rounders brings.
    POOL_SIZE = SAMPLES * WINNERS + 2 * ALL_ROUNDERS,
    DEFAULT_SET_SIZE = 16 // The most kernels beside the pins', unless max_kernels is given.
};

// A slowdown is a kernel's predicted time on a sample, over the time of that sample's best plan.
// This one stands for a call that the kernel cannot run.
#define UNSERVED 100.0
// A kernel joins the set only if it lowers the mean loss by more than this.
#define WORTH_A_KERNEL 0.001
// A few very slow sizes are worse than many slightly slow ones, so a loss counts once, and its
// square this many times.
#define CLIFF 20

// A blueprint that might join the set.
typedef struct {
    Blueprint blueprint;
    bool takes_all;           // It can run any call in the domain.
    double slowdown[SAMPLES]; // Its slowdown on each sample.
} Member;

typedef struct {
    Task task;
    const Domain *domain;
    int samples;              // The samples in use: just one if no size varies.
    double best[SAMPLES];     // The clocks of each sample's best plan.
    Plan plans[ALL_ROUNDERS]; // Room for what plan_best returns.
    int count;                // The members so far.
    Member members[POOL_SIZE];
    SetPlan pinned; // The set as it came.
    Call call;      // What task.call points at. Each sample overwrites it.
} Pool;

// Such a kernel needs a workspace, and cannot copy every tensor, so it cannot run every call.
static bool makes_copies(const Plan *plan) {
    return plan->blueprint.variant.repacks || plan->blueprint.variant.drafts;
}

static void add_plans(Pool *pool, int count, bool takes_all) {
    for (const Plan *plan = pool->plans; plan < pool->plans + count; plan++) {
        Member *member = pool->members;
        while (member < pool->members + pool->count &&
               memcmp(&member->blueprint, &plan->blueprint, sizeof(Blueprint)) != 0)
            member++;
        pool->count += member == pool->members + pool->count;
        member->blueprint = plan->blueprint;
        member->takes_all |= takes_all && !makes_copies(plan);
    }
}

static tw_status add_winners(Pool *pool, tw_error *error) {
    for (int i = 0; i < pool->samples; i++) {
        int count = WINNERS;
        sample_call(pool->domain, i, &pool->call);
        TRY(plan_best(&pool->task, pool->plans, &count, error));
        pool->best[i] = pool->plans[0].tactic.clocks;
        add_plans(pool, count, false);
    }
    return TW_OK;
}

// Adds kernels that can run any call in the domain, by planning for the one that is worst aligned.
// Returns whether the best of them can do so without copies.
static bool add_all_rounders(Pool *pool, bool any_layout) {
    Task task = pool->task;
    task.any_layout = any_layout;
    int count = ALL_ROUNDERS;
    sample_ragged_call(pool->domain, &pool->call);
    if (plan_best(&task, pool->plans, &count, NULL) != TW_OK)
        return false;
    add_plans(pool, count, true);
    return !makes_copies(&pool->plans[0]);
}

static void rate_members(Pool *pool) {
    for (int i = 0; i < pool->samples; i++) {
        sample_call(pool->domain, i, &pool->call);
        for (Member *member = pool->members; member < pool->members + pool->count; member++) {
            Tactic tactic;
            const bool runs =
                variant_choose(pool->task.gpu, &member->blueprint.variant, 1, &pool->call,
                               &pool->task.schedule.limits, &tactic) == 0;
            member->slowdown[i] = runs ? tactic.clocks / pool->best[i] : UNSERVED;
        }
    }
}

// The set's mean loss if `member` joined it. `slowdown` has each sample's best so far.
static double mean_with(const Pool *pool, const double *slowdown, const Member *member) {
    double sum = 0;
    for (int i = 0; i < pool->samples; i++) {
        const double loss = fmax(fmin(member->slowdown[i], slowdown[i]) - 1, 0);
        sum += loss + CLIFF * loss * loss;
    }
    return sum / pool->samples;
}

// Keeps adding the member that lowers the mean loss most. If `cover` is true, some member can
// run every call, and the first pick is such a one.
static void pick_members(const Pool *pool, int most, bool cover, SetPlan *set) {
    double slowdown[SAMPLES];
    for (int i = 0; i < pool->samples; i++)
        slowdown[i] = UNSERVED;
    double mean = INFINITY;
    while (set->count < most) {
        const Member *pick = NULL;
        double goal = mean - WORTH_A_KERNEL;
        for (const Member *member = pool->members; member < pool->members + pool->count; member++) {
            const double with = mean_with(pool, slowdown, member);
            if (with < goal && (member->takes_all || !cover || set->count > 0)) {
                pick = member;
                goal = with;
            }
        }
        if (!pick)
            break;
        mean = goal;
        for (int i = 0; i < pool->samples; i++)
            slowdown[i] = fmin(pick->slowdown[i], slowdown[i]);
        set->blueprints[set->count++] = pick->blueprint;
    }
    double sum = 0;
    for (int i = 0; i < pool->samples; i++)
        sum += slowdown[i];
    set->efficiency = pool->samples / sum;
}

// The most workspace that any tactic of this variant asks for, in bytes. The need grows with the
// sizes, so only the largest call and its worst-aligned neighbour are measured.
static int64_t workspace_bound(Pool *pool, const Variant *v) {
    const Limits *limits = &pool->task.schedule.limits;
    const int pieces = pool->task.gpu->sms / variant_cluster(v) * v->ctas_per_sm;
    const Workload nothing = {0};
    const int64_t wave = workspace_map(v, &nothing, pieces).size + L2_LINE_BYTES;
    const int64_t split = v->fixup == FIXUP_NONE       ? 0
                          : limits->split > SPLIT_NONE ? SPLIT_WORKSPACE_LIMIT
                                                       : min64(wave, SPLIT_WORKSPACE_LIMIT);
    int64_t rest = 0;
    for (int ragged = 0; ragged < 2; ragged++) {
        Call transposed;
        Workload work;
        if (ragged)
            sample_ragged_call(pool->domain, &pool->call);
        else
            sample_call(pool->domain, 0, &pool->call);
        call_transpose(&pool->call, &transposed);
        if (workload_measure(v, v->swapped ? &transposed : &pool->call, &work))
            rest = max64(rest, workspace_map(v, &work, 0).size);
    }
    return min64(split + rest, limits->workspace);
}

static int most_kernels(const Domain *domain) {
    return domain->max_kernels > 0 ? (int)min64(domain->max_kernels, MAX_SET_SIZE) : MAX_SET_SIZE;
}

static int place_of(const SetPlan *set, const Blueprint *blueprint) {
    int place = 0;
    while (place < set->count && memcmp(&set->blueprints[place], blueprint, sizeof *blueprint) != 0)
        place++;
    return place;
}

void set_pin(SetPlan *set, const Domain *domain, const Call *call, const Plan *plan,
             const Limits *limits) {
    const int place = place_of(set, &plan->blueprint);
    // The other sizes of a range keep half of the places. A single size leaves one, for a kernel
    // that takes any call.
    const int most = most_kernels(domain);
    const int room = domain_varies(domain) ? most / 2 : most - 1;
    if (place >= room || set->rules.pin_count == MOST_PINS)
        return;
    set->count += place == set->count;
    set->blueprints[place] = plan->blueprint;
    set->workspace = max64(set->workspace, plan->tactic.workspace);
    Pin *pin = &set->rules.pins[set->rules.pin_count++];
    *pin = (Pin){{call->m, call->n, call->k, call_batches(call)}, place, *limits};
    pin->limits.split = plan->tactic.split;
    pin->limits.occupancy = plan->tactic.occupancy;
}

// Chooses at most `most` kernels that may run any size.
static tw_status fill_set(Pool *pool, int most, SetPlan *set, tw_error *error) {
    const Domain *domain = pool->domain;
    TRY(add_winners(pool, error));
    const bool covered = (domain->align >= VECTOR_BYTES && add_all_rounders(pool, false)) ||
                         add_all_rounders(pool, true);
    rate_members(pool);
    pick_members(pool, covered || most == 1 ? most : most - 1, covered, set);
    set->rules.scheduled = set->count;
    // If nothing that keeps to the user's schedule can run every call, one more kernel ignores it.
    if (!covered && set->count < most) {
        const Limits limits = pool->task.schedule.limits;
        pool->task.schedule =
            (Schedule){.limits = {.workspace = limits.workspace, .max_sms = limits.max_sms}};
        if (add_all_rounders(pool, true))
            set->blueprints[set->count++] = pool->plans[0].blueprint;
        pool->task.schedule.limits = limits;
    }
    set->rules.open = set->count;
    for (int i = 0; i < set->count; i++)
        set->workspace = max64(set->workspace, workspace_bound(pool, &set->blueprints[i].variant));
    return TW_OK;
}

static void append_pinned(const SetPlan *pinned, SetPlan *set) {
    for (int i = 0; i < set->rules.pin_count; i++) {
        Pin *pin = &set->rules.pins[i];
        const Blueprint *blueprint = &pinned->blueprints[pin->variant];
        pin->variant = place_of(set, blueprint);
        set->count += pin->variant == set->count;
        set->blueprints[pin->variant] = *blueprint;
    }
}

tw_status plan_set(const Task *task, const Domain *domain, SetPlan *set, tw_error *error) {
    Pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return FAIL_MEMORY(error);
    pool->task = *task;
    pool->task.call = &pool->call;
    pool->task.most_batches = domain->ranges[SIZE_BATCH].max;
    pool->task.any_size = domain_varies(domain) && task->schedule.limits.split != SPLIT_NONE;
    pool->domain = domain;
    pool->samples = domain_varies(domain) ? SAMPLES : 1;
    pool->pinned = *set;
    int most = most_kernels(domain) - set->count;
    if (set->count > 0 && !domain_varies(domain))
        most = 1;
    else if (domain->max_kernels == 0)
        most = (int)min64(most, DEFAULT_SET_SIZE);
    set->count = 0;
    set->rules.limits = task->schedule.limits;
    const tw_status status = fill_set(pool, most, set, error);
    append_pinned(&pool->pinned, set);
    free(pool);
    return status;
}
