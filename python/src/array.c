// Views any library's array as a tw_tensor, by the quickest route that the library offers.
#include "array.h"

#include "torch_tensor.h"

// The start of an ndarray, which is part of the ABI of NumPy 1 and 2. Unlike DLPack there, it
// admits ml_dtypes' types, and reading it allocates nothing.
typedef struct {
    PyObject header;
    void *data;
    int rank;
    const Py_intptr_t *shape;
    const Py_intptr_t *strides; // in bytes
    PyObject *base;
    PyObject *dtype;
    int flags; // the sign bit marks a broadcast view, whose writability is deprecated
} NumpyArray;

enum { NUMPY_WRITEABLE = 0x400 };

#define DL_ROW(NAME, name, long_name, bits, dlpack, ...) [NAME] = {dlpack, bits},
static const struct {
    uint8_t code;
    uint8_t bits;
} DL_DTYPES[] = {EACH_DTYPE(DL_ROW)};

static PyObject *dtype_name;
static PyObject *requires_grad_name;
static PyObject *dual_level_name;
static PyObject *no_dual_level;
static PyObject *data_name;
static PyObject *coding_name;
static PyObject *shape_name;

bool array_init(void) {
    dtype_name = PyUnicode_InternFromString("dtype");
    requires_grad_name = PyUnicode_InternFromString("requires_grad");
    dual_level_name = PyUnicode_InternFromString("_current_level");
    no_dual_level = PyLong_FromLong(-1);
    data_name = PyUnicode_InternFromString("data");
    coding_name = PyUnicode_InternFromString("coding");
    shape_name = PyUnicode_InternFromString("shape");
    return !PyErr_Occurred();
}

// Gives the tensor its rank, and returns room for its shape followed by its strides.
static int64_t *reserve(Array *array, Py_ssize_t rank, Extents *extents) {
    if (rank < 0 || rank > (MAX_EXTENTS - extents->used) / 2) {
        raise_error(TW_ERROR_VALUE, "'%s' has too many dimensions", array->name);
        return NULL;
    }
    int64_t *room = extents->values + extents->used;
    extents->used += 2 * (int)rank;
    array->tensor.rank = (int32_t)rank;
    array->tensor.shape = room;
    array->tensor.strides = room + rank;
    return room;
}

static bool copy_extents(Array *array, int rank, const int64_t *shape, const int64_t *strides,
                         Extents *extents) {
    int64_t *room = reserve(array, rank, extents);
    if (!room)
        return false;
    for (int i = 0; i < rank; i++) {
        room[i] = shape[i];
        room[rank + i] = strides ? strides[i] : 0;
    }
    if (!strides)
        array->tensor.strides = NULL;
    return true;
}

static bool check_writable(const Array *array, bool writable) {
    if (writable || array->use == ARRAY_INPUT || array->use == ARRAY_EXAMPLE)
        return true;
    return raise_error(TW_ERROR_VALUE, "the output '%s' is read-only", array->name);
}

static bool strides_to_elements(const Array *array, int64_t *strides) {
    int64_t size = DL_DTYPES[array->tensor.dtype].bits / 8;
    int shift = __builtin_ctzll((uint64_t)size); // dividing would be slow
    for (int i = 0; i < array->tensor.rank; i++) {
        if (array->tensor.shape[i] > 1 && (strides[i] & (size - 1)) != 0)
            return raise_error(TW_ERROR_VALUE,
                               "'%s' has a stride of %lld bytes, which is not a whole number of "
                               "elements; pass a copy",
                               array->name, (long long)strides[i]);
        strides[i] >>= shift;
    }
    return true;
}

// ---- DLPack ----

static bool refuse_dtype(const Array *array) {
    PyObject *dtype = PyObject_GetAttr(array->object, dtype_name);
    PyErr_Clear();
    raise_error(TW_ERROR_TYPE, "'%s': dtype %S is not one of " DTYPE_NAMES("and"), array->name,
                dtype ? dtype : Py_None);
    Py_XDECREF(dtype);
    return false;
}

static bool from_dlpack(Array *array, const DlTensor *view, Extents *extents) {
    tw_tensor *tensor = &array->tensor;
    tensor->dtype = TW_DTYPE_DEFAULT;
    for (int dtype = TW_F64; dtype < DTYPE_COUNT && !tensor->dtype; dtype++)
        if (DL_DTYPES[dtype].code == view->code && DL_DTYPES[dtype].bits == view->bits)
            tensor->dtype = (tw_dtype)dtype;
    if (!tensor->dtype || view->lanes != 1)
        return refuse_dtype(array);

    if (view->device_type == DL_CUDA || view->device_type == DL_CUDA_MANAGED)
        tensor->device = TW_CUDA(view->device_index);
    else if (view->device_type == DL_CPU || view->device_type == DL_CUDA_HOST)
        tensor->device = TW_CPU;
    else
        return raise_error(TW_ERROR_UNSUPPORTED, "'%s' is on neither the CPU nor a CUDA device",
                           array->name);

    tensor->data = view->data ? (char *)view->data + view->byte_offset : NULL;
    return copy_extents(array, view->rank, view->shape, view->strides, extents);
}

