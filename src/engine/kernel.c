// Compiled kernels, in memory: builds each once, and loads it once into each context.
#include "engine/kernel.h"

#include "base/amalgam.h"
#include "base/stack.h"
#include "cache/cache.h"
#include "cuda/nvrtc.h"
#include "emit/emit.h"
#include "engine/stats.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct Loaded {
    struct Loaded *next;
    uint64_t context_id;
    void *functions[KERNEL_COUNT];
} Loaded;

typedef struct {
    const Epilogue *epilogue; // NULL for the kernels that pack and unpack weights
    const char *arch;
    Blueprint blueprint;
} Key;

struct Kernel {
    Entry entry;
    Key key;
    // It is held while the kernel is built or loaded, so that others wait and do not repeat that.
    pthread_mutex_t lock;
    Text cubin;
    _Atomic(Loaded *) loaded;
};

static bool matches(const Entry *entry, const void *wanted) {
    const Key *have = &((const Kernel *)entry)->key;
    const Key *key = wanted;
    return have->epilogue == key->epilogue && strcmp(have->arch, key->arch) == 0 &&
           memcmp(&have->blueprint, &key->blueprint, sizeof key->blueprint) == 0;
}

static const char *const PACKING_NAMES[KERNEL_COUNT] = {"tilewright_pack", "tilewright_unpack"};

static Registry kernels = {.matches = matches};

static const Program *program_of(const Key *key) {
    return key->epilogue->programs[key->blueprint.variant.swapped];
}

// The key on disk is the compiler's identity and the whole source, so nothing can be left out of
// it.
static tw_status digest_of(const Key *key, const Text *source, Digest *digest, tw_error *error) {
    Text all = {0};
    tw_status status = nvrtc_identity(key->arch, &all, error);
    text_add_bytes(&all, source->data, source->size);
    if (status == TW_OK)
        status = text_check(&all, error);
    if (status == TW_OK)
        *digest = hash_sha256(all.data, all.size);
    text_free(&all);
    return status;
}

static tw_status read_or_compile(const Key *key, const Text *name, const Text *source, Text *cubin,
                                 tw_error *error) {
    Digest digest;
    TRY(digest_of(key, source, &digest, error));
    if (cache_read(&digest, cubin)) {
        log_line("%s: read from the cache", name->data);
        stat_add(STAT_CACHE_HITS);
        return TW_OK;
    }
    TRY(nvrtc_compile(name->data, source->data, key->arch, TW_FORMAT_CUBIN, cubin, error));
    log_line("%s: compiled", name->data);
    stat_add(STAT_COMPILES);
    cache_write(&digest, name->data, cubin);
    return TW_OK;
}

typedef struct {
    const Key *key;
    tw_format format;
    Text *binary;
    tw_error *error;
} Order;

static tw_status fill_order(void *context) {
    const Order *order = context;
    const Key *key = order->key;
    Text name = {0};
    Text source = {0};
    if (key->epilogue) {
        emit_name(&key->blueprint, program_of(key), &name);
        emit_kernel(&key->blueprint, program_of(key), &source);
    } else {
        text_add(&name, PACKING_NAMES[0]);
        amalgam_add(&(Amalgam){.text = &source}, "device/packed/pack_kernels.h");
    }
    tw_status status = name.failed || source.failed ? FAIL_MEMORY(order->error) : TW_OK;
    if (status == TW_OK && order->format == TW_FORMAT_CUBIN)
        status = read_or_compile(key, &name, &source, order->binary, order->error);
    else if (status == TW_OK)
        status = nvrtc_compile(name.data, source.data, key->arch, order->format, order->binary,
                               order->error);
    if (status != TW_OK)
        text_free(order->binary);
    text_free(&name);
    text_free(&source);
    return status;
}

// NVRTC recurses as deeply as it likes, which a caller's stack may not allow.
static tw_status build(const Key *key, tw_format format, Text *binary, tw_error *error) {
    return on_large_stack(fill_order, &(Order){key, format, binary, error}, error);
}

tw_status kernel_text(const Blueprint *blueprint, const Epilogue *epilogue, const char *arch,
                      tw_format format, Text *text, tw_error *error) {
    const Key key = {epilogue, arch, *blueprint};
    if (format != TW_FORMAT_CUDA)
        return build(&key, format, text, error);
    emit_kernel(blueprint, program_of(&key), text);
    return TW_OK;
}

