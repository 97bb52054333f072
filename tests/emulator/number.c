// Conversions, and the special-function unit with errors as large as PTX allows it.
#include <float.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "machine.h"

typedef struct {
    int bits;
    int fraction_bits;
    int bias;
    u32 largest; // the code of the largest finite value
    bool has_infinity;
    bool saturates;
} Format;

static const Format FORMAT_BF16 = {16, 7, 127, 0x7F7F, true, false};
static const Format FORMAT_F16 = {16, 10, 15, 0x7BFF, true, false};
static const Format FORMAT_E4M3 = {8, 3, 7, 0x7E, false, true};
static const Format FORMAT_E5M2 = {8, 2, 15, 0x7B, true, true};

u32 f32_bits(float x) {
    u32 bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

float f32_from_bits(u32 bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

u64 f64_bits(double x) {
    u64 bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

double f64_from_bits(u64 bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

u32 funnel_shift(u32 low, u32 high, u32 bits) {
    return (u32)(((u64)high << 32 | low) >> bits % 32);
}

// ---- Conversions ----

static inline double power_of_two(int exponent) {
    return f64_from_bits((u64)(exponent + DBL_MAX_EXP - 1) << (DBL_MANT_DIG - 1));
}

static inline u32 encode(double x, const Format *format) {
    u32 sign_bit = 1U << (format->bits - 1);
    if (isnan(x))
        return sign_bit - 1;
    // Subnormals share the lowest exponent. A fraction that rounds up carries into the exponent.
    int exponent = (int)(f64_bits(fabs(x)) >> (DBL_MANT_DIG - 1)) - (DBL_MAX_EXP - 1);
    exponent = smaller(greater(exponent, 1 - format->bias), FLT_MAX_EXP);
    double units = rint(fabs(x) * power_of_two(format->fraction_bits - exponent));
    double code = units + ((exponent + format->bias - 1) << format->fraction_bits);
    u32 overflow = format->saturates ? format->largest : format->largest + 1;
    return (signbit(x) ? sign_bit : 0) | (code > format->largest ? overflow : (u32)code);
}

static inline float decode(u32 bits, const Format *format) {
    u32 sign_bit = 1U << (format->bits - 1);
    u32 code = bits & (sign_bit - 1);
    int exponent = code >> format->fraction_bits ? (int)(code >> format->fraction_bits) : 1;
    u32 units = code - ((u32)(exponent - 1) << format->fraction_bits);
    float size = (float)(units * power_of_two(exponent - format->bias - format->fraction_bits));
    if (code > format->largest)
        size = format->has_infinity && code == format->largest + 1 ? INFINITY : NAN;
    return f32_from_bits(f32_bits(size) | (bits & sign_bit) << (32 - format->bits));
}

static inline u32 pack(float low, float high, const Format *format) {
    return encode(low, format) | encode(high, format) << format->bits;
}

u32 pack_bf16(float low, float high) {
    return pack(low, high, &FORMAT_BF16);
}

u32 pack_f16(float low, float high) {
    return pack(low, high, &FORMAT_F16);
}

u32 pack_e4m3(float low, float high) {
    require_capability(89, "conversion to fp8");
    return pack(low, high, &FORMAT_E4M3);
}

u32 pack_e5m2(float low, float high) {
    require_capability(89, "conversion to fp8");
    return pack(low, high, &FORMAT_E5M2);
}

u32 saturated_pair(float x, int dtype) {
    Format format = dtype == F16 ? FORMAT_F16 : FORMAT_BF16;
    format.saturates = true;
    return pack(x, x, &format);
}

// A double holds the product exactly, and so many more bits of the sum that it rounds as if once.
u32 pair_fma(u32 a, u32 b, u32 c, int dtype) {
    const Format *format = dtype == F16 ? &FORMAT_F16 : &FORMAT_BF16;
    u32 pair = 0;
    for (int shift = 0; shift < 32; shift += 16) {
        const double product =
            (double)decode(a >> shift & 0xFFFF, format) * decode(b >> shift & 0xFFFF, format);
        pair |= encode(product + decode(c >> shift & 0xFFFF, format), format) << shift;
    }
    return pair;
}

float f16_value(u32 bits) {
    return decode(bits, &FORMAT_F16);
}

void tensor_core_check_dtypes(const char *instruction, int a_dtype, int b_dtype) {
    bool paired = a_dtype == b_dtype || (is_fp8(a_dtype) && is_fp8(b_dtype));
    if (!paired || a_dtype == F64 || a_dtype == S32)
        fault(ILLEGAL_INSTRUCTION, "no %s takes dtypes %d and %d", instruction, a_dtype, b_dtype);
}

int tensor_core_bytes(int dtype) {
    if (dtype == F32)
        return 4;
    return dtype == F16 || dtype == BF16 ? 2 : 1;
}

float tensor_core_value(int dtype, const unsigned char *element) {
    u32 bits;
    switch (dtype) {
    case BF16:
        return f32_from_bits((u32)element[0] << 16 | (u32)element[1] << 24);
    case F16:
        return f16_value(element[0] | (u32)element[1] << 8);
    case E4M3:
        return decode(*element, &FORMAT_E4M3);
    case E5M2:
        return decode(*element, &FORMAT_E5M2);
    case S8:
        return (signed char)*element;
    default:
        memcpy(&bits, element, sizeof bits);
        return f32_from_bits(bits & ~0U << TF32_DROPPED_BITS);
    }
}

u32 tf32_bits(u32 bits) {
    const u32 last_kept = 1U << TF32_DROPPED_BITS;
    const u32 infinity = 0x7F800000;
    if ((bits & ~(1U << 31)) > infinity)
        return 0x7FFFFFFF & -last_kept;
    const bool tie_goes_down = launch.kernel->capability >= 90 && !(bits & last_kept);
    return (bits + last_kept / 2 - tie_goes_down) & -last_kept;
}

int f64_to_s32(double x) {
    return isnan(x) ? 0 : (int)rint(fmin(fmax(x, INT_MIN), INT_MAX));
}

int f32_to_s32(float x) {
    return f64_to_s32(x);
}

float f64_to_f32_toward_zero(double x) {
    float nearest = (float)x;
    return fabsf(nearest) > fabs(x) ? nextafterf(nearest, 0) : nearest;
}

// ---- Arithmetic ----

float f32_fma(float a, float b, float c) {
    return fmaf(a, b, c);
}

float f32_abs(float x) {
    return fabsf(x);
}

// Unlike C, PTX puts -0 below +0.
float f32_min(float a, float b) {
    if (isnan(a) || isnan(b))
        return NAN;
    return a < b || (a == b && signbit(a)) ? a : b;
}

float f32_max(float a, float b) {
    if (isnan(a) || isnan(b))
        return NAN;
    return a > b || (a == b && !signbit(a)) ? a : b;
}

// Relative errors that, with the final rounding, come to one and two units in the last place.
static const double ONE_ULP = 0x1p-25;
static const double TWO_ULPS = 0x1.8p-24;

// The error depends on the value alone, so equal calls give equal bits. Exact results stay exact.
static float blur(double exact, double most_error) {
    if (!isfinite(exact) || (float)exact == exact)
        return (float)exact;
    return (float)(exact + most_error * ((double)(s64)scramble(f64_bits(exact)) * 0x1p-63));
}

static float approximate(double exact, double relative_error) {
    return blur(exact, exact * relative_error);
}

static float flush(float x) {
    return fabsf(x) < FLT_MIN ? copysignf(0, x) : x;
}

float approx_exp2(float x) {
    return flush(approximate(exp2((double)flush(x)), TWO_ULPS));
}

float f32_sqrt(float x) {
    return sqrtf(x);
}

float f32_rsqrt(float x) {
    return (float)(1 / sqrt((double)x));
}

float approx_reciprocal(float x) {
    return flush(approximate(1.0 / flush(x), ONE_ULP));
}

float approx_log2(float x) {
    double exact = log2((double)x);
    return fabs(exact) < 1 ? blur(exact, 0x1.8p-23) : approximate(exact, TWO_ULPS);
}

float approx_sqrt(float x) {
    return approximate(sqrt((double)x), ONE_ULP);
}

float approx_rsqrt(float x) {
    return approximate(1 / sqrt((double)x), ONE_ULP);
}

float approx_divide(float a, float b) {
    return approximate((double)a / b, TWO_ULPS);
}
