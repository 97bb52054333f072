// One call from Python: its arrays, the memory it allocates, and its results.
#include "request.h"

#include "empty.h"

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

static void *allocate_array(Request *request, const char *name, const tw_tensor *wanted) {
    PyObject **slot = slot_for(request, name);
    if (!slot || *slot) {
        raise_error(TW_ERROR_VALUE, "cannot allocate '%s'", name);
        return NULL;
    }
    const Array *a = &request->arrays[0];
    void *data;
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
    return tensor->data;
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
    return !request->describes_only && call->a->device == TW_CPU &&
           most_work(call->a, call->b) <= MOST_BRIEF_WORK;
}

void request_release_gil(Request *request) {
    request->thread = is_brief(request) ? NULL : PyEval_SaveThread();
}

void request_release_gil_to_run(Request *request) {
    // The library allocates a missing result before it does anything slow, and that lets go.
    if (request->call.out)
        request_release_gil(request);
}

void request_acquire_gil(Request *request) {
    if (request->thread)
        PyEval_RestoreThread(request->thread);
    request->thread = NULL;
}

PyObject *request_results(Request *request) {
    for (int i = 0; i < request->array_count; i++) {
        const Array *array = &request->arrays[i];
        if (array->use == ARRAY_OUTPUT && !library_mark_written(array->library, array->object))
            return NULL;
    }
    int count = 0;
    while (count < request->result_count && request->results[count])
        count++;
    if (count == 1)
        return Py_NewRef(request->results[0]);
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++)
        PyTuple_SetItem(tuple, i, Py_NewRef(request->results[i]));
    return tuple;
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
