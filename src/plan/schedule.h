// A schedule: the settings that a user has fixed, and their text form.
#ifndef TW_PLAN_SCHEDULE_H
#define TW_PLAN_SCHEDULE_H

#include "base/text.h"
#include "runtime/tactic.h"

// Zero leaves a setting to the planner. Where zero is a value too, the field holds one more.
typedef struct {
    int family;
    int tile_m;
    int tile_n;
    int cluster; // CTAs in all
    int cluster_m;
    int store; // 1 + Route
    int swap;  // 1 + Variant.swapped
    int teams;
    int warps;
    int groups;
    int stages;
    int depth;
    int slab;
    int run;
    int realign; // 1 + Variant.realigns
    int ctas;
    Limits limits;
} Schedule;

// NULL is the empty schedule.
tw_status schedule_parse(const char *text, Schedule *schedule, tw_error *error);

// A schedule that leads the planner to this variant and tactic.
void schedule_print(const Variant *v, const Tactic *tactic, Text *text);

// True if `setting` is open, or is `value`.
static inline bool setting_allows(int setting, int value) {
    return setting == 0 || setting == value;
}

#endif
