// Finds NVRTC's file. The dynamic loader could, but only by loading it, which takes 8 ms or more,
// and a kernel that is in the disk cache needs no more than the compiler's identity.
#include "cuda/search.h"

#include "base/file.h"
#include "base/setting.h"
#include "cuda/abi.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NEW_MAJOR = 13, OLD_MAJOR = 12, LAST_MINOR = 9 };

typedef struct {
    int major;
    int least_version;
    char name[32];            // such as libnvrtc.so.13
    const char *wheel_folder; // where NVIDIA's wheel puts it, under site-packages
    char *found;
} Search;

static bool resolve_file(const char *path, char found[PATH_MAX]) {
    struct stat status;
    return realpath(path, found) && stat(found, &status) == 0 && S_ISREG(status.st_mode);
}

void search_builtins_path(const char *library, int major, int minor, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%.*s/libnvrtc-builtins.so.%d.%d",
             (int)(strrchr(library, '/') - library), library, major, minor);
}

// A toolkit's file ends in its full version, as in libnvrtc.so.12.1.105. A wheel's does not, but
// the built-ins beside it do. If neither tells, it may be the newest.
static int minor_version(const Search *search) {
    const char *name = strrchr(search->found, '/') + 1;
    const size_t length = strlen(search->name);
    if (strncmp(name, search->name, length) == 0 && name[length] == '.')
        return (int)strtol(name + length + 1, NULL, 10);
    for (int minor = LAST_MINOR; minor >= 0; minor--) {
        char builtins[PATH_MAX];
        search_builtins_path(search->found, search->major, minor, builtins);
        if (access(builtins, F_OK) == 0)
            return minor;
    }
    return LAST_MINOR;
}

static bool try_file(Search *search, const char *path) {
    return resolve_file(path, search->found) &&
           search->major * VERSION_PER_MAJOR + minor_version(search) * VERSION_PER_MINOR >=
               search->least_version;
}

static bool try_folder(Search *search, const char *root, const char *folder) {
    char path[PATH_MAX];
    if (!root || !*root)
        return false;
    int length = snprintf(path, sizeof path, "%s/%s/%s", root, folder, search->name);
    return length < PATH_MAX && try_file(search, path);
}

// ---- Where the dynamic loader would look ----

// LD_LIBRARY_PATH, the program's run path and the system's folders.
static bool try_loader_folders(Search *search) {
    void *program = dlopen(NULL, RTLD_LAZY);
    Dl_serinfo sizes;
    if (!program || dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0)
        return false;
    Dl_serinfo *list = malloc(sizes.dls_size);
    if (!list)
        return false;
    list->dls_size = sizes.dls_size;
    list->dls_cnt = sizes.dls_cnt;
    bool found = false;
    if (dlinfo(program, RTLD_DI_SERINFO, list) == 0) {
        const Dl_serpath *folders = list->dls_serpath;
        for (unsigned i = 0; i < list->dls_cnt && !found; i++)
            found = try_folder(search, folders[i].dls_name, ".");
    }
    free(list);
    return found;
}

// In every version of its format, ldconfig's cache holds each path as a C string.
static bool try_loader_cache(Search *search) {
    Text cache = {0};
    if (file_read("/etc/ld.so.cache", &cache, NULL) != TW_OK)
        return false;
    bool found = false;
    for (size_t at = 0; at < cache.size && !found; at += strlen(cache.data + at) + 1) {
        const char *path = cache.data + at;
        if (path[0] == '/' && strcmp(strrchr(path, '/') + 1, search->name) == 0)
            found = try_file(search, path);
    }
    text_free(&cache);
    return found;
}

