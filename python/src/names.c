// The names in an epilogue, which decide what each keyword of a call means.
#include "names.h"

#include "library.h"
#include "options.h"

enum { MAX_REMEMBERED = 4096 };

typedef struct {
    PyObject *roles;
    int output_count;
} Listing;

static PyObject *roles_by_epilogue;

bool names_init(void) {
    roles_by_epilogue = PyDict_New();
    return roles_by_epilogue != NULL;
}

static void list_name(void *context, const char *name, int32_t axes, int32_t is_output) {
    Listing *listing = context;
    if (PyErr_Occurred() || strcmp(name, "acc2") == 0)
        return;
    int operand_role = axes ? ROLE_TENSOR : ROLE_SCALAR;
    PyObject *role = PyLong_FromLong(is_output ? ++listing->output_count : operand_role);
    if (role)
        PyDict_SetItemString(listing->roles, name, role);
    Py_XDECREF(role);
}

PyObject *names_of(PyObject *epilogue, const char *text) {
    PyObject *known = PyDict_GetItemWithError(roles_by_epilogue, epilogue);
    if (known || PyErr_Occurred())
        return Py_XNewRef(known);

    Listing listing = {PyDict_New(), 0};
    if (!listing.roles)
        return NULL;
    if (PyDict_Size(roles_by_epilogue) >= MAX_REMEMBERED)
        PyDict_Clear(roles_by_epilogue);
    tw_error error;
    if (!check_status(tw_epilogue_names(text, list_name, &listing, &error), &error) ||
        PyDict_SetItem(roles_by_epilogue, epilogue, listing.roles) != 0)
        Py_CLEAR(listing.roles);
    return listing.roles;
}

static void append_name(void *list, const char *name, int32_t axes, int32_t is_output) {
    PyObject *item = PyErr_Occurred() ? NULL
                                      : Py_BuildValue("siii", name, axes & (TW_AXIS_M | TW_AXIS_N),
                                                      TW_BLOCK_COLUMNS(axes), is_output);
    if (item)
        PyList_Append(list, item);
    Py_XDECREF(item);
}

PyObject *core_names(PyObject *Py_UNUSED(module), PyObject *epilogue) {
    const char *text = NULL;
    tw_error error;
    PyObject *list = read_text(epilogue, "epilogue", &text) ? PyList_New(0) : NULL;
    if (list && !check_status(tw_epilogue_names(text, append_name, list, &error), &error))
        Py_CLEAR(list);
    return list;
}

PyObject *core_gradient(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *epilogue, *given, *wanted;
    PyObject *object = NULL;
    tw_dtype dtype = 0;
    char *text = NULL;
    tw_error error;
    if (!PyArg_ParseTuple(arguments, "sOss", &epilogue, &object, &given, &wanted) ||
        !dtype_from_object(object, "dtype", &dtype) ||
        !check_status(tw_epilogue_gradient(epilogue, dtype, given, wanted, &text, &error), &error))
        return NULL;
    PyObject *statements = PyUnicode_FromString(text);
    tw_free(text);
    return statements;
}
