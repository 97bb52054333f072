// The stand-in driver's modules and launches. A "cubin" is a shared object for the host.
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"
#include "machine.h"
#include "runtime/driver.h"

enum {
    FUNCTION_MAX_DYNAMIC_SHARED = 8,
    SHARED_WITHOUT_OPT_IN = 48 * 1024,
    SHARED_RESERVED_PER_CTA = 1024,
    MOST_PARAMS_BYTES = 32764,
    MOST_CTAS_PER_SM = 16,
    MOST_GRID_THREADS = 1 << 28, // that the record of a global write can name
};

typedef struct Function {
    const EmulatedKernel *kernel;
    unsigned long long context_id;
    int shared_limit;
    struct Function *next;
    char name[];
} Function;

typedef struct Module {
    void *library;
    Context context;
    Function *functions;
    struct Module *next;
} Module;

// Never freed. The list keeps them reachable, so that a leak checker blames only the library.
static Module *modules;

// ---- Modules ----

// The driver is told no size. The section headers come last.
static size_t image_bytes(const void *image) {
    ElfW(Ehdr) header;
    if (strncmp(image, ELFMAG, SELFMAG) != 0)
        return 0;
    memcpy(&header, image, sizeof header);
    return header.e_type == ET_DYN ? header.e_shoff + (size_t)header.e_shnum * header.e_shentsize
                                   : 0;
}

static Result open_image(const void *image, void **library) {
    size_t bytes = image_bytes(image);
    if (bytes == 0)
        return refuse(INVALID_IMAGE, "the module does not come from the stand-in NVRTC");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tilewright-module-XXXXXX", setting_temporary_folder());
    int file = mkstemp(path);
    if (file < 0)
        return refuse(OUT_OF_MEMORY, "cannot create %s", path);
    bool written = write(file, image, bytes) == (ssize_t)bytes;
    close(file);
    *library = written ? dlopen(path, RTLD_NOW) : NULL;
    unlink(path);
    if (!*library)
        return refuse(INVALID_IMAGE, "cannot load a module: %s", written ? dlerror() : "disk full");
    return SUCCESS;
}

EXPORT Result cuModuleLoadData(Module **module, const void *image) {
    void *library = NULL;
    TRY(begin_in_context(__func__));
    TRY(open_image(image, &library));
    *module = malloc(sizeof **module);
    if (!*module)
        return OUT_OF_MEMORY;
    lock_driver();
    **module = (Module){library, *current_context(), NULL, modules};
    modules = *module;
    unlock_driver();
    return SUCCESS;
}

// No context has the id 0, so its functions can no longer be launched.
EXPORT Result cuModuleUnload(Module *module) {
    TRY(begin_in_context(__func__));
    if (!module || module->context.id != current_context()->id)
        return refuse(INVALID_HANDLE, "the module is not loaded in the current context");
    lock_driver();
    module->context.id = 0;
    for (Function *function = module->functions; function; function = function->next)
        function->context_id = 0;
    unlock_driver();
    return SUCCESS;
}

// A binary runs on later GPUs of its major version.
static bool runs_on(const EmulatedKernel *kernel, int capability) {
    return kernel->capability / 10 == capability / 10 && kernel->capability <= capability;
}

static Function *find_function(Module *module, const char *name, const EmulatedKernel *kernel) {
    for (Function *function = module->functions; function; function = function->next)
        if (function->kernel == kernel)
            return function;
    Function *function = malloc(sizeof *function + strlen(name) + 1);
    if (!function)
        return NULL;
    *function = (Function){kernel, module->context.id, SHARED_WITHOUT_OPT_IN, module->functions};
    memcpy(function->name, name, strlen(name) + 1);
    module->functions = function;
    return function;
}

