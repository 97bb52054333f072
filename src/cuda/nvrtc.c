// Loads NVRTC at the first compile, and compiles with it.
#include "cuda/nvrtc.h"

#include "cuda/loader.h"
#include "cuda/search.h"
#include "cuda/symbols.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char *const OPTIONS[] = {
    "--minimal",
    "--fmad=false", // so that every variant rounds alike
    "--ptxas-options=-v",
    "--diag-suppress=177", // "declared but never referenced": a variant uses only some of device/
};

enum {
    OPTION_COUNT = sizeof OPTIONS / sizeof *OPTIONS,
    // From this version NVRTC has a cache of its own, which starts the driver and hides the report.
    OWN_CACHE_VERSION = 12090,
};

// The outcome of a step that is taken once.
typedef struct {
    bool taken;
    tw_status status;
    tw_error error;
} Step;

// The NVRTC for the architectures that need one of at least this version.
typedef struct {
    const char *arches; // NULL for all the rest
    int least_version;
    int driver_version;
    int version;
    Step finding;
    Step loading;
    char path[PATH_MAX];
    struct stat file;
    NvrtcFunctions nvrtc;
} Compiler;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Compiler compilers[] = {
    {.least_version = 13000, .arches = "sm_110"},
    {.least_version = 12090, .arches = "sm_103 sm_121"},
    {.least_version = 12080, .arches = "sm_100 sm_120"},
    {.least_version = OLDEST_CUDA_VERSION},
};

static Compiler *compiler_for(const char *arch) {
    Compiler *compiler = compilers;
    while (compiler->arches && !strstr(compiler->arches, arch))
        compiler++;
    return compiler;
}

static tw_status take_step(Compiler *compiler, Step *step,
                           tw_status (*action)(Compiler *, tw_error *), tw_error *error) {
    pthread_mutex_lock(&lock);
    if (!step->taken)
        step->status = action(compiler, &step->error);
    step->taken = true;
    pthread_mutex_unlock(&lock);
    if (step->status != TW_OK && error)
        *error = step->error;
    return step->status;
}

static tw_status find(Compiler *compiler, tw_error *error) {
    compiler->driver_version = loader_driver_version();
    TRY(search_nvrtc(compiler->driver_version, compiler->least_version, compiler->path, error));
    if (stat(compiler->path, &compiler->file) != 0)
        return FAIL(error, TW_ERROR_MISSING, "cannot read '%s'", compiler->path);
    return TW_OK;
}

static tw_status unusable(const Compiler *compiler, const char *reason, tw_error *error) {
    return FAIL(error, TW_ERROR_MISSING,
                "cannot use the NVRTC at '%s': %s. Install another (%s), and if need be set "
                "TILEWRIGHT_NVRTC to its path",
                compiler->path, reason, search_install_command(compiler->driver_version));
}

// NVRTC opens its built-ins by name, which fails outside the loader's path unless they are loaded.
static void load_builtins(const char *library_path, int major, int minor) {
    char path[PATH_MAX];
    search_builtins_path(library_path, major, minor, path);
    dlopen(path, RTLD_NOW);
}

