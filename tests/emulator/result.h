// The CUresult codes that the stand-in driver returns, and the words that go with them.
#ifndef TW_EMULATOR_RESULT_H
#define TW_EMULATOR_RESULT_H

#define RESULTS(X)                     \
    X(INVALID_VALUE, 1)                \
    X(OUT_OF_MEMORY, 2)                \
    X(NOT_INITIALIZED, 3)              \
    X(NO_DEVICE, 100)                  \
    X(INVALID_DEVICE, 101)             \
    X(INVALID_IMAGE, 200)              \
    X(INVALID_CONTEXT, 201)            \
    X(NO_BINARY_FOR_GPU, 209)          \
    X(INVALID_HANDLE, 400)             \
    X(NOT_FOUND, 500)                  \
    X(ILLEGAL_ADDRESS, 700)            \
    X(LAUNCH_OUT_OF_RESOURCES, 701)    \
    X(LAUNCH_TIMEOUT, 702)             \
    X(ILLEGAL_INSTRUCTION, 715)        \
    X(MISALIGNED_ADDRESS, 716)         \
    X(LAUNCH_FAILED, 719)              \
    X(NOT_SUPPORTED, 801)              \
    X(STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(STREAM_CAPTURE_INVALIDATED, 901) \
    X(STREAM_CAPTURE_IMPLICIT, 906)    \
    X(INVALID_CLUSTER_SIZE, 912)       \
    X(UNKNOWN, 999)

#define RESULT_CONSTANT(name, code) name = (code),
typedef enum { SUCCESS, RESULTS(RESULT_CONSTANT) } Result;

// Prints why a call fails, keeps that for this thread's cuGetErrorString, and returns `result`.
Result refuse(Result result, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
