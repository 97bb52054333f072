// Names and explanations of the stand-in driver's errors.
#include "result.h"

#include <stdarg.h>
#include <stdio.h>

#include "settings.h"

static _Thread_local Result explained;
static _Thread_local char explanation[512];

Result refuse(Result result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(explanation, sizeof explanation, format, arguments);
    va_end(arguments);
    fprintf(stderr, "emulator: %s\n", explanation);
    explained = result;
    return result;
}

#define RESULT_NAME(constant, code)      \
    case constant:                       \
        *name = "CUDA_ERROR_" #constant; \
        return SUCCESS;

EXPORT Result cuGetErrorName(Result result, const char **name) {
    switch (result) {
        RESULTS(RESULT_NAME)
    case SUCCESS:
        *name = "CUDA_SUCCESS";
        return SUCCESS;
    }
    *name = NULL;
    return INVALID_VALUE;
}

EXPORT Result cuGetErrorString(Result result, const char **text) {
    if (result == SUCCESS || result != explained)
        return cuGetErrorName(result, text);
    *text = explanation;
    return SUCCESS;
}
