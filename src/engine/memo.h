// Remembers what was decided for recent calls, since planning takes far longer than a launch. A
// decision depends only on its key, so forgetting one changes no result.
#ifndef TW_ENGINE_MEMO_H
#define TW_ENGINE_MEMO_H

#include "engine/kernel.h"

typedef struct {
    Kernel *kernel;
    Tactic tactic;
    uint64_t serial; // never reused; 0 unless memo_store has had it
} Decision;

typedef struct {
    uint64_t owner; // the epilogue, or the set of kernels
    uint64_t hash;  // of all that the planner looks at
    int64_t m;
    int64_t n;
    int64_t k;
} MemoKey;

// `settings` is a hash of the options.
MemoKey memo_key(uint64_t owner, const Problem *problem, uint64_t settings);

bool memo_find(const MemoKey *key, Decision *decision);
void memo_store(const MemoKey *key, Decision *decision);

// For when the tuning records change, which no key covers.
void memo_clear(void);

#endif