static Kernel *find_or_add(const Key *key) {
    const uint64_t hash =
        hash_bytes(&key->blueprint, sizeof key->blueprint, (uintptr_t)key->epilogue);
    Kernel *kernel = (Kernel *)registry_find(&kernels, hash, key);
    Kernel *made = kernel ? NULL : calloc(1, sizeof *made);
    if (!made)
        return kernel;
    made->key = *key;
    pthread_mutex_init(&made->lock, NULL);
    kernel = (Kernel *)registry_add(&kernels, hash, key, &made->entry);
    if (kernel != made) {
        pthread_mutex_destroy(&made->lock);
        free(made);
    }
    return kernel;
}

tw_status kernel_get(const Blueprint *blueprint, const Epilogue *epilogue, const char *arch,
                     Kernel **found, tw_error *error) {
    if (epilogue)
        TRY(epilogue_keep(epilogue, &epilogue, error));
    const Key key = {epilogue, arch, *blueprint};
    Kernel *kernel = find_or_add(&key);
    if (!kernel)
        return FAIL_MEMORY(error);
    tw_status status = TW_OK;
    pthread_mutex_lock(&kernel->lock);
    if (kernel->cubin.size > 0)
        stat_add(STAT_CACHE_HITS);
    else
        status = build(&key, TW_FORMAT_CUBIN, &kernel->cubin, error);
    pthread_mutex_unlock(&kernel->lock);
    *found = kernel;
    return status;
}

const Variant *kernel_variant(const Kernel *kernel) {
    return &kernel->key.blueprint.variant;
}

const Text *kernel_cubin(const Kernel *kernel) {
    return &kernel->cubin;
}

bool kernel_function_name(const Kernel *kernel, KernelRole role, Text *name, int *shared_bytes) {
    if (!kernel->key.epilogue) {
        if (PACKING_NAMES[role])
            text_add(name, PACKING_NAMES[role]);
        return PACKING_NAMES[role] != NULL;
    }
    const Variant *v = kernel_variant(kernel);
    const struct {
        const char *suffix;
        bool present;
        int shared_bytes;
    } roles[KERNEL_COUNT] = {
        [KERNEL_MAIN] = {"", true, v->shared_bytes},
        [KERNEL_FINISH] = {FINISH_SUFFIX, v->fixup == FIXUP_KERNEL, v->shared_bytes},
        [KERNEL_REPACK] = {REPACK_SUFFIX, v->repacks, 0},
        [KERNEL_DRAFT] = {DRAFT_SUFFIX, v->drafts, 0},
        [KERNEL_REDUCE] = {REDUCE_SUFFIX, variant_reduces(v), REDUCE_SHARED_BYTES},
    };
    if (!roles[role].present)
        return false;
    emit_name(&kernel->key.blueprint, program_of(&kernel->key), name);
    text_add(name, roles[role].suffix);
    *shared_bytes = roles[role].shared_bytes;
    return true;
}

static tw_status load_functions(const Kernel *kernel, void **functions, tw_error *error) {
    void *module = NULL;
    TRY(cuda_load_module(&kernel->cubin, &module, error));
    for (int i = 0; i < KERNEL_COUNT; i++) {
        Text name = {0};
        int shared_bytes = 0;
        if (!kernel_function_name(kernel, (KernelRole)i, &name, &shared_bytes))
            continue;
        TRY(text_check(&name, error));
        const tw_status status =
            cuda_function(module, name.data, shared_bytes, &functions[i], error);
        text_free(&name);
        TRY(status);
    }
    return TW_OK;
}

static Loaded *find_loaded(Kernel *kernel, const CudaScope *scope) {
    Loaded *loaded = atomic_load(&kernel->loaded);
    while (loaded && loaded->context_id != scope->context_id)
        loaded = loaded->next;
    return loaded;
}

static tw_status load(Kernel *kernel, const CudaScope *scope, tw_error *error) {
    if (find_loaded(kernel, scope))
        return TW_OK;
    Loaded made = {atomic_load(&kernel->loaded), scope->context_id, {NULL}};
    TRY(load_functions(kernel, made.functions, error));
    Loaded *kept = malloc(sizeof *kept);
    if (!kept)
        return FAIL_MEMORY(error);
    *kept = made;
    atomic_store(&kernel->loaded, kept);
    return TW_OK;
}

tw_status kernel_functions(Kernel *kernel, const CudaScope *scope, void *const **functions,
                           tw_error *error) {
    if (!find_loaded(kernel, scope)) {
        pthread_mutex_lock(&kernel->lock);
        const tw_status status = load(kernel, scope, error);
        pthread_mutex_unlock(&kernel->lock);
        TRY(status);
    }
    *functions = find_loaded(kernel, scope)->functions;
    return TW_OK;
}
