// Turns a Python call's arguments into a request.
#include "arguments.h"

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
    call->a = request_add_array(request, "a", a, ARRAY_INPUT);
    if (!call->a || !library_stream(request->arrays[0].library, call->a->device, &call->stream))
        return false;
    if (PyTuple_Check(b)) {
        if (PyTuple_Size(b) != 2)
            return raise_error(TW_ERROR_VALUE,
                               "a tuple 'b' must hold two arrays, for acc and acc2, not %zd",
                               PyTuple_Size(b));
        call->b2 = request_add_array(request, "b[1]", PyTuple_GetItem(b, 1), ARRAY_INPUT);
        call->b = call->b2 ? request_add_array(request, "b[0]", PyTuple_GetItem(b, 0), ARRAY_INPUT)
                           : NULL;
    } else {
        call->b = request_add_array(request, "b", b, ARRAY_INPUT);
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
        arg->tensor = request_add_output(request, arg->name, value, role);
    else
        arg->tensor = request_add_array(request, arg->name, value, ARRAY_INPUT);
    return arg->tensor != NULL;
}

static bool parse_keyword(Request *request, PyObject *keyword, PyObject *value) {
    PyObject *role = request->roles ? PyDict_GetItemWithError(request->roles, keyword) : NULL;
    if (role)
        return parse_operand(request, keyword, value, PyLong_AsLong(role));
    return options_set(&request->options, request->verb, keyword, value);
}

static bool parse_extras(Request *request) {
    enum { B_SCALE = 6, COUNT = 8 };
    static const char *const NAMES[COUNT] = {"offsets",  "rows",    "out_rows", "a_update",
                                             "b_update", "a_scale", "b_scale",  "b_scale[1]"};
    tw_call *call = &request->call;
    const tw_tensor **fields[COUNT] = {&call->offsets,  &call->rows,     &call->out_rows,
                                       &call->a_update, &call->b_update, &call->a_scale,
                                       &call->b_scale,  &call->b2_scale};
    PyObject *given[COUNT] = {NULL};
    memcpy(given, request->options.extras, sizeof request->options.extras);
    PyObject *b_scale = given[B_SCALE];
    const bool is_pair = b_scale && PyTuple_Check(b_scale) && PyTuple_Size(b_scale) == 2;
    if (b_scale && is_pair != (call->b2 != NULL))
        return raise_error(TW_ERROR_TYPE, "'b_scale' must be a pair of arrays just if 'b' is");
    for (int i = 0; i < COUNT; i++) {
        PyObject *array =
            is_pair && i >= B_SCALE ? PyTuple_GetItem(b_scale, i - B_SCALE) : given[i];
        *fields[i] = array ? request_add_array(request, NAMES[i], array, ARRAY_INPUT) : NULL;
        if (array && !*fields[i])
            return false;
    }
    memcpy(call->a_block, request->options.blocks[0], sizeof call->a_block);
    memcpy(call->b_block, request->options.blocks[1], sizeof call->b_block);
    return true;
}

static bool parse_parts(Request *request) {
    PyObject *parts = request->options.b_more;
    for (Py_ssize_t i = 0; parts && i < PyTuple_Size(parts); i++) {
        request->call.b_more[i] = request_add_array(request, i == 0 ? "b_more[0]" : "b_more[1]",
                                                    PyTuple_GetItem(parts, i), ARRAY_INPUT);
        if (!request->call.b_more[i])
            return false;
    }
    return true;
}

static bool parse_result(Request *request) {
    request->call.out_dtype = request->options.out_dtype;
    if (!request->options.out)
        return true;
    request->call.out = request_add_output(request, "out", request->options.out, 0);
    return request->call.out != NULL;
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
    return parse_extras(request) && parse_parts(request) && parse_result(request);
}
