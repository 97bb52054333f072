// Compiled epilogues, by their text. Counting an epilogue's users would slow every call, so the
// first ones are kept for ever. Later ones are lent to one caller at a time, and wait between calls
// in a small table, where a newer one may replace them. Nothing here takes a lock.
#include "engine/epilogues.h"

#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_KEPT_BYTES = 8 << 20, SPARE_SLOTS = 256 };

typedef struct {
    const char *text;
    tw_dtype arithmetic;
} Key;

static bool matches(const Entry *entry, const void *wanted) {
    const Epilogue *epilogue = (const Epilogue *)entry;
    const Key *key = wanted;
    return epilogue->programs[0]->arithmetic == key->arithmetic &&
           strcmp(epilogue->text, key->text) == 0;
}

static Registry epilogues = {.matches = matches};
static atomic_size_t kept_bytes;
static _Atomic(Epilogue *) spares[SPARE_SLOTS];

static void discard(Epilogue *epilogue) {
    if (!epilogue)
        return;
    expr_free(epilogue->programs[0]);
    expr_free(epilogue->programs[1]);
    free(epilogue);
}

// A text has no more nodes than bytes.
static size_t most_bytes(size_t length) {
    return sizeof(Epilogue) + 2 * (sizeof(Program) + (length + 1) * (sizeof(Node) + 2));
}

static tw_status make(const Key *key, uint64_t hash, bool kept, const Epilogue **epilogue,
                      tw_error *error) {
    const size_t length = strlen(key->text);
    Epilogue *made = calloc(1, sizeof *made + length + 1);
    if (!made)
        return FAIL_MEMORY(error);
    made->entry.hash = hash;
    made->kept = kept;
    memcpy(made->text, key->text, length + 1);
    tw_status status = expr_compile(key->text, key->arithmetic, &made->programs[0], error);
    if (status == TW_OK)
        status = expr_transpose(made->programs[0], &made->programs[1], error);
    if (status == TW_OK)
        *epilogue = kept ? (Epilogue *)registry_add(&epilogues, hash, key, &made->entry) : made;
    if (*epilogue != made)
        discard(made);
    else if (kept)
        kept_bytes += most_bytes(length);
    return status;
}

tw_status epilogue_get(const char *text, tw_dtype arithmetic, const Epilogue **epilogue,
                       tw_error *error) {
    const Key key = {text ? text : "acc", arithmetic};
    const uint64_t hash = hash_bytes(key.text, strlen(key.text), arithmetic);
    *epilogue = (const Epilogue *)registry_find(&epilogues, hash, &key);
    if (*epilogue)
        return TW_OK;
    Epilogue *spare = atomic_exchange(&spares[hash % SPARE_SLOTS], NULL);
    if (spare && matches(&spare->entry, &key)) {
        *epilogue = spare;
        return TW_OK;
    }
    discard(spare);
    return make(&key, hash, kept_bytes < MOST_KEPT_BYTES, epilogue, error);
}

void epilogue_release(const Epilogue *epilogue) {
    if (epilogue && !epilogue->kept)
        discard(atomic_exchange(&spares[epilogue->entry.hash % SPARE_SLOTS], (Epilogue *)epilogue));
}

tw_status epilogue_keep(const Epilogue *epilogue, const Epilogue **kept, tw_error *error) {
    *kept = epilogue;
    if (epilogue->kept)
        return TW_OK;
    const Key key = {epilogue->text, epilogue->programs[0]->arithmetic};
    *kept = (const Epilogue *)registry_find(&epilogues, epilogue->entry.hash, &key);
    return *kept ? TW_OK : make(&key, epilogue->entry.hash, true, kept, error);
}
