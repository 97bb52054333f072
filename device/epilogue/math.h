// The epilogue language's operators, and those of its functions that only choose a value. The
// others are in functions_f32.h and f64/functions.h. The generated evaluate_ functions call these,
// each lane on its own, in the type `real`.
#ifndef TW_DEVICE_EPILOGUE_MATH_H
#define TW_DEVICE_EPILOGUE_MATH_H

#include "device/axes.h"
#include "device/convert.h"

// A block_sum or a block_max needs other elements. So evaluate_element is then called in several
// passes, and carries values from one to the next. What is the same all over a block, it computes
// only for a lane's first element there.
typedef struct {
    int number;
    int leads;          // This is that first element, for blocks of up to 2^leads columns.
    real *own;          // This element's carried values.
    const real *before; // Those of the lane's previous element in the row.
} Pass;

DEVICE real op_cast(real x, int dtype) {
    return decode(encode(x, dtype), dtype);
}

DEVICE real op_abs(real x) {
    return REAL_DTYPE == F32 ? f32_abs((float)x) : (real)fabs((double)x);
}

DEVICE real op_div(real a, real b) {
    if (PRECISE)
        return a / b;
    // The compiler's own division has a branch, which we would pay for at every element. An
    // approximate quotient and one step of Newton's method give the same result with none. The step
    // is left out where it would spoil a zero or an infinity.
    const float guess = approx_divide((float)a, (float)b);
    const float excess = f32_fma(guess, (float)b, (float)-a);
    const float inverse = approx_reciprocal((float)b);
    return f32_abs(excess * inverse) < f32_abs(guess) ? f32_fma(-excess, inverse, guess) : guess;
}

DEVICE real op_where(real condition, real yes, real no) {
    return condition != 0 ? yes : no;
}

DEVICE real op_scale_or_zero(real scale, real x) {
    return scale == 0 ? 0 : scale * x;
}

DEVICE real op_minimum(real a, real b) {
    if (REAL_DTYPE == F32)
        return f32_min((float)a, (float)b);
    return a < b || a != a ? a : b;
}

DEVICE real op_maximum(real a, real b) {
    if (REAL_DTYPE == F32)
        return f32_max((float)a, (float)b);
    return a > b || a != a ? a : b;
}

DEVICE real op_clamp(real x, real low, real high) {
    return op_minimum(op_maximum(x, low), high);
}

DEVICE real op_relu(real x) {
    return op_maximum(x, 0);
}

#endif
