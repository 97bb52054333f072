// Finds the CPUs that the process may use, from affinity masks, a container's quota and settings.
#include "cpu/cores.h"

#include "base/file.h"
#include "base/setting.h"
#include "runtime/call.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// ---- Affinity ----

// Asked to bind its threads, OpenMP pins the main thread to one core as soon as it is loaded, as
// by `import torch`. After that, only its list of places says which CPUs the process was given.
static void add_openmp_places(CoreMask *mask) {
    if (!setting_text("OMP_PROC_BIND") && !setting_text("OMP_PLACES"))
        return;
    int (*count_places)(void) = NULL;
    int (*count_cpus)(int place) = NULL;
    void (*list_cpus)(int place, int *cpus) = NULL;
    *(void **)&count_places = dlsym(RTLD_DEFAULT, "omp_get_num_places");
    *(void **)&count_cpus = dlsym(RTLD_DEFAULT, "omp_get_place_num_procs");
    *(void **)&list_cpus = dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids");
    const int places = count_places && count_cpus && list_cpus ? count_places() : 0;
    for (int place = 0; place < places; place++) {
        int cpus[CPU_SETSIZE];
        const int count = count_cpus(place);
        if (count > CPU_SETSIZE)
            continue;
        list_cpus(place, cpus);
        for (int i = 0; i < count; i++)
            CPU_SET_S((size_t)cpus[i], sizeof *mask, mask->sets);
    }
}

// Linux has a mask for each thread and none for a process. The main thread's stands in for that,
// since it is the one that `taskset` sets.
CoreMask cores_of_process(void) {
    CoreMask mask = {0};
    CoreMask own = {0};
    sched_getaffinity(getpid(), sizeof mask, mask.sets);
    sched_getaffinity(0, sizeof own, own.sets);
    CPU_OR_S(sizeof mask, mask.sets, mask.sets, own.sets);
    add_openmp_places(&mask);
    return mask;
}

// ---- A container's quota ----

// A file's first number, or its second. It is 0 if there is none, as in "max 100000".
static int64_t number_in(const char *folder, const char *name, bool second) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    Text text = {0};
    if (file_read(path, &text, NULL) != TW_OK)
        return 0;
    const char *start = second ? strchr(text.data, ' ') : text.data;
    const int64_t number = start ? strtoll(start, NULL, 10) : 0;
    text_free(&text);
    return number;
}

// A group may run for `quota` microseconds in each period, and is then stopped until the next one,
// typically for tens of milliseconds. So a part of a CPU gets no thread.
static int64_t cores_of_group(const char *folder, bool is_version_1) {
    const int64_t quota = number_in(folder, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", false);
    const int64_t period = is_version_1 ? number_in(folder, "cpu.cfs_period_us", false)
                                        : number_in(folder, "cpu.max", true);
    return quota > 0 && period > 0 ? max64(quota / period, 1) : INT64_MAX;
}

// A line of /proc/self/cgroup is "number:controllers:path". Version 2 names no controllers, and
// counts only if no line of version 1 names "cpu".
static const char *find_group(char *lines, bool *is_version_1) {
    const char *group = NULL;
    for (char *line = NULL; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && !*controllers)
            group = line;
        for (const char *name = NULL; line && (name = strsep(&controllers, ","));)
            if ((*is_version_1 = strcmp(name, "cpu") == 0))
                return line;
    }
    return group;
}

int64_t cores_in_quota(const char *root) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    Text lines = {0};
    if (file_read(folder, &lines, NULL) != TW_OK)
        return INT64_MAX;
    bool is_version_1 = false;
    const char *group = find_group(lines.data, &is_version_1);
    const char *mount = is_version_1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
    snprintf(folder, sizeof folder, "%s%s%s", root, mount, group ? group : "");
    text_free(&lines);
    // Every parent limits the group too. A container often sees its own group as the mount's root,
    // under a path that does not exist, and going up finds that as well.
    int64_t cores = cores_of_group(folder, is_version_1);
    while (strlen(folder) > strlen(root) + strlen(mount)) {
        *strrchr(folder, '/') = '\0';
        cores = min64(cores, cores_of_group(folder, is_version_1));
    }
    return cores;
}

// ---- The number of threads ----

static int64_t quota;

static void find_quota(void) {
    quota = cores_in_quota("");
}

int64_t cores_usable(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_quota);
    const CoreMask mask = cores_of_process();
    const int64_t count = CPU_COUNT_S(sizeof mask, mask.sets);
    return min64(count > 0 ? count : max64(sysconf(_SC_NPROCESSORS_ONLN), 1), quota);
}

tw_status cores_for_call(const tw_options *options, int *threads, tw_error *error) {
    int64_t count = options->threads;
    const char *ours = count > 0 ? NULL : setting_text("TILEWRIGHT_NUM_THREADS");
    const char *openmp = count > 0 ? NULL : setting_text("OMP_NUM_THREADS");
    if (ours) {
        char *end = NULL;
        count = strtoll(ours, &end, 10);
        if (*end || count < 0)
            return FAIL(error, TW_ERROR_VALUE,
                        "TILEWRIGHT_NUM_THREADS is '%s', but must be a number of threads, or 0 "
                        "for one on each CPU",
                        ours);
    } else if (openmp) {
        // It may be a list, such as "4,2". It is not our setting, so a bad value is no error.
        count = strtoll(openmp, NULL, 10);
    }
    *threads = (int)min64(count > 0 ? count : cores_usable(), MAX_THREADS);
    return TW_OK;
}
