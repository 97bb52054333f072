// Chooses what to race. The cost model errs most between kinds of plan, and its best few are near
// twins, so this takes the best of each kind before it goes down the ranking.
#include "tune/candidates.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RANKED = 192,
    FAVOURITES = 4, // from the top of the ranking, whatever their kind
    TACTICS_PER_BINARY = 4,
    BINARIES_PER_TILE = 2
};

#define HOPELESS 1.4 // times the best prediction

// Other ways to run the best plan's tile.
static const char *const VARIATIONS[] = {"store=stmatrix", "store=smem", "store=direct",
                                         "stripe=1",       "stripe=4",   "stripe=16",
                                         "realign=0",      "realign=1"};

static const char *const KINDS[] = {"split=none",
                                    "split=stream-k",
                                    "fixup=kernel,split=4",
                                    "fixup=owner,split=2",
                                    "teams=1",
                                    "teams=2",
                                    "cluster=1",
                                    "cluster=2",
                                    "tile=128x256",
                                    "tile=128x128",
                                    "swap=0",
                                    "swap=1",
                                    "ctas=1",
                                    "ctas=2",
                                    "kernel=portable",
                                    "kernel=dot",
                                    "groups=4"};

typedef struct {
    const Request *request;
    const tw_options *options;
    const Task *task;
    Candidates *chosen;
    int ranked;
    Plan ranking[RANKED];
} Search;

// Adds each of the settings that `schedule` leaves open.
static void add_open_settings(const char *settings, Text *schedule) {
    while (settings && *settings && !schedule->failed) {
        const size_t before = schedule->size;
        const size_t length = strcspn(settings, ",");
        Schedule parsed;
        text_add(schedule, before > 0 ? "," : "");
        for (size_t i = 0; i < length; i++)
            text_add_bytes(schedule, &settings[i], strchr(" \t\r\n", settings[i]) ? 0 : 1);
        if (!schedule->failed && schedule_parse(schedule->data, &parsed, NULL) != TW_OK) {
            schedule->size = before;
            schedule->data[before] = '\0';
        }
        settings += length + (settings[length] == ',');
    }
}

static tw_status plan_with(const Search *s, const char *schedule, Plan *plans, int *count,
                           tw_error *error) {
    Task task = *s->task;
    TRY(task_reschedule(s->request, s->options, schedule, &task, error));
    return plan_best(&task, plans, count, error);
}

static bool same_binary(const Plan *a, const Plan *b) {
    return memcmp(&a->blueprint, &b->blueprint, sizeof a->blueprint) == 0;
}

static bool same_tactic(const Tactic *a, const Tactic *b) {
    return a->clusters == b->clusters && a->split_tiles == b->split_tiles &&
           a->pieces == b->pieces && a->stripe == b->stripe && a->hints == b->hints;
}

// What is raced is what the text gives, since that is all that a record keeps.
static void admit(const Search *s, const char *schedule) {
    Candidates *chosen = s->chosen;
    if (chosen->count == MAX_CANDIDATES || strlen(schedule) >= RECORD_SCHEDULE_SIZE)
        return;
    Candidate *next = &chosen->all[chosen->count];
    int count = 1;
    if (plan_with(s, schedule, &next->plan, &count, NULL) != TW_OK)
        return;
    next->binary = chosen->binaries;
    for (const Candidate *earlier = chosen->all; earlier < next; earlier++) {
        if (!same_binary(&earlier->plan, &next->plan))
            continue;
        if (same_tactic(&earlier->plan.tactic, &next->plan.tactic))
            return;
        next->binary = earlier->binary;
    }
    if (next->binary == MAX_BINARIES)
        return;
    snprintf(next->schedule, sizeof next->schedule, "%s", schedule);
    chosen->binaries += next->binary == chosen->binaries;
    chosen->count++;
}

static void offer(const Search *s, const Plan *plan, const char *variation) {
    if (plan->tactic.clocks > HOPELESS * s->ranking[0].tactic.clocks)
        return;
    Text schedule = {0};
    schedule_print(&plan->blueprint.variant, &plan->tactic, &schedule);
    add_open_settings(s->options->schedule, &schedule);
    add_open_settings(variation, &schedule);
    if (!schedule.failed)
        admit(s, schedule.data);
    text_free(&schedule);
}

static void offer_best_of_kind(const Search *s, const char *kind) {
    Text schedule = {0};
    Plan plan;
    int count = 1;
    add_open_settings(s->options->schedule, &schedule);
    add_open_settings(kind, &schedule);
    if (!schedule.failed && plan_with(s, schedule.data, &plan, &count, NULL) == TW_OK)
        offer(s, &plan, NULL);
    text_free(&schedule);
}

// Whether enough like it have been chosen.
static bool is_crowded_out(const Candidates *chosen, const Plan *plan) {
    const Variant *v = &plan->blueprint.variant;
    int tactics = 0;
    unsigned binaries = 0;
    for (const Candidate *c = chosen->all; c < chosen->all + chosen->count; c++) {
        const Variant *other = &c->plan.blueprint.variant;
        tactics += same_binary(&c->plan, plan);
        if (other->tile_m == v->tile_m && other->tile_n == v->tile_n &&
            other->swapped == v->swapped)
            binaries |= 1U << c->binary;
    }
    if (tactics > 0)
        return tactics >= TACTICS_PER_BINARY;
    return chosen->binaries == MAX_BINARIES || __builtin_popcount(binaries) >= BINARIES_PER_TILE;
}

static tw_status search(Search *s, const char *incumbent, tw_error *error) {
    s->ranked = RANKED;
    TRY(plan_with(s, s->options->schedule, s->ranking, &s->ranked, error));
    admit(s, "");
    admit(s, incumbent);
    for (int i = 0; i < s->ranked && i < FAVOURITES; i++)
        offer(s, &s->ranking[i], NULL);
    for (size_t i = 0; i < sizeof VARIATIONS / sizeof *VARIATIONS; i++)
        offer(s, &s->ranking[0], VARIATIONS[i]);
    for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++)
        offer_best_of_kind(s, KINDS[i]);
    for (int i = FAVOURITES; i < s->ranked; i++)
        if (!is_crowded_out(s->chosen, &s->ranking[i]))
            offer(s, &s->ranking[i], NULL);
    return TW_OK;
}

tw_status candidates_choose(const Request *request, const tw_options *options, const Task *task,
                            const char *incumbent, Candidates *candidates, tw_error *error) {
    // Where the planner has no choice of its own, this says why.
    int count = 1;
    TRY(plan_best(task, &candidates->all[0].plan, &count, error));
    Search *s = malloc(sizeof *s);
    if (!s)
        return FAIL_MEMORY(error);
    s->request = request;
    s->options = options;
    s->task = task;
    s->chosen = candidates;
    candidates->count = candidates->binaries = 0;
    const tw_status status = search(s, incumbent, error);
    free(s);
    return status;
}
