// Reads plain PyTorch tensors from their C++ objects.
#ifndef TW_PYTHON_TORCH_TENSOR_H
#define TW_PYTHON_TORCH_TENSOR_H

#include "errors.h"

// Whether the PyTorch whose extension is at `path` has the functions that these need.
bool torch_tensor_init(const char *path);

// Takes a tensor that passed every check, and what the public route made of it. If its object
// says the same, tensors of its kind are plain from now on.
void torch_tensor_learn(PyObject *object, const tw_tensor *tensor, int element_size);

// False, with no exception, unless the tensor is plain and no gradient is due for it.
// The shape and strides are the object's own.
bool torch_tensor_read(PyObject *object, tw_tensor *tensor);

// Of a plain tensor. Without a record of autograd's it has no tangent.
bool torch_tensor_is_known_to_autograd(PyObject *object);

// Of a tensor that was just allocated. NULL if it is empty or no tensor is plain yet.
void *torch_tensor_address(PyObject *object);

#endif
