// Work that needs more stack than a caller is asked to have.
#ifndef TW_BASE_STACK_H
#define TW_BASE_STACK_H

#include "base/error.h"

// Runs `work` on a thread with a large stack, waits for it, and returns its status.
tw_status on_large_stack(tw_status (*work)(void *context), void *context, tw_error *error);

#endif
