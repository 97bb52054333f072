// Devices, contexts, modules and stream-ordered memory.
#include "cuda/driver.h"

#include "cuda/loader.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MAX_DEVICES = 64 };

typedef struct {
    atomic_bool described;
    int handle;
    CudaDevice device;
    _Atomic(CudaContext) primary; // retained at first need, and never released
    _Atomic uint64_t known_id;    // 1 + that of the last context that was found to be this device's
} DeviceState;

// One for each context, since resetting a device destroys its pools.
typedef struct Pool {
    uint64_t context_id;
    CudaPool handle; // NULL if the driver has none
    struct Pool *next;
} Pool;

// A forked child never takes the lock: loader_start turns it away first.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static DeviceState devices[MAX_DEVICES];
static Pool *pools;

#define TRY_DRIVER(call)           \
    do {                           \
        unsigned result_ = (call); \
        if (result_ != 0)          \
            return result_;        \
    } while (0)

unsigned cuda_relax_capture_mode(void) {
    unsigned mode = CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void cuda_restore_capture_mode(unsigned mode) {
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
}

// ---- Devices ----

static unsigned query_device(int index, DeviceState *state) {
    CudaDevice *device = &state->device;
    int major = 0;
    int minor = 0;
    int l2_bytes = 0;
    const struct {
        unsigned attribute;
        int *value;
    } queries[] = {
        {DEVICE_CAPABILITY_MAJOR, &major},
        {DEVICE_CAPABILITY_MINOR, &minor},
        {DEVICE_SM_COUNT, &device->sms},
        {DEVICE_SHARED_PER_BLOCK_OPT_IN, &device->shared_per_block},
        {DEVICE_SHARED_PER_SM, &device->shared_per_sm},
        {DEVICE_L2_BYTES, &l2_bytes},
        {DEVICE_KILOHERTZ, &device->kilohertz},
        {DEVICE_MEMORY_KILOHERTZ, &device->memory_kilohertz},
        {DEVICE_MEMORY_BITS, &device->memory_bits},
    };
    TRY_DRIVER(cuda.cuDeviceGet(&state->handle, index));
    TRY_DRIVER(cuda.cuDeviceGetName(device->name, sizeof device->name - 1, state->handle));
    for (size_t i = 0; i < sizeof queries / sizeof *queries; i++)
        TRY_DRIVER(
            cuda.cuDeviceGetAttribute(queries[i].value, queries[i].attribute, state->handle));
    device->capability = 10 * major + minor;
    device->l2_bytes = l2_bytes;
    return 0;
}

static tw_status describe_device(int index, tw_error *error) {
    int count = 0;
    TRY(cuda_check(cuda.cuDeviceGetCount(&count), "counting the GPUs", error));
    if (index < 0 || index >= count || index >= MAX_DEVICES)
        return FAIL(error, TW_ERROR_MISSING, "there is no device cuda:%d; the driver sees %d GPU%s",
                    index, count, count == 1 ? "" : "s");
    DeviceState *state = &devices[index];
    pthread_mutex_lock(&lock);
    unsigned result = state->described ? 0 : query_device(index, state);
    state->described = result == 0;
    pthread_mutex_unlock(&lock);
    return cuda_check(result, "reading the GPU's properties", error);
}

tw_status cuda_device(int index, const CudaDevice **device, tw_error *error) {
    TRY(loader_start(error));
    if (index < 0 || index >= MAX_DEVICES || !devices[index].described)
        TRY(describe_device(index, error));
    *device = &devices[index].device;
    return TW_OK;
}

// ---- Contexts ----

static bool current_context_suits(DeviceState *state, unsigned long long *id) {
    CudaContext context = NULL;
    if (cuda.cuCtxGetCurrent(&context) != 0 || !context || cuda.cuCtxGetId(context, id) != 0)
        return false;
    if (state->known_id == 1 + *id)
        return true;
    int handle = -1;
    if (cuda.cuCtxGetDevice(&handle) != 0 || handle != state->handle)
        return false;
    state->known_id = 1 + *id;
    return true;
}

static unsigned push_primary_context(DeviceState *state, unsigned long long *id) {
    CudaContext context = state->primary;
    // After cudaDeviceReset the context has no id until it is retained again.
    if (!context || cuda.cuCtxGetId(context, id) != 0) {
        unsigned mode = cuda_relax_capture_mode();
        unsigned result = cuda.cuDevicePrimaryCtxRetain(&context, state->handle);
        cuda_restore_capture_mode(mode);
        TRY_DRIVER(result);
        TRY_DRIVER(cuda.cuCtxGetId(context, id));
        state->primary = context;
    }
    return cuda.cuCtxPushCurrent_v2(context);
}

tw_status cuda_enter(int index, CudaScope *scope, tw_error *error) {
    *scope = (CudaScope){.driver = &cuda_launch_driver, .index = index};
    TRY(cuda_device(index, &scope->device, error));
    unsigned long long id = 0;
    if (!current_context_suits(&devices[index], &id)) {
        TRY(cuda_check(push_primary_context(&devices[index], &id), "opening the GPU", error));
        scope->pushed = true;
    }
    scope->context_id = id;
    return TW_OK;
}

void cuda_leave(const CudaScope *scope) {
    CudaContext popped = NULL;
    if (scope->pushed)
        cuda.cuCtxPopCurrent_v2(&popped);
}

// ---- Modules ----

tw_status cuda_load_module(const Text *cubin, void **module, tw_error *error) {
    CudaModule loaded = NULL;
    unsigned mode = cuda_relax_capture_mode();
    unsigned result = cuda.cuModuleLoadData(&loaded, cubin->data);
    cuda_restore_capture_mode(mode);
    *module = loaded;
    if (result != DRIVER_INVALID_IMAGE && result != DRIVER_NO_BINARY_FOR_GPU)
        return cuda_check(result, "loading the kernel", error);
    tw_error reason;
    cuda_check(result, "loading the kernel", &reason);
    return FAIL(error, TW_ERROR_CUDA,
                "%s. If NVRTC is newer than the driver, update the driver or install an NVRTC "
                "of CUDA %d",
                reason.message, loader_driver_version() / VERSION_PER_MAJOR);
}

static unsigned prepare_function(CudaModule module, const char *name, int shared_bytes,
                                 CudaFunction *function) {
    TRY_DRIVER(cuda.cuModuleGetFunction(function, module, name));
    // The driver loads lazily, and the first launch must not be the one to do it.
    TRY_DRIVER(cuda.cuFuncLoad(*function));
    return cuda.cuFuncSetAttribute(*function, FUNCTION_MAX_DYNAMIC_SHARED, shared_bytes);
}

tw_status cuda_function(void *module, const char *name, int shared_bytes, void **function,
                        tw_error *error) {
    CudaFunction found = NULL;
    unsigned mode = cuda_relax_capture_mode();
    unsigned result = prepare_function(module, name, shared_bytes, &found);
    cuda_restore_capture_mode(mode);
    *function = found;
    return cuda_check(result, "preparing the kernel", error);
}

// ---- Memory ----

// The device's default pool is the application's, and by default gives its memory back at every
// synchronisation.
static unsigned create_pool(const CudaScope *scope, CudaPool *handle) {
    const PoolProperties properties = {.allocation_type = POOL_PINNED,
                                       .location_type = POOL_ON_DEVICE,
                                       .location_id = scope->index};
    uint64_t keep_everything = UINT64_MAX;
    TRY_DRIVER(cuda.cuMemPoolCreate(handle, (const CudaPoolDescription *)&properties));
    return cuda.cuMemPoolSetAttribute(*handle, POOL_RELEASE_THRESHOLD, &keep_everything);
}

static unsigned add_pool(const CudaScope *scope, CudaPool *handle) {
    const unsigned mode = cuda_relax_capture_mode();
    const unsigned result = create_pool(scope, handle);
    cuda_restore_capture_mode(mode);
    if (result == DRIVER_NOT_SUPPORTED)
        *handle = NULL;
    else
        TRY_DRIVER(result);
    Pool *pool = malloc(sizeof *pool);
    if (!pool)
        return DRIVER_OUT_OF_MEMORY;
    *pool = (Pool){scope->context_id, *handle, pools};
    pools = pool;
    return 0;
}

static unsigned find_pool(const CudaScope *scope, CudaPool *handle) {
    pthread_mutex_lock(&lock);
    const Pool *pool = pools;
    while (pool && pool->context_id != scope->context_id)
        pool = pool->next;
    *handle = pool ? pool->handle : NULL;
    const unsigned result = pool ? 0 : add_pool(scope, handle);
    pthread_mutex_unlock(&lock);
    return result == 0 && !*handle ? DRIVER_NOT_SUPPORTED : result;
}

bool cuda_lacks_pools(const CudaScope *scope) {
    CudaPool pool = NULL;
    return find_pool(scope, &pool) == DRIVER_NOT_SUPPORTED;
}

tw_status cuda_allocate(const CudaScope *scope, size_t bytes, void *stream, void **memory,
                        tw_error *error) {
    CudaPool pool = NULL;
    unsigned long long address = 0;
    unsigned mode = cuda_relax_capture_mode();
    unsigned result = find_pool(scope, &pool);
    // On a stream that is being captured, this adds a node, and the memory is the graph's.
    if (result == 0)
        result = cuda.cuMemAllocFromPoolAsync(&address, bytes, pool, stream);
    cuda_restore_capture_mode(mode);
    *memory = (void *)(uintptr_t)address;
    return cuda_check(result, "allocating the workspace", error);
}

tw_status cuda_release(void *memory, void *stream, tw_error *error) {
    unsigned mode = cuda_relax_capture_mode();
    unsigned result = cuda.cuMemFreeAsync((uintptr_t)memory, stream);
    cuda_restore_capture_mode(mode);
    return cuda_check(result, "releasing the workspace", error);
}
