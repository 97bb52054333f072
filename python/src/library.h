// The array libraries: which one an array belongs to, and its stream.
#ifndef TW_PYTHON_LIBRARY_H
#define TW_PYTHON_LIBRARY_H

#include "device/dtypes.h"
#include "dlpack.h"
#include "errors.h"

typedef enum {
    LIBRARY_NONE,
    LIBRARY_NUMPY,
    LIBRARY_TORCH,
    LIBRARY_OTHER,
    LIBRARY_PACKED
} LibraryKind;

// A tilewright._arrays.Library, unpacked. The fields are documented there; None becomes NULL.
typedef struct {
    LibraryKind kind;
    bool may_be_plain; // see torch_tensor.h
    bool is_immutable;
    const DlExchangeTable *exchange;
    PyObject *export;
    PyObject *empty;
    PyObject *stream;
    PyObject *is_capturing;
    PyObject *workspace;
    PyObject *dtypes;
    PyObject *quick_empty_cpu;
    PyObject *quick_empty_cuda;
    PyObject *current_device;
    PyObject *address;
    PyObject *is_negated;
    PyObject *grad_enabled;
    PyObject *forward_ad;
    PyObject *has_tangent;
    PyObject *storage_offset;
    PyObject *mark_written;
} Library;

bool library_init(void);

// The library of an object's type, which lasts as long as the process. Its kind is LIBRARY_NONE
// for what is not an array.
const Library *library_of(PyObject *object);

// The stream on which the library now queues work for a GPU.
bool library_stream(const Library *library, int device, void **stream);

// Tells the library that an array was written behind its back.
bool library_mark_written(const Library *library, PyObject *array);

// Reads a dtype given as a name, or as any library's dtype object. Errors speak of `name`.
bool dtype_from_object(PyObject *object, const char *name, tw_dtype *dtype);

#endif
