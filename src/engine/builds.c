// Builds several kernels at once. Each thread, the caller's too, takes the next that is waiting.
#include "engine/builds.h"

#include "cpu/cores.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    Build *builds;
    int count;
    const Epilogue *epilogue;
    const char *arch;
    atomic_int next;
    atomic_int finished;
} Queue;

static bool build_next(Queue *queue) {
    const int index = atomic_fetch_add(&queue->next, 1);
    if (index >= queue->count)
        return false;
    Build *build = &queue->builds[index];
    build->status =
        kernel_get(build->blueprint, queue->epilogue, queue->arch, &build->kernel, &build->error);
    if (build->status != TW_OK)
        build->kernel = NULL;
    atomic_fetch_add(&queue->finished, 1);
    return true;
}

static void *build_rest(void *queue) {
    while (build_next(queue))
        continue;
    return NULL;
}

void builds_run(Build *builds, int count, const Epilogue *epilogue, const char *arch,
                BuildWatcher *watch, void *context) {
    Queue queue = {.builds = builds, .count = count, .epilogue = epilogue, .arch = arch};
    const int wanted = (int)min64(min64(cores_usable(), count), MAX_SET_SIZE) - 1;
    pthread_t helpers[MAX_SET_SIZE];
    int started = 0;
    while (started < wanted && pthread_create(&helpers[started], NULL, build_rest, &queue) == 0)
        started++;
    while (build_next(&queue))
        if (watch && !watch(context, queue.finished, count))
            atomic_store(&queue.next, count);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
}

tw_status builds_of_set(const SetPlan *set, const Epilogue *epilogue, const char *arch,
                        Kernel **kernels, tw_error *error) {
    Build *builds = calloc(MAX_SET_SIZE, sizeof *builds);
    if (!builds)
        return FAIL_MEMORY(error);
    for (int i = 0; i < set->count; i++)
        builds[i].blueprint = &set->blueprints[i];
    builds_run(builds, set->count, epilogue, arch, NULL, NULL);
    tw_status status = TW_OK;
    for (int i = 0; i < set->count && status == TW_OK; i++) {
        if (builds[i].status != TW_OK)
            status = FAIL(error, builds[i].status, "%s", builds[i].error.message);
        kernels[i] = builds[i].kernel;
    }
    free(builds);
    return status;
}
