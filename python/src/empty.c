// Allocates an array through the library that it will belong to.
#include "empty.h"

#include "torch_tensor.h"

enum { RECENT_SLOTS = 64, RECENT_RANK = 4 };

// What a quick allocator was called with. The tuples cost a fifth as much as the allocation.
typedef struct {
    PyObject *arguments;
    PyObject *dtype; // which `arguments` keeps
    int rank;
    int64_t shape[RECENT_RANK];
} Recent;

// Takes over `item`. On failure it releases the tuple and returns NULL.
static PyObject *put(PyObject *tuple, int position, PyObject *item) {
    if (item && PyTuple_SetItem(tuple, position, item) == 0)
        return tuple;
    Py_DECREF(tuple);
    return NULL;
}

PyObject *shape_tuple(const tw_tensor *tensor) {
    PyObject *tuple = PyTuple_New(tensor->rank);
    for (int i = 0; tuple && i < tensor->rank; i++)
        tuple = put(tuple, i, PyLong_FromLongLong(tensor->shape[i]));
    return tuple;
}

static PyObject *dense_strides_tuple(const tw_tensor *tensor) {
    PyObject *tuple = PyTuple_New(tensor->rank);
    uint64_t stride = 1;
    for (int i = tensor->rank - 1; tuple && i >= 0; i--) {
        tuple = put(tuple, i, PyLong_FromUnsignedLongLong(stride));
        stride *= tensor->shape[i] > 1 ? (uint64_t)tensor->shape[i] : 1;
    }
    return tuple;
}

static PyObject *make_arguments(const Library *library, const tw_tensor *wanted, PyObject *dtype) {
    if (library->kind == LIBRARY_NUMPY)
        return Py_BuildValue("NO", shape_tuple(wanted), dtype);
    PyObject *shape = shape_tuple(wanted);
    PyObject *strides = shape ? dense_strides_tuple(wanted) : NULL;
    PyObject *arguments = strides ? PyTuple_Pack(3, shape, strides, dtype) : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    return arguments;
}

static PyObject *quick_arguments(const Library *library, const tw_tensor *wanted, PyObject *dtype) {
    static Recent recents[RECENT_SLOTS]; // the GIL guards them
    if (wanted->rank > RECENT_RANK)
        return make_arguments(library, wanted, dtype);
    Recent key = {NULL, dtype, wanted->rank, {0}};
    uint64_t hash = wanted->dtype;
    for (int i = 0; i < wanted->rank; i++) {
        key.shape[i] = wanted->shape[i];
        hash = (hash + (uint64_t)wanted->shape[i]) * 0x9e3779b97f4a7c15;
    }
    Recent *recent = &recents[(hash >> 48) % RECENT_SLOTS];
    if (recent->dtype == dtype && recent->rank == key.rank &&
        memcmp(recent->shape, key.shape, sizeof key.shape) == 0)
        return Py_NewRef(recent->arguments);
    key.arguments = make_arguments(library, wanted, dtype);
    if (key.arguments) {
        Py_XDECREF(recent->arguments);
        *recent = key;
    }
    return Py_XNewRef(key.arguments);
}

// PyTorch's quick allocator takes no device, so it serves the current GPU only.
static PyObject *quick_allocator(const Library *library, int device) {
    if (device == TW_CPU)
        return library->quick_empty_cpu;
    if (!library->quick_empty_cuda || !library->current_device)
        return library->quick_empty_cuda;
    PyObject *current = PyObject_CallNoArgs(library->current_device);
    bool is_current = current && TW_CUDA(PyLong_AsLong(current)) == device;
    Py_XDECREF(current);
    return is_current ? library->quick_empty_cuda : NULL;
}

static PyObject *quick_empty(const Library *library, PyObject *allocator, const tw_tensor *wanted,
                             PyObject *dtype, void **data) {
    PyObject *arguments = quick_arguments(library, wanted, dtype);
    PyObject *array = arguments ? PyObject_Call(allocator, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    *data = array && library->may_be_plain ? torch_tensor_address(array) : NULL;
    if (*data || !array || !library->address)
        return array;
    PyObject *address = PyObject_CallFunctionObjArgs(library->address, array, NULL);
    *data = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    if (!*data && PyErr_Occurred())
        Py_CLEAR(array);
    return array;
}

PyObject *empty_array(const Library *library, PyObject *like, const tw_tensor *wanted,
                      void **data) {
    *data = NULL;
    PyObject *allocator = quick_allocator(library, wanted->device);
    PyObject *dtype = allocator ? PyTuple_GetItem(library->dtypes, wanted->dtype) : Py_None;
    if (PyErr_Occurred())
        return NULL;
    if (dtype != Py_None)
        return quick_empty(library, allocator, wanted, dtype, data);
    return PyObject_CallFunction(library->empty, "ONi", like, shape_tuple(wanted),
                                 (int)wanted->dtype);
}
