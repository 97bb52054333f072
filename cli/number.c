// Rounds, encodes and decodes values of every dtype.
#include "cli/number.h"

#include <math.h>
#include <string.h>
#include <strings.h>

const DtypeInfo NUMBER_TYPES[DTYPE_COUNT] = {EACH_DTYPE(DTYPE_ROW)};

static bool is_named(const char *name, size_t length, const char *candidate) {
    return strlen(candidate) == length && strncasecmp(name, candidate, length) == 0;
}

tw_dtype number_type_find(const char *name, size_t length) {
    for (int dtype = TW_F64; dtype < DTYPE_COUNT; dtype++) {
        const DtypeInfo *type = &NUMBER_TYPES[dtype];
        if (is_named(name, length, type->name) || is_named(name, length, type->long_name))
            return (tw_dtype)dtype;
    }
    return TW_DTYPE_DEFAULT;
}

double number_epsilon(tw_dtype dtype) {
    return ldexp(1, -NUMBER_TYPES[dtype].format.fraction_bits);
}

// ---- Floats of 8 and 16 bits ----

static unsigned sign_bit(const DtypeInfo *type) {
    return 1U << (type->bits - 1);
}

// Of the smallest normal value.
static int least_exponent(const DtypeInfo *type) {
    return 2 - (int)(sign_bit(type) >> (type->format.fraction_bits + 1));
}

static int exponent_of(const DtypeInfo *type, double magnitude) {
    int least = least_exponent(type);
    return magnitude < ldexp(1, least) ? least : ilogb(magnitude);
}

static double round_small(const DtypeInfo *type, double value) {
    double magnitude = fabs(value);
    if (isfinite(magnitude)) {
        double step = ldexp(1, exponent_of(type, magnitude) - type->format.fraction_bits);
        magnitude = nearbyint(magnitude / step) * step;
    }
    if (magnitude > type->largest)
        magnitude = type->bits == 8 ? type->largest : INFINITY;
    return copysign(magnitude, value);
}

static unsigned infinity_bits(const DtypeInfo *type) {
    return sign_bit(type) - (1U << type->format.fraction_bits);
}

// `value` has been rounded.
static unsigned encode_small(const DtypeInfo *type, double value) {
    unsigned sign = signbit(value) ? sign_bit(type) : 0;
    if (isnan(value))
        return sign_bit(type) - 1;
    if (isinf(value))
        return sign | infinity_bits(type);
    int exponent = exponent_of(type, fabs(value));
    // A normal value's leading 1 carries into the exponent's field.
    unsigned significand = (unsigned)ldexp(fabs(value), type->format.fraction_bits - exponent);
    unsigned field = (unsigned)(exponent - least_exponent(type));
    return sign | ((field << type->format.fraction_bits) + significand);
}

static double decode_small(const DtypeInfo *type, unsigned bits) {
    unsigned unsigned_bits = bits & (sign_bit(type) - 1);
    unsigned field = unsigned_bits >> type->format.fraction_bits;
    unsigned steps = field > 0 ? field - 1 : 0;
    unsigned significand = unsigned_bits - (steps << type->format.fraction_bits);
    double magnitude =
        ldexp(significand, (int)steps + least_exponent(type) - type->format.fraction_bits);
    if (magnitude > type->largest)
        magnitude = unsigned_bits == infinity_bits(type) ? INFINITY : NAN;
    return bits & sign_bit(type) ? -magnitude : magnitude;
}

// ---- Any dtype ----

typedef union {
    double f64;
    float f32;
    int64_t s64;
    uint32_t bits32;
    uint16_t bits16;
    uint8_t bits8;
} Element;

double number_round(tw_dtype dtype, double value) {
    const DtypeInfo *type = &NUMBER_TYPES[dtype];
    if (dtype == TW_F64)
        return value;
    if (dtype == TW_F32)
        return (float)value;
    if (dtype == TW_BOOL)
        return value != 0;
    if (dtype == TW_E8M0)
        return isnan(value)
                   ? value
                   : exp2(round(log2(fmin(fmax(fabs(value), type->least), type->largest))));
    if (!number_is_integer(dtype))
        return round_small(type, value);
    return isnan(value) ? 0 : fmin(fmax(nearbyint(value), type->least), type->largest);
}

// For any dtype but f32, f64 and s64. `value` has been rounded.
static uint32_t code_of(tw_dtype dtype, double value) {
    if (dtype == TW_E8M0)
        return isnan(value) ? UINT8_MAX
                            : (uint32_t)(ilogb(value) + NUMBER_TYPES[dtype].format.bias);
    return number_is_integer(dtype) ? (uint32_t)(int64_t)value
                                    : encode_small(&NUMBER_TYPES[dtype], value);
}

void number_store(tw_dtype dtype, void *to, double value) {
    int size = number_size(dtype);
    double rounded = number_round(dtype, value);
    Element element = {.f64 = rounded};
    if (dtype == TW_F32)
        element.f32 = (float)rounded;
    else if (dtype == TW_S64)
        element.s64 = (int64_t)rounded;
    else if (size == 4)
        element.bits32 = code_of(dtype, rounded);
    else if (size == 2)
        element.bits16 = (uint16_t)code_of(dtype, rounded);
    else if (size == 1)
        element.bits8 = (uint8_t)code_of(dtype, rounded);
    memcpy(to, &element, (size_t)size);
}

double number_load(tw_dtype dtype, const void *from) {
    const DtypeInfo *type = &NUMBER_TYPES[dtype];
    if (dtype == TW_F64 || dtype == TW_F32)
        return dtype == TW_F64 ? *(const double *)from : *(const float *)from;
    if (dtype == TW_S64)
        return (double)*(const int64_t *)from;
    uint32_t bits = type->bits == 8    ? *(const uint8_t *)from
                    : type->bits == 16 ? *(const uint16_t *)from
                                       : *(const uint32_t *)from;
    if (dtype == TW_BOOL)
        return bits != 0;
    if (dtype == TW_E8M0)
        return bits == UINT8_MAX ? NAN : exp2((double)bits - type->format.bias);
    if (!number_is_integer(dtype))
        return decode_small(type, bits);
    return bits <= type->largest ? bits : bits - ldexp(1, type->bits);
}
