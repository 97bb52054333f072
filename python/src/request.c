// One call from Python: its arguments as a tw_call, the memory it allocates, and its results.
#include "request.h"

#include "empty.h"
#include "names.h"

void arguments_from_vector(Arguments *arguments, PyObject *const *vector, Py_ssize_t count,
                           PyObject *keywords) {
    arguments->positional_count = count;
    arguments->keyword_count = keywords ? PyTuple_Size(keywords) : 0;
    for (Py_ssize_t i = 0; i < count && i < MAX_POSITIONAL; i++)
        arguments->positional[i] = vector[i];
    for (Py_ssize_t i = 0; i < arguments->keyword_count && i < MAX_KEYWORDS; i++) {
        arguments->keywords[i] = PyTuple_GetItem(keywords, i);
        arguments->values[i] = vector[count + i];
    }
}

void arguments_from_dict(Arguments *arguments, PyObject *tuple, PyObject *dict) {
    arguments->positional_count = PyTuple_Size(tuple);
    arguments->keyword_count = dict ? PyDict_Size(dict) : 0;
    for (Py_ssize_t i = 0; i < arguments->positional_count && i < MAX_POSITIONAL; i++)
        arguments->positional[i] = PyTuple_GetItem(tuple, i);
    Py_ssize_t position = 0;
    for (Py_ssize_t i = 0; i < arguments->keyword_count && i < MAX_KEYWORDS; i++)
        PyDict_Next(dict, &position, &arguments->keywords[i], &arguments->values[i]);
}

// ---- Arrays ----

