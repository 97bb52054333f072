// A hash table that only grows. It takes no lock, so a forked child can always use it.
#ifndef TW_ENGINE_REGISTRY_H
#define TW_ENGINE_REGISTRY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { REGISTRY_BUCKETS = 1024 };

// The first member of whatever is registered.
typedef struct Entry {
    struct Entry *next;
    uint64_t hash;
} Entry;

typedef struct {
    bool (*matches)(const Entry *entry, const void *key);
    _Atomic(Entry *) buckets[REGISTRY_BUCKETS];
} Registry;

Entry *registry_find(Registry *registry, uint64_t hash, const void *key);

// Returns `entry`, or an equal one that another thread added first.
Entry *registry_add(Registry *registry, uint64_t hash, const void *key, Entry *entry);

#endif
