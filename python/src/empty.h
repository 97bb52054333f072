// Allocates an array through the library that it will belong to.
#ifndef TW_PYTHON_EMPTY_H
#define TW_PYTHON_EMPTY_H

#include "library.h"

// A new dense array of the kind and on the device of `like`. *data is its address, if the library
// has a quick way to tell that and is sure to give what is wanted. Otherwise it is NULL.
PyObject *empty_array(const Library *library, PyObject *like, const tw_tensor *wanted, void **data);

PyObject *shape_tuple(const tw_tensor *tensor);

#endif
