// tilewright.Kernels, the callable that tilewright.compile returns.
#include "kernels.h"

#include "arguments.h"

typedef struct {
    PyObject base;
    tw_kernels *kernels;
    PyObject *epilogue; // or NULL
} Kernels;

static PyTypeObject *kernels_type;

PyObject *kernels_compile(Request *request) {
    Kernels *self = (Kernels *)PyType_GenericAlloc(kernels_type, 0);
    if (!self)
        return NULL;
    const tw_call *call = &request->call;
    self->epilogue = Py_XNewRef(request->epilogue);
    tw_error error;
    request_release_gil(request);
    tw_status status = tw_compile(call, &request->options.library, &self->kernels, &error);
    request_acquire_gil(request);
    if (!check_status(status, &error))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void kernels_dealloc(PyObject *object) {
    Kernels *self = (Kernels *)object;
    PyTypeObject *type = Py_TYPE(object);
    if (self->kernels)
        tw_release(self->kernels);
    Py_XDECREF(self->epilogue);
    PyObject_Free(object);
    Py_DECREF(type);
}

static bool parse_launch(const Kernels *self, Request *request, PyObject *tuple, PyObject *dict) {
    Arguments arguments;
    arguments_from_dict(&arguments, tuple, dict);
    request->epilogue = self->epilogue;
    if (!request_parse(request, &arguments))
        return false;
    request->call.epilogue = NULL;
    return true;
}

static PyObject *kernels_call(PyObject *object, PyObject *tuple, PyObject *dict) {
    const Kernels *self = (Kernels *)object;
    Request request;
    request_begin(&request, VERB_LAUNCH);
    PyObject *results =
        parse_launch(self, &request, tuple, dict) ? request_run(&request, self->kernels) : NULL;
    request_end(&request);
    return results;
}

static PyObject *kernels_workspace_size(PyObject *object, PyObject *tuple, PyObject *dict) {
    const Kernels *self = (Kernels *)object;
    Request request;
    request_begin(&request, VERB_LAUNCH);
    request.describes_only = true;
    bool has_call = PyTuple_Size(tuple) > 0 || (dict && PyDict_Size(dict) > 0);
    PyObject *size = NULL;
    if (!has_call || parse_launch(self, &request, tuple, dict)) {
        const tw_call *call = has_call ? &request.call : NULL;
        size_t bytes;
        tw_error error;
        request_release_gil(&request);
        tw_status status = tw_workspace_size(self->kernels, call, &bytes, &error);
        request_acquire_gil(&request);
        if (check_status(status, &error))
            size = PyLong_FromSize_t(bytes);
    }
    request_end(&request);
    return size;
}

static PyMethodDef methods[] = {
    {"workspace_size", (PyCFunction)(void (*)(void))kernels_workspace_size,
     METH_VARARGS | METH_KEYWORDS,
     "The bytes of workspace that a call with these arguments takes.\n\n"
     "With no arguments, the most that any call in range takes."},
    {NULL, NULL, 0, NULL},
};

// A slot is a void *, to which ISO C gives no conversion from a function pointer.
static PyType_Slot slots[] = {
    {Py_tp_doc, "A compiled product. Call it with a, b, the epilogue's operands and out=."},
    {Py_tp_call, __extension__(void *) kernels_call},
    {Py_tp_dealloc, __extension__(void *) kernels_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

static PyType_Spec spec = {
    .name = "tilewright.Kernels",
    .basicsize = sizeof(Kernels),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};

bool kernels_init(PyObject *module) {
    kernels_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return kernels_type && PyModule_AddType(module, kernels_type) == 0;
}
