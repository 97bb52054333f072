// What the entry points of the stand-in driver share: contexts, the lock and planned failures.
#ifndef TW_EMULATOR_DRIVER_H
#define TW_EMULATOR_DRIVER_H

#include <stdbool.h>

#include "result.h"
#include "runtime/driver.h"
#include "settings.h"

#define TRY(call)                \
    do {                         \
        Result result_ = (call); \
        if (result_ != SUCCESS)  \
            return result_;      \
    } while (0)

typedef struct {
    int device;
    unsigned long long id;
} Context;

// An entry point starts with one of these, given its own name.
Result begin_call(const char *name);
Result begin_in_context(const char *name);
// Null if this thread has none.
const Context *current_context(void);

// Guards the allocations and the emulated machine.
void lock_driver(void);
void unlock_driver(void);

// Also refuses a stream that is being captured, on which only launches are modelled.
Result check_stream(const void *stream);
// Whether it waits for the legacy default stream, and that for it.
bool stream_is_blocking(const void *stream);

// These fail, and ruin the captures, if those under way forbid what the call does: to allocate,
// free or wait, and to use that stream. NULL is the legacy default stream.
Result check_unsafe_call(const char *name);
Result check_implicit_wait(const void *stream);

struct Function;
// A graph has gathered a launch's arguments into the first already.
Result launch_kernel(const CudaLaunchConfig *config, const struct Function *function, void **params,
                     bool is_gathered);
bool stream_is_captured(const void *stream);
Result capture_launch(const CudaLaunchConfig *config, const struct Function *function,
                      const void *params, size_t params_bytes);

#endif
