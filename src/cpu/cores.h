// Which CPUs the process may use, and how many threads a call gets.
#ifndef TW_CPU_CORES_H
#define TW_CPU_CORES_H

#include "base/error.h"

#include <sched.h>

enum { MAX_THREADS = 256 };

// Linux refuses a mask with fewer bits than it has CPUs, and allows up to 8192 of them.
typedef struct {
    cpu_set_t sets[8192 / CPU_SETSIZE];
} CoreMask;

// The CPUs of the process, even if this thread is pinned to fewer. It is empty if Linux does not
// say.
CoreMask cores_of_process(void);

// The whole CPUs' worth of time that the process's control groups allow, at least 1, or INT64_MAX
// with no limit. `root` is put before the paths of /proc and /sys.
int64_t cores_in_quota(const char *root);

// The threads that can run at once: the process's CPUs, within its quota.
int64_t cores_usable(void);

// options->threads, else TILEWRIGHT_NUM_THREADS, else OMP_NUM_THREADS, else cores_usable().
tw_status cores_for_call(const tw_options *options, int *threads, tw_error *error);

#endif
