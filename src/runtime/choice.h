// Choosing within a set of kernels.
#ifndef TW_RUNTIME_CHOICE_H
#define TW_RUNTIME_CHOICE_H

#include "runtime/tactic.h"

// Returns the index of the variant that runs `call` soonest, or -1. The first `scheduled` variants
// keep to the user's schedule, so they are asked first. If none of them can run the call, any of
// the `count` variants may, with no split.
static inline int set_choose(const Gpu *gpu, const Variant *variants, int scheduled, int count,
                             const Call *call, const Limits *limits, Tactic *tactic) {
    const Limits unsplit = {
        .workspace = limits->workspace, .split = SPLIT_NONE, .max_sms = limits->max_sms};
    const int index = variant_choose(gpu, variants, scheduled, call, limits, tactic);
    return index >= 0 ? index : variant_choose(gpu, variants, count, call, &unsplit, tactic);
}

#endif
