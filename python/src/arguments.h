// Turns a Python call's arguments into a request.
#ifndef TW_PYTHON_ARGUMENTS_H
#define TW_PYTHON_ARGUMENTS_H

#include "request.h"

enum { MAX_POSITIONAL = 3 };

// Borrowed from the caller. The counts may pass the limits; request_parse refuses that.
typedef struct {
    Py_ssize_t positional_count;
    Py_ssize_t keyword_count;
    PyObject *positional[MAX_POSITIONAL];
    PyObject *keywords[MAX_KEYWORDS];
    PyObject *values[MAX_KEYWORDS];
} Arguments;

void arguments_from_vector(Arguments *arguments, PyObject *const *vector, Py_ssize_t count,
                           PyObject *keywords);
void arguments_from_dict(Arguments *arguments, PyObject *tuple, PyObject *dict);

// For VERB_LAUNCH, set `epilogue` first.
bool request_parse(Request *request, const Arguments *arguments);

#endif
