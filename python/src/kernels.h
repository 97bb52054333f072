// tilewright.Kernels, the callable that tilewright.compile returns.
#ifndef TW_PYTHON_KERNELS_H
#define TW_PYTHON_KERNELS_H

#include "request.h"

// Adds the type to the module.
bool kernels_init(PyObject *module);

// Compiles a parsed request.
PyObject *kernels_compile(Request *request);

#endif