// The capsule stays unconsumed, so its own destructor frees the tensor.
static bool from_capsule(Array *array, PyObject *capsule, Extents *extents) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return from_dlpack(array, PyCapsule_GetPointer(capsule, "dltensor"), extents);
    const DlVersionedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!managed || managed->version.major != DL_MAJOR_VERSION)
        return raise_error(TW_ERROR_TYPE, "'%s' did not export a DLPack 1 tensor", array->name);
    return check_writable(array, !(managed->flags & (DL_FLAG_READ_ONLY | DL_FLAG_COPIED))) &&
           from_dlpack(array, &managed->tensor, extents);
}

// ---- Library.export ----

static bool from_description(Array *array, PyObject *description, Extents *extents) {
    PyObject *address;
    PyObject *dtype;
    PyObject *shape;
    PyObject *strides;
    if (!PyArg_ParseTuple(description, "OOO!O!i", &address, &dtype, &PyTuple_Type, &shape,
                          &PyTuple_Type, &strides, &array->tensor.device) ||
        !dtype_from_object(dtype, array->name, &array->tensor.dtype))
        return false;
    Py_ssize_t rank = PyTuple_Size(shape);
    int64_t *room = reserve(array, rank, extents);
    if (!room)
        return false;
    array->tensor.data = PyLong_AsVoidPtr(address);
    for (Py_ssize_t i = 0; i < rank; i++) {
        room[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
        room[rank + i] = PyLong_AsLongLong(PyTuple_GetItem(strides, i));
    }
    return !PyErr_Occurred() && strides_to_elements(array, room + rank);
}

static bool read_exported(Array *array, PyObject *object, void *stream, Extents *extents) {
    if (array->library->is_immutable && array->use == ARRAY_OUTPUT)
        return raise_error(TW_ERROR_VALUE, "the output '%s' is immutable; leave it out",
                           array->name);
    PyObject *exported = PyObject_CallFunction(array->library->export, "OK", object,
                                               (unsigned long long)(uintptr_t)stream);
    if (!exported)
        return raise_error(TW_ERROR_TYPE, "'%s' cannot be read", array->name);
    if (!PyTuple_Check(exported)) {
        array->keeper = exported;
        return from_capsule(array, exported, extents);
    }
    bool ok = from_description(array, exported, extents);
    Py_DECREF(exported);
    return ok;
}

// ---- NumPy ----

// NumPy has one object for each of its usual dtypes, which saves a call.
static bool read_numpy_dtype(Array *array, PyObject *dtype) {
    for (int code = TW_F64; dtype != Py_None && code < DTYPE_COUNT; code++) {
        if (PyTuple_GetItem(array->library->dtypes, code) == dtype) {
            array->tensor.dtype = (tw_dtype)code;
            return true;
        }
    }
    return dtype_from_object(dtype, array->name, &array->tensor.dtype);
}

static bool read_numpy(Array *array, Extents *extents) {
    const NumpyArray *view = (const NumpyArray *)array->object;
    // The extra reference also makes ndarray.resize refuse to move the memory.
    array->keeper = Py_NewRef(array->object);
    PyObject *dtype = Py_NewRef(view->dtype);
    bool ok = read_numpy_dtype(array, dtype);
    Py_DECREF(dtype);
    int64_t *room = ok ? reserve(array, view->rank, extents) : NULL;
    if (!room)
        return false;
    for (int i = 0; i < view->rank; i++) {
        room[i] = view->shape[i];
        room[view->rank + i] = view->strides[i];
    }
    array->tensor.data = view->data;
    array->tensor.device = TW_CPU;
    return check_writable(array, view->flags > 0 && (view->flags & NUMPY_WRITEABLE)) &&
           strides_to_elements(array, room + view->rank);
}

// ---- PyTorch ----

// Releases `value`. A NULL is false, and leaves its error set.
static bool is_true(PyObject *value) {
    bool truth = value == Py_True;
    Py_XDECREF(value);
    return truth;
}

// Python has one object for -1. Were it another, this would cost only time.
static bool may_have_tangents(const Library *library) {
    return PyDict_GetItemWithError(library->forward_ad, dual_level_name) != no_dual_level;
}

// The exchange table says nothing of derivatives, nor of a sign that is still to be applied.
static bool check_torch(Array *array) {
    if (is_true(PyObject_GetAttr(array->object, requires_grad_name)) &&
        is_true(PyObject_CallNoArgs(array->library->grad_enabled)))
        return raise_error(TW_ERROR_VALUE,
                           "'%s' requires a gradient, which tilewright.matmul does not record; "
                           "use tilewright.torch, detach it, or call under torch.no_grad()",
                           array->name);
    if (!PyErr_Occurred() && may_have_tangents(array->library) &&
        is_true(PyObject_CallFunctionObjArgs(array->library->has_tangent, array->object, NULL)))
        return raise_error(TW_ERROR_VALUE,
                           "'%s' is a dual tensor, whose tangent tilewright.matmul would drop; "
                           "use tilewright.torch, or detach it",
                           array->name);
    if (!PyErr_Occurred() &&
        is_true(PyObject_CallFunctionObjArgs(array->library->is_negated, array->object, NULL))) {
        if (array->use == ARRAY_OUTPUT)
            return raise_error(TW_ERROR_VALUE, "the output '%s' is a lazily negated view",
                               array->name);
        array->keeper = PyObject_CallMethod(array->object, "resolve_neg", NULL);
    }
    return !PyErr_Occurred();
}

// PyTorch adds a view's offset even to the null address of storage that was resized to nothing.
static bool forget_freed_data(Array *array, PyObject *object) {
    PyObject *offset = PyObject_CallFunctionObjArgs(array->library->storage_offset, object, NULL);
    if (!offset)
        return false;
    tw_tensor *tensor = &array->tensor;
    if ((uintptr_t)tensor->data == PyLong_AsSize_t(offset) * (DL_DTYPES[tensor->dtype].bits / 8))
        tensor->data = NULL;
    Py_DECREF(offset);
    return !PyErr_Occurred();
}

static bool borrow_torch(Array *array, PyObject *object, Extents *extents) {
    if (!array->library->exchange)
        return read_exported(array, object, NULL, extents);
    DlTensor view;
    if (array->library->exchange->borrow(object, &view) != 0)
        return raise_error(TW_ERROR_TYPE, "'%s' cannot be read", array->name);
    return from_dlpack(array, &view, extents);
}

static bool ask_torch(Array *array, Extents *extents) {
    const bool is_checked = array->use == ARRAY_INPUT || array->use == ARRAY_OUTPUT;
    if (is_checked && !check_torch(array))
        return false;
    PyObject *object = array->keeper ? array->keeper : array->object;
    if (!borrow_torch(array, object, extents) || (is_checked && !forget_freed_data(array, object)))
        return false;
    if (array->library->may_be_plain && array->library->exchange && is_checked && !array->keeper)
        torch_tensor_learn(object, &array->tensor, DL_DTYPES[array->tensor.dtype].bits / 8);
    return true;
}

static bool read_torch(Array *array, Extents *extents) {
    tw_tensor *tensor = &array->tensor;
    if (!array->library->may_be_plain || !torch_tensor_read(array->object, tensor) ||
        (torch_tensor_is_known_to_autograd(array->object) && may_have_tangents(array->library)))
        return ask_torch(array, extents);
    return copy_extents(array, tensor->rank, tensor->shape, tensor->strides, extents);
}

// ---- tilewright.Packed ----

// Gives the tensor of bytes the dtype and the shape of the weights that they hold.
static bool describe_packed(Array *array, PyObject *packed, Extents *extents) {
    tw_tensor *tensor = &array->tensor;
    const bool is_dense = tensor->rank == 1 && tensor->dtype == TW_U8 &&
                          (!tensor->strides || tensor->strides[0] == 1 || tensor->shape[0] <= 1);
    const int64_t bytes = is_dense ? tensor->shape[0] : -1;
    PyObject *coding = PyObject_GetAttr(packed, coding_name);
    PyObject *shape = coding ? PyObject_GetAttr(packed, shape_name) : NULL;
    int64_t *room = shape ? reserve(array, PyTuple_Size(shape), extents) : NULL;
    for (int i = 0; room && i < tensor->rank && !PyErr_Occurred(); i++)
        room[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    tensor->dtype = PyErr_Occurred() ? 0 : (tw_dtype)PyLong_AsLong(coding);
    tensor->strides = NULL;
    Py_XDECREF(coding);
    Py_XDECREF(shape);
    if (PyErr_Occurred() || (int64_t)tw_packed_size(tensor) != bytes)
        return raise_error(TW_ERROR_VALUE, "'%s' is not a packed weight as tilewright.pack made it",
                           array->name);
    return true;
}

// The array becomes the packed weight's bytes, which that keeps alive.
static bool read_packed(Array *array, void *stream, Extents *extents) {
    PyObject *packed = array->object;
    PyObject *data = PyObject_GetAttr(packed, data_name);
    const Library *library = data ? library_of(data) : NULL;
    if (library && library->kind == LIBRARY_PACKED)
        raise_error(TW_ERROR_TYPE, "'%s' must hold an array of bytes", array->name);
    if (!library || library->kind == LIBRARY_PACKED) {
        Py_XDECREF(data);
        return false;
    }
    array->object = data;
    array->library = library;
    const bool ok = array_read(array, stream, extents) && describe_packed(array, packed, extents);
    if (array->keeper)
        Py_DECREF(data);
    else
        array->keeper = data;
    return ok;
}

bool array_read(Array *array, void *stream, Extents *extents) {
    array->keeper = NULL;
    switch (array->library->kind) {
    case LIBRARY_TORCH:
        return read_torch(array, extents);
    case LIBRARY_NUMPY:
        return read_numpy(array, extents);
    case LIBRARY_OTHER:
        return read_exported(array, array->object, stream, extents);
    case LIBRARY_PACKED:
        return read_packed(array, stream, extents);
    default:
        return raise_error(TW_ERROR_TYPE,
                           "'%s' must be a NumPy, PyTorch, CuPy or DLPack array, not %R",
                           array->name, Py_TYPE(array->object));
    }
}
