// The epilogue language's operators and functions. Where PRECISE, a function is computed in f64 and
// rounded. Otherwise every result has 16 bits or fewer, and an error of 2^-20 max(1, |x|) will do.

#define LOG2_E 1.44269504088896340736
#define LN_2 0.69314718055994530942
#define SQRT_2 1.41421356237309504880

// gelu_tanh(x) is x sigmoid(x (GELU_LINEAR + GELU_CUBIC x^2)).
#define GELU_LINEAR 1.59576912160573071176
#define GELU_CUBIC (GELU_LINEAR * 0.044715)

DEVICE real op_cast(real x, int dtype) {
    return decode(encode(x, dtype), dtype);
}

DEVICE real op_abs(real x) {
    return REAL_DTYPE == F32 ? f32_abs((float)x) : (real)fabs((double)x);
}

DEVICE real op_div(real a, real b) {
    if (PRECISE)
        return a / b;
    // The compiler's division branches at every element. One Newton step gives the same quotient
    // without; it is left out where it would spoil a zero or an infinity.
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

DEVICE real op_exp(real x) {
    return PRECISE ? (real)exp((double)x) : approx_exp2((float)x * (float)LOG2_E);
}

DEVICE real op_log(real x) {
    return PRECISE ? (real)log((double)x) : approx_log2((float)x) * (float)LN_2;
}

DEVICE real op_sqrt(real x) {
    return PRECISE ? (real)sqrt((double)x) : approx_sqrt((float)x);
}

DEVICE real op_rsqrt(real x) {
    return PRECISE ? (real)(1 / sqrt((double)x)) : approx_rsqrt((float)x);
}

// 1 / (1 + 2^x)
DEVICE float fast_logistic(float x) {
    return approx_reciprocal(1.0F + approx_exp2(x));
}

DEVICE real op_sigmoid(real x) {
    return PRECISE ? (real)(1 / (1 + exp(-(double)x))) : fast_logistic((float)x * (float)-LOG2_E);
}

DEVICE real op_silu(real x) {
    return PRECISE ? (real)(x / (1 + exp(-(double)x))) : x * op_sigmoid(x);
}

// The tanh instruction is too coarse: its error is 2^-11.
DEVICE real op_tanh(real x) {
    if (PRECISE)
        return (real)tanh((double)x);
    return f32_fma(fast_logistic((float)x * (float)(2 * LOG2_E)), -2.0F, 1.0F);
}

DEVICE real op_gelu_tanh(real x) {
    if (PRECISE)
        return (real)(x / (1 + exp(-x * (GELU_LINEAR + GELU_CUBIC * x * x))));
    const float slope =
        f32_fma((float)(x * x), (float)(-GELU_CUBIC * LOG2_E), (float)(-GELU_LINEAR * LOG2_E));
    return x * fast_logistic((float)x * slope);
}

// The normal distribution's tail beyond x >= 0, as 2 to a polynomial: a minimax fit whose error
// is 2^-21.6. It falls for ever, so large x need no clamp.
DEVICE float normal_tail(float x) {
    float power = f32_fma(x, -0.000520458309F, 0.00739750972F);
    power = f32_fma(x, power, -0.052561236F);
    power = f32_fma(x, power, -0.459254683F);
    power = f32_fma(x, power, -1.15109136F);
    return approx_exp2(f32_fma(x, power, -1.0F));
}

DEVICE real op_erf(real x) {
    if (PRECISE)
        return (real)erf((double)x);
    const float size = f32_fma(normal_tail(f32_abs((float)x) * (float)SQRT_2), -2.0F, 1.0F);
    return x < 0 ? -size : size;
}

DEVICE real op_gelu(real x) {
    if (PRECISE)
        return (real)(0.5 * x * erfc(x * (-SQRT_2 / 2)));
    const float tail = normal_tail(f32_abs((float)x));
    return x * (x < 0 ? tail : 1.0F - tail);
}

DEVICE real reduction_identity(int reduction) {
    return reduction == REDUCE_SUM ? 0 : -f32_from_bits(0x7F800000);
}

DEVICE real reduce_pair(int reduction, real a, real b) {
    return reduction == REDUCE_SUM ? a + b : op_maximum(a, b);
}
