// The stand-in driver's streams and events. All work is done by the time that its call returns.
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "driver.h"

enum { LAST_DEFAULT_STREAM = 2 }; // 0, the legacy stream and the thread's own

// A handle has the id of its context, then a number, whose last bit is the stream's flag.
enum { STREAM_NUMBER_BITS = 32, NON_BLOCKING = 1 };

static uint32_t last_stream;

bool stream_is_blocking(const void *stream) {
    return !((uintptr_t)stream & NON_BLOCKING);
}

Result check_stream(const void *stream) {
    uint64_t handle = (uintptr_t)stream;
    TRY(check_implicit_wait(stream));
    if (stream_is_captured(stream))
        return refuse(NOT_SUPPORTED, "only launches can be captured");
    if (handle <= LAST_DEFAULT_STREAM || handle >> STREAM_NUMBER_BITS == current_context()->id)
        return SUCCESS;
    return refuse(INVALID_HANDLE, "stream %p is not one of the current context's", stream);
}

EXPORT Result cuStreamCreate(uint64_t *stream, unsigned flags) {
    TRY(begin_in_context(__func__));
    lock_driver();
    *stream =
        current_context()->id << STREAM_NUMBER_BITS | ++last_stream << 1 | (flags & NON_BLOCKING);
    unlock_driver();
    return SUCCESS;
}

EXPORT Result cuStreamDestroy_v2(void *stream) {
    TRY(begin_call(__func__));
    return (uintptr_t)stream > LAST_DEFAULT_STREAM ? SUCCESS : INVALID_HANDLE;
}

EXPORT Result cuStreamSynchronize(void *stream) {
    if (stream_is_captured(stream))
        return refuse(NOT_SUPPORTED, "a stream that is being captured cannot be waited for");
    TRY(check_unsafe_call(__func__));
    TRY(check_implicit_wait(stream));
    return (uintptr_t)stream > LAST_DEFAULT_STREAM ? begin_call(__func__)
                                                   : begin_in_context(__func__);
}

// ---- An event is the host's time ----

EXPORT Result cuEventCreate(struct timespec **event, unsigned flags) {
    (void)flags;
    TRY(begin_in_context(__func__));
    *event = calloc(1, sizeof **event);
    return *event ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT Result cuEventDestroy_v2(struct timespec *event) {
    TRY(begin_call(__func__));
    free(event);
    return SUCCESS;
}

EXPORT Result cuEventRecord(struct timespec *event, void *stream) {
    TRY(begin_in_context(__func__));
    TRY(check_stream(stream));
    clock_gettime(CLOCK_MONOTONIC, event);
    return SUCCESS;
}

EXPORT Result cuEventSynchronize(const struct timespec *event) {
    return event ? begin_call(__func__) : INVALID_HANDLE;
}

EXPORT Result cuEventElapsedTime(float *milliseconds, const struct timespec *start,
                                 const struct timespec *end) {
    TRY(begin_call(__func__));
    *milliseconds = (float)(end->tv_sec - start->tv_sec) * 1e3F +
                    (float)(end->tv_nsec - start->tv_nsec) * 1e-6F;
    return SUCCESS;
}