static tw_status load(Compiler *compiler, tw_error *error) {
    void *library = dlopen(compiler->path, RTLD_NOW);
    if (!library)
        return unusable(compiler, dlerror(), error);
#define SYMBOL(name, ...) {#name, &compiler->nvrtc.name},
    const Symbol symbols[] = {NVRTC_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    if (symbols_resolve(library, symbols, sizeof symbols / sizeof *symbols))
        return unusable(compiler, "it lacks NVRTC's functions", error);
    int major = 0;
    int minor = 0;
    compiler->nvrtc.nvrtcVersion(&major, &minor);
    compiler->version = major * VERSION_PER_MAJOR + minor * VERSION_PER_MINOR;
    if (compiler->version < OLDEST_CUDA_VERSION)
        return unusable(compiler, "it is older than 12.4", error);
    load_builtins(compiler->path, major, minor);
    log_line("loaded NVRTC %d.%d from %s", major, minor, compiler->path);
    return TW_OK;
}

tw_status nvrtc_identity(const char *arch, Text *identity, tw_error *error) {
    Compiler *compiler = compiler_for(arch);
    TRY(take_step(compiler, &compiler->finding, find, error));
    const struct stat *file = &compiler->file;
    // nvrtcVersion would not do: it leaves out the patch level.
    text_printf(identity, "%s %lld %lld.%09ld %s", compiler->path, (long long)file->st_size,
                (long long)file->st_mtim.tv_sec, file->st_mtim.tv_nsec, arch);
    for (int i = 0; i < OPTION_COUNT; i++)
        text_printf(identity, " %s", OPTIONS[i]);
    text_add(identity, "\n");
    return text_check(identity, error);
}

// Adds one of a program's products to `text`. A string loses its closing NUL.
static bool fetch(NvrtcProgram program, unsigned (*get_size)(NvrtcProgram, size_t *),
                  unsigned (*get)(NvrtcProgram, char *), bool is_string, Text *text) {
    size_t size = 0;
    if (get_size(program, &size) != 0 || size == 0)
        return false;
    char *bytes = malloc(size);
    bool fetched = bytes && get(program, bytes) == 0;
    if (fetched)
        text_add_bytes(text, bytes, is_string ? strnlen(bytes, size) : size);
    free(bytes);
    return fetched;
}

static void log_report(const char *report) {
    for (const char *line = report; *line; line = next_line(line))
        if (*line != '\n')
            log_line("%.*s", (int)strcspn(line, "\n"), line);
}

// Warnings may come first, and a message has room for only a few lines.
static const char *first_error_line(const char *report) {
    const char *line = strstr(report, "error");
    if (!line)
        return report;
    while (line > report && line[-1] != '\n')
        line--;
    return line;
}

static tw_status check(unsigned result, const char *name, const char *arch, const char *report,
                       tw_error *error) {
    if (result == 0)
        return TW_OK;
    if (result == COMPILER_OUT_OF_MEMORY)
        return FAIL(error, TW_ERROR_MEMORY, "NVRTC ran out of memory compiling %s", name);
    if (result == COMPILER_BUILTINS_FAILURE)
        return unusable(compiler_for(arch), "libnvrtc-builtins is not beside it", error);
    if (result == COMPILER_INVALID_OPTION && strstr(report, "--gpu-architecture")) {
        char reason[64];
        snprintf(reason, sizeof reason, "it cannot compile for %s", arch);
        return unusable(compiler_for(arch), reason, error);
    }
    return FAIL(error, TW_ERROR_CUDA, "NVRTC failed to compile %s (code %u):\n%s", name, result,
                first_error_line(report));
}

static tw_status compile_program(const Compiler *compiler, NvrtcProgram program, const char *name,
                                 const char *arch, tw_error *error) {
    const NvrtcFunctions *nvrtc = &compiler->nvrtc;
    char arch_option[64];
    snprintf(arch_option, sizeof arch_option, "--gpu-architecture=%s", arch);
    const char *options[OPTION_COUNT + 2] = {arch_option};
    int count = 1;
    for (int i = 0; i < OPTION_COUNT; i++)
        options[count++] = OPTIONS[i];
    if (compiler->version >= OWN_CACHE_VERSION)
        options[count++] = "--no-cache";
    unsigned result = nvrtc->nvrtcCompileProgram(program, count, options);

    Text log = {0};
    fetch(program, nvrtc->nvrtcGetProgramLogSize, nvrtc->nvrtcGetProgramLog, true, &log);
    const char *report = log.data ? log.data : "";
    if (log_level() > 1)
        log_report(report);
    tw_status status = check(result, name, arch, report, error);
    text_free(&log);
    return status;
}

static tw_status fetch_binary(const NvrtcFunctions *nvrtc, NvrtcProgram program, tw_format format,
                              Text *binary, tw_error *error) {
    bool fetched =
        format == TW_FORMAT_PTX
            ? fetch(program, nvrtc->nvrtcGetPTXSize, nvrtc->nvrtcGetPTX, true, binary)
            : fetch(program, nvrtc->nvrtcGetCUBINSize, nvrtc->nvrtcGetCUBIN, false, binary);
    if (!fetched)
        return FAIL(error, TW_ERROR_CUDA, "NVRTC compiled the kernel but gave no code");
    return text_check(binary, error);
}

tw_status nvrtc_compile(const char *name, const char *source, const char *arch, tw_format format,
                        Text *binary, tw_error *error) {
    Compiler *compiler = compiler_for(arch);
    TRY(take_step(compiler, &compiler->finding, find, error));
    TRY(take_step(compiler, &compiler->loading, load, error));
    const NvrtcFunctions *nvrtc = &compiler->nvrtc;
    NvrtcProgram program = NULL;
    unsigned result = nvrtc->nvrtcCreateProgram(&program, source, name, 0, NULL, NULL);
    TRY(check(result, name, arch, "", error));
    tw_status status = compile_program(compiler, program, name, arch, error);
    if (status == TW_OK)
        status = fetch_binary(nvrtc, program, format, binary, error);
    nvrtc->nvrtcDestroyProgram(&program);
    return status;
}
