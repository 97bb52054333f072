// Views any library's array as a tw_tensor.
#ifndef TW_PYTHON_ARRAY_H
#define TW_PYTHON_ARRAY_H

#include "library.h"

enum { MAX_EXTENTS = 1024 };

// Room for the shapes and strides of one call. They are copied because another thread may reshape
// an array while the GIL is released.
typedef struct {
    int used;
    int64_t values[MAX_EXTENTS];
} Extents;

typedef enum {
    ARRAY_INPUT,
    ARRAY_OUTPUT, // supplied by the caller
    ARRAY_FRESH,  // just allocated, so it needs no checks
    ARRAY_EXAMPLE // only described, so it may need gradients or be read-only
} ArrayUse;

typedef struct {
    const char *name; // for messages
    ArrayUse use;
    const Library *library;
    PyObject *object; // borrowed
    PyObject *keeper; // owned, or NULL: a capsule or an array that holds the memory
    tw_tensor tensor;
} Array;

bool array_init(void);

// Fills in `tensor` and `keeper` from the other fields. `stream` is where the array will be used.
bool array_read(Array *array, void *stream, Extents *extents);

#endif
