// Remembers decisions in a table of fixed size, so that a launch allocates nothing.
#include "engine/memo.h"

#include "base/hash.h"

#include <pthread.h>
#include <string.h>

enum { SETS = 1024, WAYS = 8, VIEWS = 3 + MAX_PORTS };

typedef struct {
    MemoKey keys[WAYS];
    Decision decisions[WAYS];
    unsigned stored; // the oldest goes first
} MemoSet;

static MemoSet sets[SETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int64_t *add_views(int64_t *word, const Call *call, const View *views, int count) {
    for (const View *view = views; view < views + count; view++) {
        *word++ = (int64_t)((uintptr_t)view->data % VECTOR_BYTES);
        *word++ = view->row;
        *word++ = view->col;
        for (int i = 0; i < call->batch_rank; i++)
            *word++ = view->batch[i];
    }
    return word;
}

MemoKey memo_key(uint64_t owner, const Problem *problem, uint64_t settings) {
    const Call *call = &problem->call;
    int64_t words[(VIEWS + 1) * (3 + MAX_BATCH_RANK)];
    int64_t *word = words;
    *word++ = problem->device;
    for (int i = 0; i < call->batch_rank; i++)
        *word++ = call->batch[i];
    word = add_views(word, call, &call->a, 1);
    word = add_views(word, call, call->b, call->b_count);
    word = add_views(word, call, call->inputs, call->input_count);
    word = add_views(word, call, call->outputs, call->output_count);
    uint64_t hash = hash_bytes(&problem->dtypes, sizeof problem->dtypes, settings);
    hash = hash_bytes(words, (size_t)(word - words) * sizeof *word, hash);
    return (MemoKey){owner, hash, call->m, call->n, call->k};
}

static MemoSet *set_of(const MemoKey *key) {
    return &sets[hash_bytes(key, sizeof *key, 0) % SETS];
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

void memo_store(const MemoKey *key, const Decision *decision) {
    MemoSet *set = set_of(key);
    pthread_mutex_lock(&lock);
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
