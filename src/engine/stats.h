// The counters behind tw_stat.
#ifndef TW_ENGINE_STATS_H
#define TW_ENGINE_STATS_H

#include <stdint.h>

typedef enum { STAT_COMPILES, STAT_CACHE_HITS, STAT_LAUNCHES, STAT_COUNT } Stat;

void stat_add(Stat stat);
// -1 if there is none of that name.
int64_t stat_read(const char *name);

#endif