EXPORT Result cuModuleGetFunction(Function **function, Module *module, const char *name) {
    TRY(begin_in_context(__func__));
    const EmulatedKernel *kernel = dlsym(module->library, name);
    if (!kernel)
        return refuse(NOT_FOUND, "the module has no kernel %s", name);
    if (!runs_on(kernel, setting_gpu(module->context.device).capability))
        return refuse(NO_BINARY_FOR_GPU, "%s was compiled for sm_%d", name, kernel->capability);
    lock_driver();
    *function = find_function(module, name, kernel);
    unlock_driver();
    return *function ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT Result cuFuncLoad(const Function *function) {
    return function ? begin_in_context(__func__) : INVALID_HANDLE;
}

EXPORT Result cuFuncSetAttribute(Function *function, int attribute, int value) {
    TRY(begin_in_context(__func__));
    if (attribute != FUNCTION_MAX_DYNAMIC_SHARED)
        return refuse(NOT_SUPPORTED, "function attribute %d is not modelled", attribute);
    int limit = setting_gpu(current_context()->device).shared_per_block;
    if (value < 0 || value > limit)
        return refuse(INVALID_VALUE, "%d bytes of shared memory exceed this GPU's %d", value,
                      limit);
    lock_driver();
    function->shared_limit = value;
    unlock_driver();
    return SUCCESS;
}

// ---- Launches ----

static Result read_attribute(const CudaLaunchAttribute *attribute) {
    if (launch.gpu.capability < 90)
        return refuse(NOT_SUPPORTED, "launch attribute %d needs sm_90", attribute->id);
    if (attribute->id == CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION) {
        launch.programmatic = attribute->value[0] != 0;
        return SUCCESS;
    }
    if (attribute->id != CUDA_LAUNCH_CLUSTER_DIMENSION)
        return refuse(NOT_SUPPORTED, "launch attribute %d is not modelled", attribute->id);
    unsigned size = attribute->value[0];
    if (size < 1 || size > MAX_CLUSTER || attribute->value[1] != 1 || attribute->value[2] != 1 ||
        launch.ctas % (int)size != 0)
        return refuse(INVALID_CLUSTER_SIZE, "%d CTAs cannot form clusters of %u by %u by %u",
                      launch.ctas, size, attribute->value[1], attribute->value[2]);
    launch.cluster_size = (int)size;
    return SUCCESS;
}

static Result check_config(const CudaLaunchConfig *config, const Function *function) {
    const unsigned *grid = config->grid;
    const unsigned *block = config->block;
    if (function->context_id != current_context()->id)
        return refuse(INVALID_HANDLE, "%s was loaded in another context", function->name);
    if (grid[1] != 1 || grid[2] != 1 || block[1] != 1 || block[2] != 1)
        return refuse(NOT_SUPPORTED, "only one-dimensional launches are modelled");
    if (grid[0] < 1 || grid[0] > INT_MAX || block[0] < 1 || block[0] > MAX_THREADS ||
        (int)block[0] > function->kernel->max_threads)
        return refuse(INVALID_VALUE, "%s cannot run as %u CTAs of %u threads", function->name,
                      grid[0], block[0]);
    if ((u64)grid[0] * block[0] > MOST_GRID_THREADS)
        return refuse(NOT_SUPPORTED, "the grid is too large to emulate");
    if (config->shared_bytes > (unsigned)function->shared_limit)
        return refuse(INVALID_VALUE, "%s asks for %u bytes of shared memory, and is allowed %d",
                      function->name, config->shared_bytes, function->shared_limit);
    if (function->kernel->params_bytes > MOST_PARAMS_BYTES)
        return refuse(INVALID_VALUE, "the parameters of %s are too large", function->name);
    return SUCCESS;
}

static int smaller(int a, int b) {
    return a < b ? a : b;
}

static int clusters_that_fit(void) {
    int by_shared = launch.gpu.shared_per_sm / (launch.shared_bytes + SHARED_RESERVED_PER_CTA);
    int warps = 1 + (launch.threads - 1) / WARP_SIZE;
    int by_threads = launch.gpu.threads_per_sm / WARP_SIZE / warps;
    int per_sm = smaller(smaller(by_shared, by_threads), MOST_CTAS_PER_SM);
    return per_sm * launch.gpu.sms / launch.cluster_size;
}

static Result launch_locked(const CudaLaunchConfig *config, const Function *function,
                            const void *params) {
    static _Alignas(TensorMap) char constant_memory[MOST_PARAMS_BYTES];
    memcpy(constant_memory, params, (size_t)function->kernel->params_bytes);
    launch = (Launch){
        .name = function->name,
        .kernel = function->kernel,
        .params = constant_memory,
        .gpu = setting_gpu(current_context()->device),
        .device = current_context()->device,
        .ctas = (int)config->grid[0],
        .threads = (int)config->block[0],
        .cluster_size = 1,
        .shared_bytes = (int)config->shared_bytes,
    };
    for (unsigned i = 0; i < config->attribute_count; i++)
        TRY(read_attribute(&config->attributes[i]));
    launch.clusters_that_fit = clusters_that_fit();
    if (launch.clusters_that_fit < 1)
        return refuse(LAUNCH_OUT_OF_RESOURCES, "no cluster of %s fits on this GPU", launch.name);
    return run_launch();
}

EXPORT Result cuLaunchKernelEx(const CudaLaunchConfig *config, const Function *function,
                               void **params, void **extra) {
    TRY(begin_in_context(__func__));
    const bool captures = stream_is_captured(config->stream);
    TRY(captures ? SUCCESS : check_stream(config->stream));
    if (!function)
        return INVALID_HANDLE;
    if (!params || extra)
        return refuse(NOT_SUPPORTED, "a kernel's one argument must come in `params`");
    lock_driver();
    Result result = check_config(config, function);
    if (result == SUCCESS && captures)
        result = capture_launch(config, function, params[0], function->kernel->params_bytes);
    else if (result == SUCCESS)
        result = launch_locked(config, function, params[0]);
    unlock_driver();
    return result;
}
