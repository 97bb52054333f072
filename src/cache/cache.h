// Compiled kernels on disk. Processes share the folder without locks.
#ifndef TW_CACHE_CACHE_H
#define TW_CACHE_CACHE_H

#include "base/hash.h"
#include "base/text.h"

// Adds the entry to `binary`. One that is absent, damaged, foreign or half-written is a miss.
bool cache_read(const Digest *key, Text *binary);

// `name` is the kernel's, for listings. A failure costs only time, so it is logged and no more.
// Entries that were used longest ago make way, to keep the folder within TILEWRIGHT_CACHE_SIZE.
void cache_write(const Digest *key, const char *name, const Text *binary);

// Each adds a report for a person.
tw_status cache_list(Text *text, tw_error *error);
tw_status cache_clear(Text *text, tw_error *error);

#endif
