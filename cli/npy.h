// NumPy's .npy format.
#ifndef TW_CLI_NPY_H
#define TW_CLI_NPY_H

#include "cli/array.h"

#include <stdio.h>

// Reads versions 1 to 3, in either order and byte order. NumPy saves bf16 and e4m3 as untyped
// bytes, so two such bytes are read as bf16, and one as e4m3. A message does not name the file.
tw_status npy_read(FILE *file, Array *array, tw_error *error);

// Whether NumPy needs ml_dtypes to make sense of the dtype.
bool npy_is_untyped(tw_dtype dtype);

// `array` is in C's order. The caller checks the file for errors.
void npy_write(FILE *file, const Array *array);

#endif
