// Orders a call with the work of libraries that do not share its stream.
//
// Such a library may still be writing an operand, and may reuse its memory or read an output as
// soon as the call returns. Some name no stream that an event could hold back, so the host waits.
#include "order.h"

bool order_wait(int device, void *stream) {
    PyObject *wait = import_name("tilewright._streams", "wait");
    PyObject *none = wait ? PyObject_CallFunction(wait, "iK", device - TW_CUDA(0),
                                                  (unsigned long long)(uintptr_t)stream)
                          : NULL;
    Py_XDECREF(wait);
    Py_XDECREF(none);
    return none != NULL;
}

// On failure it is true, and leaves an exception set.
static bool is_capturing(const Array *a) {
    if (!a->library->is_capturing)
        return false;
    PyObject *answer =
        PyObject_CallFunction(a->library->is_capturing, "i", a->tensor.device - TW_CUDA(0));
    const bool truth = answer != Py_False;
    Py_XDECREF(answer);
    return truth;
}

bool order_before(const Array *arrays, int count, void *stream, bool *is_shared) {
    const Array *a = &arrays[0];
    const int device = a->tensor.device;
    *is_shared = a->library->stream != NULL;
    for (int i = 1; i < count; i++) {
        const Library *library = arrays[i].library;
        if (library->stream == a->library->stream || arrays[i].tensor.device != device)
            continue;
        void *theirs = NULL;
        if (!library_stream(library, device, &theirs))
            return false;
        if (library->stream && theirs == stream)
            continue;
        // Nothing runs during a capture, and a wait would ruin it.
        if (is_capturing(a))
            return !PyErr_Occurred();
        *is_shared = false;
        // A library that names no stream made ours wait when it exported the array.
        if (library->stream && !order_wait(device, theirs))
            return false;
    }
    return true;
}
