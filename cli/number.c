// Rounds, encodes and decodes values of every dtype.
#include "cli/number.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

const NumberType NUMBER_TYPES[NUMBER_TYPE_COUNT] = {
    [TW_F64] = {"f64", "float64", 8, 52, DBL_MAX},
    [TW_F32] = {"f32", "float32", 4, 23, FLT_MAX},
    [TW_F16] = {"f16", "float16", 2, 10, 65504},
    [TW_BF16] = {"bf16", "bfloat16", 2, 7, 0x1.fep127},
    [TW_E4M3] = {"e4m3", "float8_e4m3fn", 1, 3, 448},
    [TW_E5M2] = {"e5m2", "float8_e5m2", 1, 2, 57344},
    [TW_S8] = {"s8", "int8", 1, 0, INT8_MAX},
    [TW_S32] = {"s32", "int32", 4, 0, INT32_MAX},
};

static bool is_named(const char *name, size_t length, const char *candidate) {
    return strlen(candidate) == length && strncasecmp(name, candidate, length) == 0;
}

tw_dtype number_type_find(const char *name, size_t length) {
    for (int dtype = TW_F64; dtype < NUMBER_TYPE_COUNT; dtype++) {
        const NumberType *type = &NUMBER_TYPES[dtype];
        if (is_named(name, length, type->name) || is_named(name, length, type->long_name))
            return (tw_dtype)dtype;
    }
    return TW_DTYPE_DEFAULT;
}

double number_epsilon(tw_dtype dtype) {
    return ldexp(1, -NUMBER_TYPES[dtype].fraction_bits);
}

// ---- Floats of 8 and 16 bits ----

static unsigned sign_bit(const NumberType *type) {
    return 1U << (8 * type->size - 1);
}

// Of the smallest normal value.
static int least_exponent(const NumberType *type) {
    return 2 - (int)(sign_bit(type) >> (type->fraction_bits + 1));
}

static int exponent_of(const NumberType *type, double magnitude) {
    int least = least_exponent(type);
    return magnitude < ldexp(1, least) ? least : ilogb(magnitude);
}

static double round_small(const NumberType *type, double value) {
    double magnitude = fabs(value);
    if (isfinite(magnitude)) {
        double step = ldexp(1, exponent_of(type, magnitude) - type->fraction_bits);
        magnitude = nearbyint(magnitude / step) * step;
    }
    if (magnitude > type->largest)
        magnitude = type->size == 1 ? type->largest : INFINITY;
    return copysign(magnitude, value);
}

static unsigned infinity_bits(const NumberType *type) {
    return sign_bit(type) - (1U << type->fraction_bits);
}

// `value` has been rounded.
static unsigned encode_small(const NumberType *type, double value) {
    unsigned sign = signbit(value) ? sign_bit(type) : 0;
    if (isnan(value))
        return sign_bit(type) - 1;
    if (isinf(value))
        return sign | infinity_bits(type);
    int exponent = exponent_of(type, fabs(value));
    // A normal value's leading 1 carries into the exponent's field.
    unsigned significand = (unsigned)ldexp(fabs(value), type->fraction_bits - exponent);
    unsigned field = (unsigned)(exponent - least_exponent(type));
    return sign | ((field << type->fraction_bits) + significand);
}

static double decode_small(const NumberType *type, unsigned bits) {
    unsigned unsigned_bits = bits & (sign_bit(type) - 1);
    unsigned field = unsigned_bits >> type->fraction_bits;
    unsigned steps = field > 0 ? field - 1 : 0;
    unsigned significand = unsigned_bits - (steps << type->fraction_bits);
    double magnitude = ldexp(significand, (int)steps + least_exponent(type) - type->fraction_bits);
    if (magnitude > type->largest)
        magnitude = unsigned_bits == infinity_bits(type) ? INFINITY : NAN;
    return bits & sign_bit(type) ? -magnitude : magnitude;
}

// ---- Any dtype ----

typedef union {
    double f64;
    float f32;
    int32_t s32;
    int8_t s8;
    uint16_t bits16;
    uint8_t bits8;
} Element;

double number_round(tw_dtype dtype, double value) {
    const NumberType *type = &NUMBER_TYPES[dtype];
    if (dtype == TW_F64)
        return value;
    if (dtype == TW_F32)
        return (float)value;
    if (type->fraction_bits > 0)
        return round_small(type, value);
    return isnan(value) ? 0 : fmin(fmax(nearbyint(value), -type->largest - 1), type->largest);
}

void number_store(tw_dtype dtype, void *to, double value) {
    const NumberType *type = &NUMBER_TYPES[dtype];
    double rounded = number_round(dtype, value);
    Element element = {.f64 = rounded};
    if (dtype == TW_F32)
        element.f32 = (float)rounded;
    else if (dtype == TW_S32)
        element.s32 = (int32_t)rounded;
    else if (dtype == TW_S8)
        element.s8 = (int8_t)rounded;
    else if (type->size == 2)
        element.bits16 = (uint16_t)encode_small(type, rounded);
    else if (type->size == 1)
        element.bits8 = (uint8_t)encode_small(type, rounded);
    memcpy(to, &element, (size_t)type->size);
}

double number_load(tw_dtype dtype, const void *from) {
    const NumberType *type = &NUMBER_TYPES[dtype];
    switch (dtype) {
    case TW_F64:
        return *(const double *)from;
    case TW_F32:
        return *(const float *)from;
    case TW_S32:
        return *(const int32_t *)from;
    case TW_S8:
        return *(const int8_t *)from;
    default:
        return decode_small(type,
                            type->size == 2 ? *(const uint16_t *)from : *(const uint8_t *)from);
    }
}
