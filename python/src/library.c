// The array libraries: which one an array belongs to, and its stream.
#include "library.h"

#include "torch_tensor.h"

static PyObject *find_library;    // type -> tilewright._arrays.Library
static PyObject *find_dtype;      // any spelling of a dtype -> tw_dtype
static PyObject *library_by_type; // capsules of Library

static bool tell_dtypes(void) {
    static const DtypeInfo ROWS[] = {EACH_DTYPE(DTYPE_ROW)};
    PyObject *add = import_name("tilewright._dtypes", "add_dtype");
    for (const DtypeInfo *row = &ROWS[TW_F64]; row < ROWS + DTYPE_COUNT && !PyErr_Occurred(); row++)
        Py_XDECREF(PyObject_CallFunction(add, "ssi", row->name, row->long_name, row->in_numpy));
    Py_XDECREF(add);
    return !PyErr_Occurred();
}

bool library_init(void) {
    library_by_type = tell_dtypes() ? PyDict_New() : NULL;
    find_library = library_by_type ? import_name("tilewright._arrays", "library_of") : NULL;
    find_dtype = find_library ? import_name("tilewright._dtypes", "dtype_code") : NULL;
    return find_dtype != NULL;
}

// Does nothing once an error is set, so that a run of these needs one check.
static PyObject *field(PyObject *record, const char *name) {
    PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(record, name);
    if (value != Py_None)
        return value;
    Py_DECREF(value);
    return NULL;
}

static bool unpack(PyObject *record, Library *library) {
    PyObject *kind = field(record, "kind");
    PyObject *is_immutable = field(record, "is_immutable");
    PyObject *exchange = field(record, "exchange");
    PyObject *extension = field(record, "extension");
    library->export = field(record, "export");
    library->empty = field(record, "empty");
    library->stream = field(record, "stream");
    library->is_capturing = field(record, "is_capturing");
    library->workspace = field(record, "workspace");
    library->dtypes = field(record, "dtypes");
    library->quick_empty_cpu = field(record, "quick_empty_cpu");
    library->quick_empty_cuda = field(record, "quick_empty_cuda");
    library->current_device = field(record, "current_device");
    library->address = field(record, "address");
    library->is_negated = field(record, "is_negated");
    library->grad_enabled = field(record, "grad_enabled");
    library->forward_ad = field(record, "forward_ad");
    library->has_tangent = field(record, "has_tangent");
    library->storage_offset = field(record, "storage_offset");
    library->mark_written = field(record, "mark_written");
    library->kind = kind ? (LibraryKind)PyLong_AsLong(kind) : LIBRARY_NONE;
    library->is_immutable = is_immutable == Py_True;
    library->exchange = NULL;
    if (exchange && PyCapsule_IsValid(exchange, "dlpack_exchange_api")) {
        const DlExchangeTable *table = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
        if (table->version.major == DL_MAJOR_VERSION && table->borrow && table->current_stream)
            library->exchange = table;
    }
    const char *path = extension ? PyBytes_AsString(extension) : NULL;
    library->may_be_plain = path && torch_tensor_init(path);
    Py_XDECREF(extension);
    Py_XDECREF(kind);
    Py_XDECREF(is_immutable);
    Py_XDECREF(exchange);
    return !PyErr_Occurred();
}

static const Library *remember(PyObject *type) {
    PyObject *record = PyObject_CallFunctionObjArgs(find_library, type, NULL);
    if (!record)
        return NULL;
    Library *library = PyMem_Malloc(sizeof(Library));
    if (!library)
        PyErr_NoMemory();
    bool ok = library && unpack(record, library);
    PyObject *capsule = ok ? PyCapsule_New(library, NULL, NULL) : NULL;
    ok = capsule && PyDict_SetItem(library_by_type, type, capsule) == 0;
    Py_XDECREF(capsule);
    Py_DECREF(record);
    if (ok)
        return library;
    PyMem_Free(library);
    return NULL;
}

static const Library *library_of_type(PyObject *type) {
    PyObject *capsule = PyDict_GetItemWithError(library_by_type, type);
    if (capsule)
        return PyCapsule_GetPointer(capsule, NULL);
    return PyErr_Occurred() ? NULL : remember(type);
}

const Library *library_of(PyObject *object) {
    // A call's arrays are mostly of one type. The GIL guards these, and the dict keeps the type.
    static PyObject *last_type;
    static const Library *last_library;
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (type == last_type)
        return last_library;
    const Library *library = library_of_type(type);
    if (library) {
        last_type = type;
        last_library = library;
    }
    return library;
}

bool library_stream(const Library *library, int device, void **stream) {
    if (device == TW_CPU || !library->stream)
        return true;
    if (library->exchange)
        return library->exchange->current_stream(DL_CUDA, device - TW_CUDA(0), stream) == 0;
    PyObject *index = PyLong_FromLong(device - TW_CUDA(0));
    PyObject *handle = index ? PyObject_CallFunctionObjArgs(library->stream, index, NULL) : NULL;
    Py_XDECREF(index);
    if (!handle)
        return false;
    *stream = PyLong_AsVoidPtr(handle);
    Py_DECREF(handle);
    return !PyErr_Occurred();
}

bool library_mark_written(const Library *library, PyObject *array) {
    if (!library->mark_written)
        return true;
    PyObject *arrays = PyTuple_Pack(1, array);
    PyObject *none =
        arrays ? PyObject_CallFunctionObjArgs(library->mark_written, arrays, NULL) : NULL;
    Py_XDECREF(arrays);
    Py_XDECREF(none);
    return none != NULL;
}

bool dtype_from_object(PyObject *object, const char *name, tw_dtype *dtype) {
    PyObject *code = PyObject_CallFunctionObjArgs(find_dtype, object, NULL);
    if (!code) {
        bool is_misspelt = PyErr_ExceptionMatches(PyExc_ValueError);
        return raise_error(is_misspelt ? TW_ERROR_VALUE : TW_ERROR_TYPE, "'%s'", name);
    }
    *dtype = (tw_dtype)PyLong_AsLong(code);
    Py_DECREF(code);
    return true;
}
