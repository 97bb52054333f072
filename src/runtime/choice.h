// Choosing within a set of kernels.
#ifndef TW_RUNTIME_CHOICE_H
#define TW_RUNTIME_CHOICE_H

#include "runtime/tactic.h"

#include <stddef.h>

enum { MOST_PINS = 64 };

// A size whose kernel and launch are settled, as by a tuning record, so the cost model has no say.
typedef struct {
    int64_t sizes[4]; // M, N, K, and the batch or the groups.
    int64_t variant;
    Limits limits;
} Pin;

// How to choose among a set's variants. Those for pins alone come last.
typedef struct {
    Limits limits;
    int scheduled; // The first so many keep to the user's schedule.
    int open;      // The first so many may run any size.
    int64_t pin_count;
    Pin pins[MOST_PINS];
} SetRules;

static inline const Pin *pin_for(const SetRules *rules, const Call *call) {
    for (const Pin *pin = rules->pins; pin < rules->pins + rules->pin_count; pin++)
        if (pin->sizes[0] == call->m && pin->sizes[1] == call->n && pin->sizes[2] == call->k &&
            pin->sizes[3] == call_batches(call))
            return pin;
    return NULL;
}

// Returns the index of the variant that should run `call`, or -1. A pin's is asked first, and then
// those that keep to the schedule. If none of them can run the call, any open one may, with no
// split.
static inline int set_choose(const Gpu *gpu, const Variant *variants, const SetRules *rules,
                             const Call *call, int64_t workspace, Tactic *tactic) {
    const Pin *pin = pin_for(rules, call);
    Limits limits = pin ? pin->limits : rules->limits;
    limits.workspace = workspace;
    if (pin && variant_choose(gpu, &variants[pin->variant], 1, call, &limits, tactic) == 0)
        return (int)pin->variant;
    limits = rules->limits;
    limits.workspace = workspace;
    const int index = variant_choose(gpu, variants, rules->scheduled, call, &limits, tactic);
    limits = (Limits){.workspace = workspace, .split = SPLIT_NONE, .max_sms = limits.max_sms};
    return index >= 0 ? index : variant_choose(gpu, variants, rules->open, call, &limits, tactic);
}

#endif
