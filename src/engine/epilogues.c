// Compiled epilogues, by their text.
#include "engine/epilogues.h"

#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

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

static void discard(Epilogue *epilogue) {
    expr_free(epilogue->programs[0]);
    expr_free(epilogue->programs[1]);
    free(epilogue);
}

tw_status epilogue_get(const char *text, tw_dtype arithmetic, const Epilogue **epilogue,
                       tw_error *error) {
    const Key key = {text ? text : "acc", arithmetic};
    const size_t length = strlen(key.text);
    const uint64_t hash = hash_bytes(key.text, length, arithmetic);
    *epilogue = (const Epilogue *)registry_find(&epilogues, hash, &key);
    if (*epilogue)
        return TW_OK;

    Epilogue *made = calloc(1, sizeof *made + length + 1);
    if (!made)
        return FAIL_MEMORY(error);
    memcpy(made->text, key.text, length + 1);
    tw_status status = expr_compile(key.text, arithmetic, &made->programs[0], error);
    if (status == TW_OK)
        status = expr_transpose(made->programs[0], &made->programs[1], error);
    if (status == TW_OK)
        *epilogue = (const Epilogue *)registry_add(&epilogues, hash, &key, &made->entry);
    if (*epilogue != made)
        discard(made);
    return status;
}
