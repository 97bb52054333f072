// Hashes: a quick one for tables in memory, and SHA-256 for names on disk.
#ifndef TW_BASE_HASH_H
#define TW_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

// Takes eight bytes a step, since it runs on every warm call. Chain calls through `seed`.
uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);

typedef struct {
    uint8_t bytes[32];
} Digest;

Digest hash_sha256(const void *bytes, size_t size);

#endif
