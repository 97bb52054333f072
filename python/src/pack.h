// The functions behind tilewright.pack and Packed.unpack.
#ifndef TW_PYTHON_PACK_H
#define TW_PYTHON_PACK_H

#include "errors.h"

// (codes, format, scale, zero, block) gives (data, coding, shape).
PyObject *core_pack(PyObject *module, PyObject *arguments);

// (packed, part, dtype, shape) gives a new array.
PyObject *core_unpack(PyObject *module, PyObject *arguments);

#endif
