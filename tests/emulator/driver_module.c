// The stand-in driver's modules. A "cubin" is a shared object for the host.
#include "driver_module.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum { FUNCTION_MAX_DYNAMIC_SHARED = 8, SHARED_WITHOUT_OPT_IN = 48 * 1024 };

typedef struct Module {
    void *library;
    Context context;
    Function *functions;
    struct Module *next;
} Module;

// Never freed. The list keeps them reachable, so that a leak checker blames only the library.
static Module *modules;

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
        return refuse(INVALID_IMAGE, "the emulator cannot run a real GPU's code; to run an export "
                                     "here, make it under the emulator too");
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
