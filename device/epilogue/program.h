// An example of the functions that the generator writes for an epilogue, in place of this file.
//
// This is `gelu(acc + bias[n])`. Each part of an epilogue is evaluated as seldom as it can be: once
// in a kernel, once for a row or a column, or for every element. Each function leaves its values in
// its last argument, for the later ones. `in` and `out` are indexed by port, and `index` is the
// row's m or the column's n. The functions know nothing of threads or layouts, and any one lane may
// call them.
#ifndef TW_DEVICE_EPILOGUE_PROGRAM_H
#define TW_DEVICE_EPILOGUE_PROGRAM_H

#include "device/epilogue/functions_f32.h"
#include "device/epilogue/math.h"

DEVICE void evaluate_scalars(const real *in, real *scalar) {
}

DEVICE void evaluate_row(int index, const real *in, const real *scalar, real *row) {
}

DEVICE void evaluate_column(int index, const real *in, const real *scalar, real *column) {
    MAYBE_UNUSED const real v0 = in[1];
    column[0] = v0;
}

DEVICE void evaluate_element(const real *acc, const real *in, const real *scalar, const real *row,
                             const real *column, Pass pass, real *out) {
    MAYBE_UNUSED const real v1 = acc[0];
    MAYBE_UNUSED const real v2 = v1 + column[0];
    MAYBE_UNUSED const real v3 = op_gelu(v2);
    out[0] = v3;
}

// In `scale_or_zero(beta, c[m,n])`, c must not be read if beta is 0. This then returns 0 for it.
DEVICE int input_is_needed(int port, const real *scalar) {
    return 1;
}

#endif
