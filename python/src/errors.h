// Raises the exceptions of tilewright._errors.
#ifndef TW_PYTHON_ERRORS_H
#define TW_PYTHON_ERRORS_H

#ifndef Py_LIMITED_API
#define Py_LIMITED_API 0x030A0000
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "tilewright.h"

// From Python 3.12 on these take no reference, even in the limited API, so a build that then runs
// on an older Python frees None, True or False. Return Py_NewRef of the object instead.
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#undef Py_RETURN_RICHCOMPARE
#pragma GCC poison Py_RETURN_NONE Py_RETURN_TRUE Py_RETURN_FALSE
#pragma GCC poison Py_RETURN_NOTIMPLEMENTED Py_RETURN_RICHCOMPARE

bool errors_init(void);

// Raises the class that stands for `status`. The format is PyUnicode_FromFormat's. An exception
// that is already set becomes the cause, and its text is appended. Returns false.
bool raise_error(tw_status status, const char *format, ...);

// Raises what the library reported, unless a callback has raised already. Returns status == TW_OK.
bool check_status(tw_status status, const tw_error *error);

// Returns a new reference to `name` in the module `module`.
PyObject *import_name(const char *module, const char *name);

#endif
