// Builds several kernels at once, on every core.
#ifndef TW_ENGINE_BUILDS_H
#define TW_ENGINE_BUILDS_H

#include "engine/kernel.h"
#include "plan/set.h"

typedef struct {
    const Blueprint *blueprint;
    Kernel *kernel; // NULL if it failed, or was never started
    tw_status status;
    tw_error error;
} Build;

// Runs on the caller's thread, between builds. False lets no more start.
typedef bool BuildWatcher(void *context, int finished, int count);

// Starts them in order. `watch` may be NULL.
void builds_run(Build *builds, int count, const Epilogue *epilogue, const char *arch,
                BuildWatcher *watch, void *context);

// Builds all of a set, or says why one failed.
tw_status builds_of_set(const SetPlan *set, const Epilogue *epilogue, const char *arch,
                        Kernel **kernels, tw_error *error);

#endif