static const tw_tensor *add_array(Request *request, const char *name, PyObject *object,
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

static const tw_tensor *add_output(Request *request, const char *name, PyObject *object,
                                   long position) {
    if (position >= MAX_RESULTS) {
        raise_error(TW_ERROR_VALUE, "the epilogue stores too many outputs");
        return NULL;
    }
    request->results[position] = Py_NewRef(object);
    return add_array(request, name, object, ARRAY_OUTPUT);
}

// Where an allocation that the library asks for is kept.
static PyObject **slot_for(Request *request, const char *name) {
    if (strcmp(name, TW_RESULT) == 0)
        return &request->results[0];
    if (strcmp(name, TW_WORKSPACE) == 0)
        return &request->workspace;
    PyObject *role = request->roles ? PyDict_GetItemString(request->roles, name) : NULL;
    long position = role ? PyLong_AsLong(role) : 0;
    return position > 0 && position < MAX_RESULTS ? &request->results[position] : NULL;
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
    const tw_tensor *tensor = *slot ? add_array(request, name, *slot, ARRAY_FRESH) : NULL;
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

// ---- Arguments ----

static bool is_epilogue_keyword(PyObject *keyword) {
    return PyUnicode_CompareWithASCIIString(keyword, "epilogue") == 0;
}

// Sets *keyword_index if the epilogue came by keyword.
static bool parse_epilogue(Request *request, const Arguments *arguments,
                           Py_ssize_t *keyword_index) {
    if (arguments->positional_count == MAX_POSITIONAL) {
        request->epilogue = arguments->positional[2];
    } else if (request->verb != VERB_LAUNCH) {
        for (Py_ssize_t i = 0; i < arguments->keyword_count; i++) {
            if (is_epilogue_keyword(arguments->keywords[i])) {
                request->epilogue = arguments->values[i];
                *keyword_index = i;
            }
        }
    }
    if (request->epilogue == Py_None)
        request->epilogue = NULL;
    if (!request->epilogue)
        return true;
    if (!read_text(request->epilogue, "epilogue", &request->call.epilogue))
        return false;
    request->roles = names_of(request->epilogue, request->call.epilogue);
    return request->roles != NULL;
}

static bool parse_factors(Request *request, PyObject *a, PyObject *b) {
    tw_call *call = &request->call;
    call->a = add_array(request, "a", a, ARRAY_INPUT);
    if (!call->a || !library_stream(request->arrays[0].library, call->a->device, &call->stream))
        return false;
    if (PyTuple_Check(b)) {
        if (PyTuple_Size(b) != 2)
            return raise_error(TW_ERROR_VALUE,
                               "a tuple 'b' must hold two arrays, for acc and acc2, not %zd",
                               PyTuple_Size(b));
        call->b2 = add_array(request, "b[1]", PyTuple_GetItem(b, 1), ARRAY_INPUT);
        call->b = call->b2 ? add_array(request, "b[0]", PyTuple_GetItem(b, 0), ARRAY_INPUT) : NULL;
    } else {
        call->b = add_array(request, "b", b, ARRAY_INPUT);
    }
    return call->b != NULL;
}

static bool parse_operand(Request *request, PyObject *keyword, PyObject *value, long role) {
    if (role > 0 && value == Py_None)
        return true;
    tw_arg *arg = &request->args[request->call.arg_count++];
    *arg = (tw_arg){.name = PyUnicode_AsUTF8AndSize(keyword, NULL)};
    const Library *library = arg->name ? library_of(value) : NULL;
    if (!library)
        return false;
    if (role == ROLE_SCALAR && library->kind == LIBRARY_NONE) {
        arg->value = PyFloat_AsDouble(value);
        return !PyErr_Occurred() ||
               raise_error(TW_ERROR_TYPE, "%R must be a number or a one-element array", keyword);
    }
    if (role > 0)
        arg->tensor = add_output(request, arg->name, value, role);
    else
        arg->tensor = add_array(request, arg->name, value, ARRAY_INPUT);
    return arg->tensor != NULL;
}

static bool parse_keyword(Request *request, PyObject *keyword, PyObject *value) {
    PyObject *role = request->roles ? PyDict_GetItemWithError(request->roles, keyword) : NULL;
    if (role)
        return parse_operand(request, keyword, value, PyLong_AsLong(role));
    return options_set(&request->options, request->verb, keyword, value);
}

static bool parse_result(Request *request) {
    const Options *options = &request->options;
    tw_call *call = &request->call;
    if (!options->out) {
        call->out_dtype = options->out_dtype;
        return true;
    }
    call->out = add_output(request, "out", options->out, 0);
    if (call->out && options->out_dtype && options->out_dtype != call->out->dtype)
        return raise_error(TW_ERROR_TYPE, "'out' does not have the dtype that 'out_dtype' names");
    return call->out != NULL;
}

bool request_parse(Request *request, const Arguments *arguments) {
    bool takes_epilogue = request->verb != VERB_LAUNCH;
    if (arguments->positional_count < 2 || arguments->positional_count > 2 + takes_epilogue)
        return raise_error(TW_ERROR_TYPE, "expected the positional arguments (a, b%s), got %zd",
                           takes_epilogue ? ", epilogue=None" : "", arguments->positional_count);
    if (arguments->keyword_count > MAX_KEYWORDS)
        return raise_error(TW_ERROR_VALUE, "too many operands: %zd keywords",
                           arguments->keyword_count);
    Py_ssize_t epilogue_index = -1;
    if (!parse_epilogue(request, arguments, &epilogue_index) ||
        !parse_factors(request, arguments->positional[0], arguments->positional[1]))
        return false;
    for (Py_ssize_t i = 0; i < arguments->keyword_count; i++)
        if (i != epilogue_index &&
            !parse_keyword(request, arguments->keywords[i], arguments->values[i]))
            return false;
    return parse_result(request);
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
    for (int i = 0; i < MAX_RESULTS; i++)
        request->results[i] = NULL;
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
    while (count < MAX_RESULTS && request->results[count])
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
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    for (int i = 0; i < request->array_count; i++)
        Py_XDECREF(request->arrays[i].keeper);
    for (int i = 0; i < MAX_RESULTS; i++)
        Py_XDECREF(request->results[i]);
    Py_XDECREF(request->workspace);
    Py_XDECREF(request->roles);
    PyErr_Restore(type, value, traceback);
}
