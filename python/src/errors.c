// Raises the exceptions of tilewright._errors.
#include "errors.h"

static PyObject *class_by_status;

PyObject *import_name(const char *module, const char *name) {
    PyObject *imported = PyImport_ImportModule(module);
    if (!imported)
        return NULL;
    PyObject *value = PyObject_GetAttrString(imported, name);
    Py_DECREF(imported);
    return value;
}

bool errors_init(void) {
    class_by_status = import_name("tilewright._errors", "BY_STATUS");
    return class_by_status != NULL;
}

// Clears the exception that is set, if there is one, and returns it.
static PyObject *take_exception(void) {
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (!type)
        return NULL;
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_DECREF(type);
    Py_XDECREF(traceback);
    return value;
}

bool raise_error(tw_status status, const char *format, ...) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return false; // such as KeyboardInterrupt
    PyObject *cause = take_exception();
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);

    bool known = status < PyTuple_Size(class_by_status);
    PyObject *class = PyTuple_GetItem(class_by_status, known ? status : 0);
    if (message && cause) {
        PyErr_Format(class, "%U: %S", message, cause);
        PyObject *raised = take_exception();
        PyException_SetCause(raised, Py_NewRef(cause));
        PyErr_SetObject((PyObject *)Py_TYPE(raised), raised);
        Py_DECREF(raised);
    } else if (message) {
        PyErr_SetObject(class, message);
    }
    Py_XDECREF(message);
    Py_XDECREF(cause);
    return false;
}

bool check_status(tw_status status, const tw_error *error) {
    if (PyErr_Occurred())
        return false;
    return status == TW_OK || raise_error(status, "%s", error->message);
}
