// tilewright.tune.
#ifndef TW_PYTHON_TUNE_H
#define TW_PYTHON_TUNE_H

#include "request.h"

PyObject *tune_request(Request *request);

#endif
