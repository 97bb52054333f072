// The stand-in driver's devices and contexts.
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

enum {
    ATTRIBUTE_KILOHERTZ = 13,
    ATTRIBUTE_SM_COUNT = 16,
    ATTRIBUTE_MEMORY_KILOHERTZ = 36,
    ATTRIBUTE_MEMORY_BITS = 37,
    ATTRIBUTE_L2_BYTES = 38,
    ATTRIBUTE_THREADS_PER_SM = 39,
    ATTRIBUTE_MAJOR = 75,
    ATTRIBUTE_MINOR = 76,
    ATTRIBUTE_SHARED_PER_SM = 81,
    ATTRIBUTE_SHARED_PER_BLOCK = 97,
    DEEPEST_STACK = 32,
};

enum { H100_KILOHERTZ = 1980000, H100_MEMORY_KILOHERTZ = 2619000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool initialised;
static atomic_ullong last_context_id;
static Context primaries[MAX_DEVICES];

static _Thread_local Context *stack[DEEPEST_STACK];
static _Thread_local int depth;

void lock_driver(void) {
    pthread_mutex_lock(&lock);
}

void unlock_driver(void) {
    pthread_mutex_unlock(&lock);
}

static Result planned_failure(const char *name) {
    Result result = (Result)setting_failure(name, UNKNOWN);
    return result == SUCCESS ? SUCCESS : refuse(result, "%s was set to fail", name);
}

Result begin_call(const char *name) {
    return initialised ? planned_failure(name) : NOT_INITIALIZED;
}

Result begin_in_context(const char *name) {
    TRY(begin_call(name));
    return current_context() ? SUCCESS : INVALID_CONTEXT;
}

const Context *current_context(void) {
    return depth > 0 ? stack[depth - 1] : NULL;
}

EXPORT Result cuInit(unsigned flags) {
    TRY(planned_failure(__func__));
    for (int device = 0; device < setting_device_count(); device++)
        if (setting_gpu(device).capability == 0 || setting_gpu(device).sms < 1)
            return refuse(NO_DEVICE, "TILEWRIGHT_EMULATOR_ARCH or _SMS names no known GPU");
    initialised = true;
    return flags == 0 ? SUCCESS : INVALID_VALUE;
}

EXPORT Result cuDriverGetVersion(int *version) {
    *version = setting_driver_version();
    return planned_failure(__func__);
}

// ---- Devices ----

static Result begin_on_device(const char *name, int device) {
    TRY(begin_call(name));
    return device >= 0 && device < setting_device_count() ? SUCCESS : INVALID_DEVICE;
}

EXPORT Result cuDeviceGetCount(int *count) {
    TRY(begin_call(__func__));
    *count = setting_device_count();
    return SUCCESS;
}

EXPORT Result cuDeviceGet(int *device, int index) {
    TRY(begin_on_device(__func__, index));
    *device = index;
    return SUCCESS;
}

EXPORT Result cuDeviceGetName(char *name, int room, int device) {
    TRY(begin_on_device(__func__, device));
    snprintf(name, (size_t)room, "tilewright emulator sm_%d", setting_gpu(device).capability);
    return SUCCESS;
}

EXPORT Result cuDeviceGetAttribute(int *value, int attribute, int device) {
    TRY(begin_on_device(__func__, device));
    Gpu gpu = setting_gpu(device);
    const int answers[][2] = {
        {ATTRIBUTE_SM_COUNT, gpu.sms},
        {ATTRIBUTE_KILOHERTZ, H100_KILOHERTZ},
        {ATTRIBUTE_MEMORY_KILOHERTZ, H100_MEMORY_KILOHERTZ},
        {ATTRIBUTE_MEMORY_BITS, setting_memory_bits()},
        {ATTRIBUTE_L2_BYTES, gpu.l2_bytes},
        {ATTRIBUTE_THREADS_PER_SM, gpu.threads_per_sm},
        {ATTRIBUTE_MAJOR, gpu.capability / 10},
        {ATTRIBUTE_MINOR, gpu.capability % 10},
        {ATTRIBUTE_SHARED_PER_SM, gpu.shared_per_sm},
        {ATTRIBUTE_SHARED_PER_BLOCK, gpu.shared_per_block},
    };
    for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) {
        if (answers[i][0] == attribute) {
            *value = answers[i][1];
            return SUCCESS;
        }
    }
    return refuse(NOT_SUPPORTED, "device attribute %d is not modelled", attribute);
}

// ---- Contexts ----

EXPORT Result cuDevicePrimaryCtxRetain(Context **context, int device) {
    TRY(begin_on_device(__func__, device));
    lock_driver();
    if (primaries[device].id == 0)
        primaries[device] = (Context){device, ++last_context_id};
    unlock_driver();
    *context = &primaries[device];
    return SUCCESS;
}

// A primary context lasts as long as the process.
EXPORT Result cuDevicePrimaryCtxRelease_v2(int device) {
    return begin_on_device(__func__, device);
}

EXPORT Result cuCtxPushCurrent_v2(Context *context) {
    TRY(begin_call(__func__));
    if (!context)
        return INVALID_CONTEXT;
    if (depth == DEEPEST_STACK)
        return refuse(OUT_OF_MEMORY, "contexts are pushed and never popped");
    stack[depth++] = context;
    return SUCCESS;
}

EXPORT Result cuCtxPopCurrent_v2(Context **context) {
    TRY(begin_in_context(__func__));
    depth--;
    if (context)
        *context = stack[depth];
    return SUCCESS;
}

EXPORT Result cuCtxSetCurrent(Context *context) {
    TRY(begin_call(__func__));
    if (depth > 0)
        depth--;
    if (context)
        stack[depth++] = context;
    return SUCCESS;
}

EXPORT Result cuCtxCreate_v2(Context **context, unsigned flags, int device) {
    (void)flags;
    TRY(begin_on_device(__func__, device));
    *context = malloc(sizeof **context);
    if (!*context)
        return OUT_OF_MEMORY;
    **context = (Context){device, ++last_context_id};
    return cuCtxPushCurrent_v2(*context);
}

EXPORT Result cuCtxDestroy_v2(Context *context) {
    TRY(begin_call(__func__));
    if (!context || context == &primaries[context->device])
        return INVALID_CONTEXT;
    if (context == current_context())
        depth--;
    free(context);
    return SUCCESS;
}

EXPORT Result cuCtxGetCurrent(const Context **context) {
    TRY(begin_call(__func__));
    *context = current_context();
    return SUCCESS;
}

EXPORT Result cuCtxGetDevice(int *device) {
    TRY(begin_in_context(__func__));
    *device = current_context()->device;
    return SUCCESS;
}

EXPORT Result cuCtxGetId(const Context *context, unsigned long long *id) {
    TRY(context ? begin_call(__func__) : begin_in_context(__func__));
    *id = (context ? context : current_context())->id;
    return SUCCESS;
}

EXPORT Result cuCtxSynchronize(void) {
    return begin_in_context(__func__);
}
