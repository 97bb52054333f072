// Writes each launch to the file that TILEWRIGHT_EMULATOR_LOG names, in a form that is the same on
// every run, so that two builds of the library can be compared.
#include "launch_log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/params.h"
#include "machine.h"
#include "memory.h"

static bool has_token(const char *name) {
    return !strstr(name, "_repack") && !strstr(name, "_draft") && !strstr(name, "_reduce");
}

// An address is given as the size of its allocation and its offset in that.
static void log_word(FILE *log, size_t at, u64 word) {
    const Allocation *allocation = memory_find((const void *)(uintptr_t)word, 1);
    if (allocation)
        fprintf(log, "  %zu: byte %zu of %zu\n", at, (size_t)(word - (uintptr_t)allocation->start),
                allocation->bytes);
    else if (at == offsetof(Params, token) && has_token(launch.name))
        fprintf(log, "  %zu: a token\n", at);
    else
        fprintf(log, "  %zu: %llx\n", at, word);
}

bool log_launch(void) {
    const char *path = getenv("TILEWRIGHT_EMULATOR_LOG");
    FILE *log = path ? fopen(path, "ae") : NULL;
    if (!log)
        return false;
    fprintf(log, "%s: %d CTAs of %d threads, in clusters of %d, with %d bytes shared%s\n",
            launch.name, launch.ctas, launch.threads, launch.cluster_size, launch.shared_bytes,
            launch.programmatic ? ", started early" : "");
    for (size_t at = 0; at < (size_t)launch.kernel->params_bytes; at += sizeof(u64)) {
        u64 word = 0;
        memcpy(&word, (const char *)launch.params + at, sizeof word);
        if (word != 0)
            log_word(log, at, word);
    }
    return fclose(log) == 0;
}
