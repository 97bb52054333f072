// Worker threads that all callers share, and each thread's scratch memory.
#ifndef TW_CPU_POOL_H
#define TW_CPU_POOL_H

#include <stddef.h>

// Calls `work` on this thread, and on as many as threads - 1 others if they come free before it
// returns here. So `work` must share itself out, and be able to do everything alone.
void pool_run(int threads, void (*work)(void *context), void *context);

// Memory aligned to a cache line that this thread keeps until it asks again or ends, or NULL.
void *pool_scratch(size_t bytes);

// One step of a busy wait. `turns` counts the steps so far; a long wait gives up the CPU.
void pool_pause(int *turns);

#endif
