// Remembers decisions in a table of fixed size, so that a launch allocates nothing.
#include "engine/memo.h"

#include "base/hash.h"

#include <pthread.h>
#include <string.h>

enum {
    SETS = 1024,
    WAYS = 8,
    SIZE_WORDS = 8 + LATER_PARTS + MAX_BATCH_RANK,
    VIEW_WORDS = 3 + MAX_BATCH_RANK
};

typedef struct {
    MemoKey keys[WAYS];
    Decision decisions[WAYS];
    unsigned stored; // the oldest goes first
} MemoSet;

static MemoSet sets[SETS];
static uint64_t last_serial;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

MemoKey memo_key(uint64_t owner, const Problem *problem, uint64_t settings) {
    const Call *call = &problem->call;
    int64_t words[SIZE_WORDS + MAX_TENSORS * VIEW_WORDS];
    int64_t *word = words;
    *word++ = problem->device + ((int64_t)call->ragged << 32);
    *word++ = (int64_t)owner;
    *word++ = call->m;
    *word++ = call->n;
    *word++ = call->k;
    *word++ = call->source_rows;
    *word++ = call->target_rows;
    *word++ = call->rank;
    for (int i = 0; i < LATER_PARTS && call->part_starts[i] > 0; i++)
        *word++ = call->part_starts[i];
    for (int i = 0; i < call->batch_rank; i++)
        *word++ = call->batch[i];
    for (const View *view = call->tensors; view < call->tensors + call->tensor_count; view++) {
        const TensorInfo info = view->info;
        const int64_t kind =
            info.role | info.dtype << 8 | info.row_shift << 16 | info.col_shift << 24;
        *word++ = (kind ^ (int64_t)(info.coding % CODING_MARK) << 32) * VECTOR_BYTES +
                  (int64_t)((uintptr_t)view->data % VECTOR_BYTES);
        *word++ = view->row;
        *word++ = view->col;
        for (int i = 0; i < call->batch_rank; i++)
            *word++ = view->batch[i];
    }
    const uint64_t hash = hash_bytes(words, (size_t)(word - words) * sizeof *word, settings);
    return (MemoKey){owner, hash, call->m, call->n, call->k};
}

static MemoSet *set_of(const MemoKey *key) {
    return &sets[key->hash % SETS];
}

bool memo_find(const MemoKey *key, Decision *decision) {
    const MemoSet *set = set_of(key);
    bool found = false;
    pthread_mutex_lock(&lock);
    for (int way = 0; way < WAYS && !found; way++) {
        found = memcmp(&set->keys[way], key, sizeof *key) == 0;
        if (found)
            *decision = set->decisions[way];
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void memo_store(const MemoKey *key, Decision *decision) {
    MemoSet *set = set_of(key);
    pthread_mutex_lock(&lock);
    decision->serial = ++last_serial;
    set->keys[set->stored % WAYS] = *key;
    set->decisions[set->stored % WAYS] = *decision;
    set->stored++;
    pthread_mutex_unlock(&lock);
}

void memo_clear(void) {
    pthread_mutex_lock(&lock);
    memset(sets, 0, sizeof sets);
    pthread_mutex_unlock(&lock);
}
