// A hash table that only grows: each bucket is a list whose head is swapped in atomically.
#include "engine/registry.h"

#include <stddef.h>

static Entry *search(const Registry *registry, Entry *entry, uint64_t hash, const void *key) {
    while (entry && (entry->hash != hash || !registry->matches(entry, key)))
        entry = entry->next;
    return entry;
}

Entry *registry_find(Registry *registry, uint64_t hash, const void *key) {
    return search(registry, atomic_load(&registry->buckets[hash % REGISTRY_BUCKETS]), hash, key);
}

Entry *registry_add(Registry *registry, uint64_t hash, const void *key, Entry *entry) {
    _Atomic(Entry *) *bucket = &registry->buckets[hash % REGISTRY_BUCKETS];
    entry->hash = hash;
    entry->next = atomic_load(bucket);
    do {
        Entry *earlier = search(registry, entry->next, hash, key);
        if (earlier)
            return earlier;
    } while (!atomic_compare_exchange_weak(bucket, &entry->next, entry));
    return entry;
}
