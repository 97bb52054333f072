// Hands out aligned pieces of one thread's scratch. Without a base, it only adds up their sizes.
#ifndef TW_CPU_ARENA_H
#define TW_CPU_ARENA_H

#include "cpu/kernels.h"

typedef struct {
    char *base;
    int64_t used;
} Arena;

static inline void *arena_take(Arena *arena, int64_t count, int64_t size) {
    void *piece = arena->base ? arena->base + arena->used : NULL;
    arena->used += round_up(count * size, CACHE_LINE);
    return piece;
}

#endif
