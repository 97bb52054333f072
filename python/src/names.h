// The names in an epilogue, which decide what each keyword of a call means.
#ifndef TW_PYTHON_NAMES_H
#define TW_PYTHON_NAMES_H

#include "errors.h"

// A name's role: one of these, or a stored output's position in the results, counted from 1.
enum { ROLE_TENSOR = -1, ROLE_SCALAR = -2 };

bool names_init(void);

// Returns a new reference to a dict from name to role. Recent epilogues are remembered.
PyObject *names_of(PyObject *epilogue, const char *text);

// Gives a list of (name, axes, columns in a block, is_output), as tw_epilogue_names visits them.
PyObject *core_names(PyObject *module, PyObject *epilogue);

// (epilogue, dtype, given, wanted) gives the statements of tw_epilogue_gradient.
PyObject *core_gradient(PyObject *module, PyObject *arguments);

#endif
