// Packs and unpacks weights, in arrays of the codes' own library.
#include "pack.h"

#include "empty.h"
#include "order.h"
#include "request.h"

// The first array decides the library and the stream.
static const tw_tensor *add_first(Request *request, const char *name, PyObject *object) {
    const tw_tensor *first = request_add_array(request, name, object, ARRAY_INPUT);
    return first && library_stream(request->arrays[0].library, first->device, &request->call.stream)
               ? first
               : NULL;
}

// The new array becomes the request's result.
static const tw_tensor *add_result(Request *request, const tw_tensor *wanted, bool *is_shared) {
    const Array *first = &request->arrays[0];
    void *ignored = NULL;
    PyObject *array = empty_array(first->library, first->object, wanted, &ignored);
    request->results[request->result_count++] = array;
    const tw_tensor *made = array ? request_add_array(request, "out", array, ARRAY_FRESH) : NULL;
    *is_shared = true;
    return made && (wanted->device == TW_CPU || order_before(request->arrays, request->array_count,
                                                             request->call.stream, is_shared))
               ? made
               : NULL;
}

static bool read_zero(Request *request, PyObject *zero, tw_weights *weights) {
    const Library *library = library_of(zero);
    if (library && library->kind != LIBRARY_NONE)
        return (weights->zero = request_add_array(request, "zero", zero, ARRAY_INPUT)) != NULL;
    weights->zero_value = library ? PyFloat_AsDouble(zero) : 0;
    return !PyErr_Occurred() || raise_error(TW_ERROR_TYPE, "'zero' must be a number or an array");
}

static bool read_weights(Request *request, PyObject *arguments, tw_weights *weights) {
    PyObject *codes, *format, *scale, *zero, *block;
    if (!PyArg_ParseTuple(arguments, "OOOOO", &codes, &format, &scale, &zero, &block) ||
        !read_text(format, "format", &weights->format) ||
        (block != Py_None && !read_block(block, "block", weights->block)))
        return false;
    weights->codes = add_first(request, "codes", codes);
    weights->stream = request->call.stream;
    if (weights->codes && scale != Py_None)
        weights->scale = request_add_array(request, "scale", scale, ARRAY_INPUT);
    return !PyErr_Occurred() && read_zero(request, zero, weights);
}

static PyObject *pack(Request *request, PyObject *arguments) {
    tw_weights weights = {.size = sizeof weights};
    tw_tensor packed = {0};
    tw_error error;
    if (!read_weights(request, arguments, &weights) ||
        !check_status(tw_pack(&weights, &packed, &error), &error))
        return NULL;
    const int64_t size = (int64_t)tw_packed_size(&packed);
    bool is_shared = true;
    const tw_tensor *bytes =
        add_result(request, &(tw_tensor){NULL, TW_U8, 1, &size, NULL, packed.device}, &is_shared);
    if (!bytes)
        return NULL;
    packed.data = bytes->data;
    PyThreadState *thread = PyEval_SaveThread();
    const tw_status status = tw_pack(&weights, &packed, &error);
    PyEval_RestoreThread(thread);
    return check_status(status, &error)
               ? Py_BuildValue("OiN", request->results[0], packed.dtype, shape_tuple(&packed))
               : NULL;
}

static PyObject *unpack(Request *request, PyObject *arguments) {
    PyObject *object, *dtype;
    int part = 0;
    long long sizes[3] = {0};
    PyObject *shape = NULL;
    tw_tensor wanted = {0};
    if (!PyArg_ParseTuple(arguments, "OiOO!", &object, &part, &dtype, &PyTuple_Type, &shape) ||
        !PyArg_ParseTuple(shape, "LL|L", &sizes[0], &sizes[1], &sizes[2]) ||
        !dtype_from_object(dtype, "dtype", &wanted.dtype))
        return NULL;
    const tw_tensor *packed = add_first(request, "packed", object);
    if (!packed)
        return NULL;
    const int64_t wanted_shape[] = {sizes[0], sizes[1], sizes[2]};
    wanted = (tw_tensor){NULL,         wanted.dtype, (int32_t)PyTuple_Size(shape),
                         wanted_shape, NULL,         packed->device};
    bool is_shared = true;
    const tw_tensor *out = add_result(request, &wanted, &is_shared);
    if (!out)
        return NULL;
    tw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const tw_status status = tw_unpack(packed, part, out, request->call.stream, &error);
    PyEval_RestoreThread(thread);
    if (!check_status(status, &error) ||
        !(is_shared || order_wait(out->device, request->call.stream)))
        return NULL;
    return Py_NewRef(request->results[0]);
}

static PyObject *serve(PyObject *(*action)(Request *, PyObject *), PyObject *arguments) {
    Request request;
    request_begin(&request, VERB_MATMUL);
    PyObject *result = action(&request, arguments);
    request_end(&request);
    return result;
}

PyObject *core_pack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return serve(pack, arguments);
}

PyObject *core_unpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return serve(unpack, arguments);
}
