// Loads and starts the driver, and puts its failures into words.
#include "cuda/loader.h"

#include "cuda/symbols.h"

#include <pthread.h>

#define DRIVER_LIBRARY "libcuda.so.1"
#define DRIVER_ADVICE "install NVIDIA's driver, version 550 or later (nvidia.com/drivers)"
#define FORK_ADVICE                                                                         \
    "CUDA cannot be used in a process that was forked after it started; fork earlier, use " \
    "the 'spawn' start method, or use the CPU"

DriverFunctions cuda;
LaunchDriver cuda_launch_driver;

static pthread_once_t start_once = PTHREAD_ONCE_INIT;
static tw_status start_status;
static tw_error start_error;

static int version_of(void *library) {
    unsigned (*get_version)(int *) = NULL;
    const Symbol symbol = {"cuDriverGetVersion", &get_version};
    int version = 0;
    if (symbols_resolve(library, &symbol, 1) || get_version(&version) != 0)
        return 0;
    return version;
}

int loader_driver_version(void) {
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
    return library ? version_of(library) : 0;
}

static const char *resolve_functions(void *library) {
#define SYMBOL(name, ...) {#name, &cuda.name},
    const Symbol symbols[] = {{"cuLaunchKernelEx", &cuda_launch_driver.launch},
                              {"cuTensorMapEncodeTiled", &cuda_launch_driver.encode_map},
                              {"cuTensorMapReplaceAddress", &cuda_launch_driver.move_map},
                              DRIVER_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    return symbols_resolve(library, symbols, sizeof symbols / sizeof *symbols);
}

static tw_status load(tw_error *error) {
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
    if (!library)
        return FAIL(error, TW_ERROR_MISSING, "no CUDA driver was found (%s); " DRIVER_ADVICE,
                    dlerror());
    int version = version_of(library);
    if (version == 0)
        return FAIL(error, TW_ERROR_MISSING, DRIVER_LIBRARY " is only a stub; " DRIVER_ADVICE);
    if (version < OLDEST_CUDA_VERSION)
        return FAIL(error, TW_ERROR_MISSING,
                    "the driver supports CUDA %d.%d, and 12.4 is needed; " DRIVER_ADVICE,
                    version / VERSION_PER_MAJOR, version % VERSION_PER_MAJOR / VERSION_PER_MINOR);
    const char *missing = resolve_functions(library);
    if (missing)
        return FAIL(error, TW_ERROR_MISSING, DRIVER_LIBRARY " lacks %s; " DRIVER_ADVICE, missing);
    return TW_OK;
}

static tw_status initialize(tw_error *error) {
    unsigned result = cuda.cuInit(0);
    // This is what a child sees when another library started the driver in its parent.
    if (result == DRIVER_NOT_INITIALIZED)
        return FAIL(error, TW_ERROR_CUDA, "the CUDA driver did not start. " FORK_ADVICE);
    if (result == DRIVER_NO_DEVICE)
        return FAIL(error, TW_ERROR_MISSING,
                    "the CUDA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    tw_error reason;
    if (cuda_check((int)result, "starting the CUDA driver", &reason) != TW_OK)
        return FAIL(error, TW_ERROR_MISSING, "%s; check nvidia-smi, or " DRIVER_ADVICE,
                    reason.message);
    return TW_OK;
}

// The driver's threads and locks do not survive a fork, so any call into it could hang.
static void refuse_in_child(void) {
    start_status = FAIL(&start_error, TW_ERROR_CUDA, FORK_ADVICE);
}

static void start(void) {
    start_status = load(&start_error);
    if (start_status == TW_OK)
        start_status = initialize(&start_error);
    if (start_status == TW_OK)
        pthread_atfork(NULL, NULL, refuse_in_child);
}

tw_status loader_start(tw_error *error) {
    pthread_once(&start_once, start);
    if (start_status != TW_OK && error)
        *error = start_error;
    return start_status;
}

tw_status cuda_check(int result, const char *doing, tw_error *error) {
    if (result == 0)
        return TW_OK;
    const char *name = NULL;
    const char *words = NULL;
    cuda.cuGetErrorName((unsigned)result, &name);
    cuda.cuGetErrorString((unsigned)result, &words);
    tw_status status = result == DRIVER_OUT_OF_MEMORY ? TW_ERROR_MEMORY : TW_ERROR_CUDA;
    return FAIL(error, status, "%s failed: %s (%s, code %d)", doing, words ? words : "no reason",
                name ? name : "an unknown error", result);
}
