// A schedule: the settings that a user has fixed, and their text form.
#ifndef TW_PLAN_SCHEDULE_H
#define TW_PLAN_SCHEDULE_H

#include "base/text.h"
#include "runtime/tactic.h"

// Zero leaves a setting to the planner. Where zero is a value too, the field holds one more than
// the value. docs/schedules.md explains the settings, and most fields have their keys' names.
typedef struct {
    int family; // The key `kernel`, as a Family.
    int tile_m;
    int tile_n;
    int cluster;   // All the CTAs of a cluster.
    int cluster_m; // The rows of CTAs, if the text gave a shape such as 2x1.
    int store;     // One more than the main result's Route.
    int swap;      // One more than Variant.swapped.
    int teams;
    int warps;
    int groups; // The portable kernel's warp splits, or the dot kernel's threads along K.
    int stages;
    int depth;
    int slab;
    int run;
    int realign; // One more than Variant.realigns.
    int ctas;
    Limits limits; // The settings that are about the launch.
    bool is_given; // Whether there is any setting.
} Schedule;

// A NULL text is the empty schedule.
tw_status schedule_parse(const char *text, Schedule *schedule, tw_error *error);

// Adds to `text` a schedule that leads the planner to this variant and tactic. `tactic` may be
// NULL.
void schedule_print(const Variant *v, const Tactic *tactic, Text *text);

// True if `setting` is open, or is `value`.
static inline bool setting_allows(int setting, int value) {
    return setting == 0 || setting == value;
}

#endif
