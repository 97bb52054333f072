// One call from Python: its arrays, the memory it allocates, and its results.
#include "request.h"

#include "empty.h"
#include "order.h"

// ---- Arrays ----

const tw_tensor *request_add_array(Request *request, const char *name, PyObject *object,
                                   ArrayUse use) {
    const Library *library = library_of(object);
    if (!library)
        return NULL;
    Array *array = &request->arrays[request->array_count++];
    array->name = name;
    array->use = request->describes_only ? ARRAY_EXAMPLE : use;
    array->library = library;
    array->object = object;
    return array_read(array, request->call.stream, &request->extents) ? &array->tensor : NULL;
}

static PyObject **result_slot(Request *request, long position) {
    while (request->result_count <= position)
        request->results[request->result_count++] = NULL;
    return &request->results[position];
}

const tw_tensor *request_add_output(Request *request, const char *name, PyObject *object,
                                    long position) {
    if (position >= MAX_RESULTS) {
        raise_error(TW_ERROR_VALUE, "the epilogue stores too many outputs");
        return NULL;
    }
    *result_slot(request, position) = Py_NewRef(object);
    return request_add_array(request, name, object, ARRAY_OUTPUT);
}

// Where an allocation that the library asks for is kept.
static PyObject **slot_for(Request *request, const char *name) {
    if (strcmp(name, TW_RESULT) == 0)
        return result_slot(request, 0);
    if (strcmp(name, TW_WORKSPACE) == 0)
        return &request->workspace;
    PyObject *role = request->roles ? PyDict_GetItemString(request->roles, name) : NULL;
    long position = role ? PyLong_AsLong(role) : 0;
    return position > 0 && position < MAX_RESULTS ? result_slot(request, position) : NULL;
}

static bool is_dense_like(const tw_tensor *tensor, const tw_tensor *wanted) {
    if (tensor->rank != wanted->rank)
        return false;
    bool is_dense = true;
    uint64_t count = 1;
    for (int i = wanted->rank - 1; i >= 0; i--) {
        if (tensor->shape[i] != wanted->shape[i])
            return false;
        if (tensor->strides && tensor->shape[i] > 1)
            is_dense &= tensor->strides[i] == (int64_t)count;
        count *= (uint64_t)tensor->shape[i];
    }
    return is_dense || count == 0;
}

// The library's own copy of a name does not outlast its call.
static const char *lasting_name(const Request *request, const char *name) {
    PyObject *key = NULL;
    for (Py_ssize_t i = 0; PyDict_Next(request->roles, &i, &key, NULL);)
        if (PyUnicode_CompareWithASCIIString(key, name) == 0)
            break;
    return PyUnicode_AsUTF8AndSize(key, NULL);
}

// An allocator can return only dense memory, but a supplied output may have any strides. So the
// call fails, before it has written anything, and is made again with this one supplied.
static void supply_instead(Request *request, const char *name, const tw_tensor *tensor) {
    if (strcmp(name, TW_RESULT) == 0)
        request->call.out = tensor;
    else
        request->args[request->call.arg_count++] =
            (tw_arg){.name = lasting_name(request, name), .tensor = tensor};
    request->starts_again = true;
}

// Rows past the last group become zeros in a new output, but the library leaves a supplied one's.
static bool fill_with_zeros(PyObject *array) {
    PyObject *zero = PyLong_FromLong(0);
    const bool filled = zero && PyObject_SetItem(array, Py_Ellipsis, zero) == 0;
    Py_XDECREF(zero);
    return filled;
}

static void *allocate_array(Request *request, const char *name, const tw_tensor *wanted) {
    PyObject **slot = slot_for(request, name);
    if (!slot || *slot) {
        raise_error(TW_ERROR_VALUE, "cannot allocate '%s'", name);
        return NULL;
    }
    const Array *a = &request->arrays[0];
    const bool is_workspace = slot == &request->workspace;
    void *data = NULL;
    if (is_workspace && a->library->workspace)
        *slot = PyObject_CallFunction(a->library->workspace, "OL", a->object,
                                      (long long)wanted->shape[0]);
    else
        *slot = empty_array(a->library, a->object, wanted, &data);
    if (data)
        return data;
    const tw_tensor *tensor = *slot ? request_add_array(request, name, *slot, ARRAY_FRESH) : NULL;
    if (!tensor)
        return NULL;
    if (tensor->dtype != wanted->dtype || tensor->device != wanted->device) {
        raise_error(TW_ERROR_TYPE, "the library of 'a' allocated the wrong dtype or device; "
                                   "pass out=");
        return NULL;
    }
    if (a->library->kind != LIBRARY_OTHER || is_dense_like(tensor, wanted))
        return tensor->data;
    if (is_workspace)
        raise_error(TW_ERROR_TYPE, "the library of 'a' allocated a workspace with gaps; "
                                   "pass workspace_limit=0");
    else if (!request->call.offsets || fill_with_zeros(*slot))
        supply_instead(request, name, tensor);
    return NULL;
}

