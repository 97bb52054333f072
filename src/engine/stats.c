// The counters behind tw_stat.
#include "engine/stats.h"

#include <stdatomic.h>
#include <string.h>

static _Atomic int64_t counts[STAT_COUNT];

void stat_add(Stat stat) {
    atomic_fetch_add_explicit(&counts[stat], 1, memory_order_relaxed);
}

int64_t stat_read(const char *name) {
    static const char *const NAMES[STAT_COUNT] = {"compiles", "cache_hits", "launches"};
    for (int i = 0; i < STAT_COUNT; i++)
        if (strcmp(name, NAMES[i]) == 0)
            return atomic_load(&counts[i]);
    return -1;
}
