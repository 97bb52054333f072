// Failing with a message. The command uses the library's statuses: TW_ERROR_VALUE and
// TW_ERROR_TYPE are a wrong call, and any other is a failure.
#ifndef TW_CLI_STATUS_H
#define TW_CLI_STATUS_H

#include "tilewright.h"

#include <stdio.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define FAIL(error, status, ...) \
    (snprintf((error)->message, sizeof(error)->message, __VA_ARGS__), (status))
#define WRONG_CALL(error, ...) FAIL(error, TW_ERROR_VALUE, __VA_ARGS__)
#define FAIL_MEMORY(error) FAIL(error, TW_ERROR_MEMORY, "out of memory")

// Has no value of its own, and returns from the function that uses it.
#define TRY(call)                  \
    do {                           \
        tw_status tried_ = (call); \
        if (tried_ != TW_OK)       \
            return tried_;         \
    } while (0)

#endif