static void *allocate(void *context, const char *name, const tw_tensor *wanted) {
    Request *request = context;
    request_acquire_gil(request);
    void *data = PyErr_Occurred() ? NULL : allocate_array(request, name, wanted);
    request_release_gil(request);
    return data;
}

// ---- Life cycle ----

void request_begin(Request *request, Verb verb) {
    request->verb = verb;
    request->describes_only = verb & (VERB_COMPILE | VERB_EXPLAIN | VERB_TUNE);
    request->call = (tw_call){
        .size = sizeof(tw_call),
        .args = request->args,
        .allocator = allocate,
        .allocator_context = request,
    };
    request->options = (Options){.library.size = sizeof(tw_options)};
    request->thread = NULL;
    request->epilogue = NULL;
    request->roles = NULL;
    request->workspace = NULL;
    request->result_count = 0;
    request->array_count = 0;
    request->extents.used = 0;
}

// An upper bound on the multiply-adds, and on the size of the result, from unchecked shapes.
static double most_work(const tw_tensor *a, const tw_tensor *b) {
    double work = 1;
    for (int i = 0; i < a->rank - 1; i++)
        work *= a->shape[i] > 1 ? (double)a->shape[i] : 1;
    for (int i = 0; i < b->rank; i++)
        work *= b->shape[i] > 1 ? (double)b->shape[i] : 1;
    return work;
}

// A tiny product on the CPU is over sooner than another thread could wake.
static bool is_brief(const Request *request) {
    enum { MOST_BRIEF_WORK = 1 << 15 };
    const tw_call *call = &request->call;
    return !request->describes_only && call->a->device == TW_CPU && !call->rows && !call->offsets &&
           !call->b_more[0] && !call->a_update && most_work(call->a, call->b) <= MOST_BRIEF_WORK;
}

void request_release_gil(Request *request) {
    request->thread = is_brief(request) ? NULL : PyEval_SaveThread();
}

void request_acquire_gil(Request *request) {
    if (request->thread)
        PyEval_RestoreThread(request->thread);
    request->thread = NULL;
}

static PyObject *collect_results(Request *request) {
    for (int i = 0; i < request->array_count; i++) {
        const Array *array = &request->arrays[i];
        if (array->use == ARRAY_OUTPUT && !library_mark_written(array->library, array->object))
            return NULL;
    }
    // An epilogue may have no main result. Its stored outputs then come in a tuple, however few.
    PyObject **results = request->results + !request->results[0];
    int count = 0;
    while (results + count < request->results + request->result_count && results[count])
        count++;
    if (count == 1 && request->results[0])
        return Py_NewRef(results[0]);
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++)
        PyTuple_SetItem(tuple, i, Py_NewRef(results[i]));
    return tuple;
}

PyObject *request_run(Request *request, const tw_kernels *kernels) {
    const tw_call *call = &request->call;
    bool is_shared = true;
    if (call->a->device != TW_CPU &&
        !order_before(request->arrays, request->array_count, call->stream, &is_shared))
        return NULL;
    tw_error error;
    tw_status status;
    do {
        request->starts_again = false;
        // The GIL goes even for a GPU, because any call may compile, or wait for room in the queue.
        // The library allocates a missing result before it does anything slow, and that lets go.
        // With no main result, the first that it could miss is the first stored output.
        if (call->out || (request->result_count > 1 && request->results[1]))
            request_release_gil(request);
        status = kernels ? tw_launch(kernels, call, &error)
                         : tw_matmul(call, &request->options.library, &error);
        request_acquire_gil(request);
    } while (status != TW_OK && request->starts_again && !PyErr_Occurred());
    if (!check_status(status, &error) || !(is_shared || order_wait(call->a->device, call->stream)))
        return NULL;
    return collect_results(request);
}

void request_end(Request *request) {
    // A capsule's destructor may run Python code, which must not find an exception set.
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *traceback = NULL;
    if (PyErr_Occurred())
        PyErr_Fetch(&type, &value, &traceback);
    for (int i = 0; i < request->array_count; i++)
        Py_XDECREF(request->arrays[i].keeper);
    for (int i = 0; i < request->result_count; i++)
        Py_XDECREF(request->results[i]);
    Py_XDECREF(request->workspace);
    Py_XDECREF(request->roles);
    if (type)
        PyErr_Restore(type, value, traceback);
}
