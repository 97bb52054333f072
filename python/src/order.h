// Orders a call with the work of libraries that do not share its stream.
#ifndef TW_PYTHON_ORDER_H
#define TW_PYTHON_ORDER_H

#include "array.h"

// Waits for every other stream that `arrays` have, of which the first is A, on a GPU. Sets
// *is_shared to whether all their libraries will queue their next work on `stream`, behind the
// call.
bool order_before(const Array *arrays, int count, void *stream, bool *is_shared);

// Returns once a GPU's stream is idle.
bool order_wait(int device, void *stream);

#endif
