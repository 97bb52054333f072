// Failing with a message, and the log.
#ifndef TW_BASE_ERROR_H
#define TW_BASE_ERROR_H

#include "tilewright.h"

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

// Fills `error` unless it is NULL.
void error_set(tw_error *error, const char *format, ...) PRINTF_LIKE(2, 3);

// A macro, so that static analysis sees which status comes back.
#define FAIL(error, status, ...) (error_set(error, __VA_ARGS__), (status))

#define FAIL_MEMORY(error) FAIL(error, TW_ERROR_MEMORY, "out of memory")

#define TRY(call)                   \
    do {                            \
        tw_status status_ = (call); \
        if (status_ != TW_OK)       \
            return status_;         \
    } while (0)

// From TILEWRIGHT_LOG: 0 for "" or "0", the number if it is a larger one, and otherwise 1.
int log_level(void);

// Writes one line to stderr, unless the level is 0.
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);

#endif
