// The epilogue's functions for f32. The generated evaluate_ functions call these, each lane on its
// own. If PRECISE is set, a function is good to one unit in the last place. Otherwise every output
// has 16 bits or fewer, so an error of 2^-20 max(1, |x|) will do, and the GPU's approximations
// serve.
#ifndef TW_DEVICE_EPILOGUE_FUNCTIONS_F32_H
#define TW_DEVICE_EPILOGUE_FUNCTIONS_F32_H

#include "device/epilogue/precise.h"
#include "device/ptx/number.h"
#include "device/variant.h"

#define LOG2_E 1.44269504088896340736
#define LN_2 0.69314718055994530942
#define SQRT_2 1.41421356237309504880

// gelu_tanh(x) is x sigmoid(x (GELU_LINEAR + GELU_CUBIC x^2)).
#define GELU_LINEAR 1.59576912160573071176
#define GELU_CUBIC (GELU_LINEAR * 0.044715)

DEVICE float op_exp(float x) {
    return PRECISE ? precise_exp(x) : approx_exp2(x * (float)LOG2_E);
}

DEVICE float op_log(float x) {
    return PRECISE ? precise_log(x) : approx_log2(x) * (float)LN_2;
}

DEVICE float op_sqrt(float x) {
    return PRECISE ? f32_sqrt(x) : approx_sqrt(x);
}

DEVICE float op_rsqrt(float x) {
    return PRECISE ? f32_rsqrt(x) : approx_rsqrt(x);
}

// 1 / (1 + 2^x)
DEVICE float fast_logistic(float x) {
    return approx_reciprocal(1.0F + approx_exp2(x));
}

DEVICE float op_sigmoid(float x) {
    return PRECISE ? precise_sigmoid(x) : fast_logistic(x * (float)-LOG2_E);
}

DEVICE float op_silu(float x) {
    return PRECISE ? precise_silu(x) : x * op_sigmoid(x);
}

// The tanh instruction is too coarse: its error is 2^-11.
DEVICE float op_tanh(float x) {
    if (PRECISE)
        return precise_tanh(x);
    return f32_fma(fast_logistic(x * (float)(2 * LOG2_E)), -2.0F, 1.0F);
}

DEVICE float op_gelu_tanh(float x) {
    if (PRECISE)
        return precise_gelu_tanh(x);
    const float slope =
        f32_fma(x * x, (float)(-GELU_CUBIC * LOG2_E), (float)(-GELU_LINEAR * LOG2_E));
    return x * fast_logistic(x * slope);
}

// The chance that a standard normal variable is over x, for x >= 0. We compute it as 2 to the power
// of a polynomial, a minimax fit whose error is 2^-21.6. The polynomial keeps falling as x grows,
// so a large x needs no clamp.
DEVICE float normal_tail(float x) {
    float power = f32_fma(x, -0.000520458309F, 0.00739750972F);
    power = f32_fma(x, power, -0.052561236F);
    power = f32_fma(x, power, -0.459254683F);
    power = f32_fma(x, power, -1.15109136F);
    return approx_exp2(f32_fma(x, power, -1.0F));
}

DEVICE float op_erf(float x) {
    if (PRECISE)
        return precise_erf(x);
    const float size = f32_fma(normal_tail(f32_abs(x) * (float)SQRT_2), -2.0F, 1.0F);
    return x < 0 ? -size : size;
}

DEVICE float op_gelu(float x) {
    if (PRECISE)
        return precise_gelu(x);
    const float tail = normal_tail(f32_abs(x));
    return x * (x < 0 ? tail : 1.0F - tail);
}

#endif