// PyTorch, for one, loads its own copy.
static bool try_already_loaded(Search *search) {
    void *library = dlopen(search->name, RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *map = NULL;
    if (!library)
        return false;
    bool found = dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 && try_file(search, map->l_name);
    dlclose(library);
    return found;
}

// ---- Toolkits and Python environments ----

static bool try_toolkit(Search *search, const char *root) {
    return try_folder(search, root, "lib64") || try_folder(search, root, "lib");
}

// `root` is a virtual environment, a conda environment, or a prefix such as ~/.local.
static bool try_environment(Search *search, const char *root) {
    if (!root || !*root)
        return false;
    Text pattern = {0};
    for (const char *c = root; *c; c++)
        text_printf(&pattern, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    text_add(&pattern, "/lib/python3*/*-packages");
    glob_t sites = {0};
    bool found = false;
    if (!pattern.failed && glob(pattern.data, 0, NULL, &sites) == 0) {
        for (size_t i = 0; i < sites.gl_pathc && !found; i++)
            found = try_folder(search, sites.gl_pathv[i], search->wheel_folder);
    }
    globfree(&sites);
    text_free(&pattern);
    return found || try_folder(search, root, "lib");
}

// Ends `path` just before the last `part` in it.
static bool cut_at_last(char *path, const char *part) {
    char *last = NULL;
    for (char *at = strstr(path, part); at; at = strstr(at + 1, part))
        last = at;
    if (last)
        *last = '\0';
    return last != NULL;
}

// This code may be in site-packages/tilewright/.
static bool try_beside_package(Search *search) {
    static const char anchor = 0;
    Dl_info self;
    char path[PATH_MAX];
    return dladdr(&anchor, &self) && realpath(self.dli_fname, path) &&
           strstr(path, "-packages/tilewright/") && cut_at_last(path, "/tilewright/") &&
           try_folder(search, path, search->wheel_folder);
}

// The program may be in an environment's bin/.
static bool try_beside_program(Search *search) {
    char path[PATH_MAX];
    return realpath("/proc/self/exe", path) && cut_at_last(path, "/bin/") &&
           try_environment(search, path);
}

static bool try_everywhere(int major, int least_version, char found[PATH_MAX]) {
    Search search = {.major = major,
                     .least_version = least_version,
                     .wheel_folder =
                         major == OLD_MAJOR ? "nvidia/cuda_nvrtc/lib" : "nvidia/cu13/lib"};
    search.found = found;
    snprintf(search.name, sizeof search.name, "libnvrtc.so.%d", major);
    return try_loader_folders(&search) || try_loader_cache(&search) ||
           try_toolkit(&search, getenv("CUDA_HOME")) || try_toolkit(&search, "/usr/local/cuda") ||
           try_beside_package(&search) || try_beside_program(&search) ||
           try_environment(&search, getenv("VIRTUAL_ENV")) ||
           try_environment(&search, CHECKOUT_ENVIRONMENT) || try_already_loaded(&search);
}

// A driver loads cubins from any NVRTC whose major version is no newer than its own.
static bool driver_is_old(int driver_version) {
    return driver_version != 0 && driver_version < NEW_MAJOR * VERSION_PER_MAJOR;
}

const char *search_install_command(int driver_version) {
    return driver_is_old(driver_version) ? "pip install --upgrade nvidia-cuda-nvrtc-cu12"
                                         : "pip install --upgrade 'nvidia-cuda-nvrtc==13.*'";
}

tw_status search_nvrtc(int driver_version, int least_version, char path[PATH_MAX],
                       tw_error *error) {
    const char *chosen = setting_text("TILEWRIGHT_NVRTC");
    if (chosen) {
        if (resolve_file(chosen, path))
            return TW_OK;
        return FAIL(error, TW_ERROR_MISSING,
                    "TILEWRIGHT_NVRTC is '%s', which is not a file; set it to the path of "
                    "libnvrtc.so, or unset it and install NVRTC: %s",
                    chosen, search_install_command(driver_version));
    }
    // One that is too new for the driver still serves to emit code.
    bool old_first = driver_is_old(driver_version);
    if (try_everywhere(old_first ? OLD_MAJOR : NEW_MAJOR, least_version, path) ||
        try_everywhere(old_first ? NEW_MAJOR : OLD_MAJOR, least_version, path))
        return TW_OK;
    return FAIL(
        error, TW_ERROR_MISSING,
        "NVRTC %d.%d or later, the compiler for this GPU's kernels, was not found. Install it (%s) "
        "or the CUDA toolkit, or set TILEWRIGHT_NVRTC to the path of libnvrtc.so",
        least_version / VERSION_PER_MAJOR, least_version % VERSION_PER_MAJOR / VERSION_PER_MINOR,
        search_install_command(driver_version));
}
