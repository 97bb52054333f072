// Finds the driver and the GPU, and loads the set of kernels that suits it.
#include "export/standalone/standalone.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    ATTRIBUTE_KILOHERTZ = 13,
    ATTRIBUTE_SMS = 16,
    ATTRIBUTE_MEMORY_KILOHERTZ = 36,
    ATTRIBUTE_MEMORY_BITS = 37,
    ATTRIBUTE_L2_BYTES = 38,
    ATTRIBUTE_MAJOR = 75,
    ATTRIBUTE_MINOR = 76,
    ATTRIBUTE_SHARED_PER_BLOCK = 97,
    ATTRIBUTE_DYNAMIC_SHARED = 8 // of a function
};

#define EXPORT_TRY(call)                           \
    do {                                           \
        const int result_ = (call);                \
        if (result_ != 0)                          \
            return export_message(state, result_); \
    } while (0)

const char *export_message(const ExportState *state, int result) {
    const char *words = NULL;
    if (result != 0)
        state->cuGetErrorString(result, &words);
    return words || result == 0 ? words : "the CUDA driver failed";
}

static const char *export_find_driver(ExportState *state) {
#define EXPORT_SYMBOL(name, ...) {#name, &state->name},
    const struct {
        const char *name;
        void *pointer;
    } symbols[] = {{"cuLaunchKernelEx", &state->driver.launch},
                   {"cuTensorMapEncodeTiled", &state->driver.encode_map},
                   {"cuTensorMapReplaceAddress", &state->driver.move_map},
                   EXPORT_DRIVER(EXPORT_SYMBOL)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *address = library ? dlsym(library, symbols[i].name) : NULL;
        if (!address)
            return "no usable CUDA driver was found; install NVIDIA's, version 550 or later";
        memcpy(symbols[i].pointer, &address, sizeof address);
    }
    return export_message(state, state->cuInit(0));
}

static const char *export_find_context(ExportState *state) {
    EXPORT_TRY(state->cuCtxGetCurrent(&state->context));
    if (state->context)
        return export_message(state, state->cuCtxGetDevice(&state->device));
    EXPORT_TRY(state->cuDeviceGet(&state->device, 0));
    EXPORT_TRY(state->cuDevicePrimaryCtxRetain(&state->context, state->device));
    state->retained = true;
    return NULL;
}

static const char *export_find_target(ExportState *state) {
    int major = 0;
    int minor = 0;
    int shared = 0;
    EXPORT_TRY(state->cuDeviceGetAttribute(&major, ATTRIBUTE_MAJOR, state->device));
    EXPORT_TRY(state->cuDeviceGetAttribute(&minor, ATTRIBUTE_MINOR, state->device));
    EXPORT_TRY(state->cuDeviceGetAttribute(&shared, ATTRIBUTE_SHARED_PER_BLOCK, state->device));
    for (int i = 0; i < state->tables->target_count; i++) {
        const ExportTarget *target = &state->tables->targets[i];
        Gpu gpu;
        memcpy(&gpu, target->gpu, sizeof gpu);
        // A binary also runs on later minor versions, if they have the shared memory.
        bool suits = gpu.capability / 10 == major && gpu.capability % 10 <= minor;
        for (int j = 0; j < target->count; j++)
            suits &= target->kernels[j].shared_bytes[KERNEL_MAIN] <= shared;
        if (suits && gpu.capability > state->gpu.capability) {
            state->target = target;
            state->gpu = gpu;
        }
    }
    return state->target ? NULL : "no kernel was exported for this GPU; add its --arch";
}

// The kernels were chosen for a typical GPU of their architecture. Their launches suit the real
// one.
static const char *export_describe_gpu(ExportState *state) {
    const int64_t typical_sms = state->gpu.sms;
    int l2_bytes = 0;
    int clock = 0;
    int memory_clock = 0;
    int bits = 0;
    EXPORT_TRY(state->cuDeviceGetAttribute(&state->gpu.sms, ATTRIBUTE_SMS, state->device));
    EXPORT_TRY(state->cuDeviceGetAttribute(&l2_bytes, ATTRIBUTE_L2_BYTES, state->device));
    EXPORT_TRY(state->cuDeviceGetAttribute(&clock, ATTRIBUTE_KILOHERTZ, state->device));
    EXPORT_TRY(
        state->cuDeviceGetAttribute(&memory_clock, ATTRIBUTE_MEMORY_KILOHERTZ, state->device));
    EXPORT_TRY(state->cuDeviceGetAttribute(&bits, ATTRIBUTE_MEMORY_BITS, state->device));
    gpu_set_speeds(&state->gpu, clock, memory_clock, bits);
    memcpy(&state->rates, state->target->rates, sizeof state->rates);
    memcpy(&state->rules, state->target->rules, sizeof state->rules);
    state->gpu.l2_bytes = l2_bytes;
    state->gpu.rates = &state->rates;
    // Each further SM may hold a further piece of a split.
    const int64_t typical = state->target->workspace;
    const int64_t more = ceil_div(min64(typical, SPLIT_WORKSPACE_LIMIT), typical_sms) *
                         max64(state->gpu.sms - typical_sms, 0);
    state->workspace = min64(min64(typical + more, max64(typical, SPLIT_WORKSPACE_LIMIT)),
                             state->rules.limits.workspace);
    return NULL;
}

static const char *export_read_modules(ExportState *state) {
    for (int i = 0; i < state->target->count; i++) {
        const ExportKernel *kernel = &state->target->kernels[i];
        ExportModule *loaded = &state->modules[i];
        memcpy(&state->variants[i], kernel->variant, sizeof(Variant));
        EXPORT_TRY(state->cuModuleLoadData(&loaded->module, kernel->cubin));
        for (int role = 0; role < KERNEL_COUNT; role++) {
            void **function = &loaded->functions[role];
            if (!kernel->names[role])
                continue;
            EXPORT_TRY(state->cuModuleGetFunction(function, loaded->module, kernel->names[role]));
            // The driver loads lazily, and the first launch must not be the one to do it.
            EXPORT_TRY(state->cuFuncLoad(*function));
            EXPORT_TRY(state->cuFuncSetAttribute(*function, ATTRIBUTE_DYNAMIC_SHARED,
                                                 kernel->shared_bytes[role]));
        }
    }
    return NULL;
}

static const char *export_fill(ExportState *state) {
    const char *(*const steps[])(ExportState *) = {export_find_driver, export_find_context,
                                                   export_find_target, export_describe_gpu};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        const char *failure = steps[i](state);
        if (failure)
            return failure;
    }
    state->variants = calloc((size_t)state->target->count, sizeof(Variant));
    state->modules = calloc((size_t)state->target->count, sizeof(ExportModule));
    if (!state->variants || !state->modules)
        return "out of memory";
    void *popped = NULL;
    EXPORT_TRY(state->cuCtxPushCurrent_v2(state->context));
    const char *failure = export_read_modules(state);
    state->cuCtxPopCurrent_v2(&popped);
    return failure;
}

const char *export_open(const Export *tables, ExportState **state) {
    static _Atomic uint64_t opened;
    *state = calloc(1, sizeof **state);
    if (!*state)
        return "out of memory";
    (*state)->tables = tables;
    (*state)->id = atomic_fetch_add(&opened, 1) + 1;
    const char *failure = export_fill(*state);
    if (failure) {
        export_close(*state);
        *state = NULL;
    }
    return failure;
}

void export_close(ExportState *state) {
    if (!state)
        return;
    if (state->modules && state->cuCtxPushCurrent_v2(state->context) == 0) {
        void *popped = NULL;
        for (int i = 0; i < state->target->count && state->modules[i].module; i++)
            state->cuModuleUnload(state->modules[i].module);
        state->cuCtxPopCurrent_v2(&popped);
    }
    if (state->retained)
        state->cuDevicePrimaryCtxRelease_v2(state->device);
    free(state->variants);
    free(state->modules);
    free(state);
}
