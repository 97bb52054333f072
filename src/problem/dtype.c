// The table of dtypes, and conversions of single values.
#include "problem/dtype.h"

#include <math.h>
#include <string.h>

const DtypeInfo DTYPES[DTYPE_COUNT] = {{.name = "default"}, EACH_DTYPE(DTYPE_ROW)};

#define CHECK_CODE(NAME, ...) _Static_assert((int)TW_##NAME == NAME, #NAME " is out of order");
EACH_DTYPE(CHECK_CODE)

tw_dtype dtype_find(const char *name, size_t length) {
    for (int dtype = TW_F64; dtype < DTYPE_COUNT; dtype++) {
        if (strlen(DTYPES[dtype].name) == length && memcmp(DTYPES[dtype].name, name, length) == 0)
            return (tw_dtype)dtype;
    }
    return TW_DTYPE_DEFAULT;
}

static double decode(const DtypeInfo *dtype, unsigned bits) {
    const FloatFormat *format = &dtype->format;
    unsigned code = bits & ~(1U << (dtype->bits - 1));
    double magnitude = code == format->infinity ? INFINITY : NAN;
    if (code <= format->largest) {
        // Subnormals have the spacing of exponent 1, and no leading bit.
        int field = (int)(code >> format->fraction_bits);
        int exponent = field > 0 ? field : 1;
        unsigned steps = code - ((unsigned)(exponent - 1) << format->fraction_bits);
        magnitude = ldexp(steps, exponent - format->bias - format->fraction_bits);
    }
    return bits != code ? -magnitude : magnitude;
}

static unsigned encode(const DtypeInfo *dtype, double value) {
    const FloatFormat *format = &dtype->format;
    unsigned sign_bit = 1U << (dtype->bits - 1);
    if (isnan(value))
        return sign_bit - 1;
    unsigned sign = signbit(value) ? sign_bit : 0;
    unsigned overflow = dtype->bits == 8 ? format->largest : format->infinity;
    if (isinf(value))
        return sign | overflow;
    if (value == 0)
        return sign;
    int field = ilogb(value) + format->bias;
    int exponent = field > 0 ? field : 1;
    double steps = rint(ldexp(fabs(value), format->bias + format->fraction_bits - exponent));
    // Rounding up to a power of two carries into the exponent's bits.
    unsigned code = ((unsigned)(exponent - 1) << format->fraction_bits) + (unsigned)steps;
    return sign | (code > format->largest ? overflow : code);
}

static uint64_t encode_integer(const DtypeInfo *dtype, double value) {
    return isnan(value) ? 0 : (uint64_t)llrint(fmin(fmax(value, dtype->least), dtype->largest));
}

// An e8m0 has no sign, fraction or zero, so this takes the power of two at or below the magnitude.
static unsigned encode_exponent(const DtypeInfo *dtype, double value) {
    const double within = fmin(fmax(fabs(value), dtype->least), dtype->largest);
    return isnan(value) ? UINT8_MAX : (unsigned)(ilogb(within) + dtype->format.bias);
}

typedef union {
    double f64;
    float f32;
    int64_t s64;
    uint32_t bits32;
    uint16_t bits16;
    uint8_t bits8;
} Element;

double dtype_load(tw_dtype dtype, const void *from) {
    const DtypeInfo *info = &DTYPES[dtype];
    Element element = {0};
    memcpy(&element, from, (size_t)dtype_size(dtype));
    if (dtype == TW_F64 || dtype == TW_F32)
        return dtype == TW_F64 ? element.f64 : element.f32;
    if (dtype == TW_S64 || dtype == TW_BOOL)
        return dtype == TW_S64 ? (double)element.s64 : element.bits8 != 0;
    if (dtype == TW_E8M0)
        return element.bits8 == UINT8_MAX ? NAN : ldexp(1, element.bits8 - info->format.bias);
    uint32_t bits = info->bits == 8    ? element.bits8
                    : info->bits == 16 ? element.bits16
                                       : element.bits32;
    if (!dtype_is_integer(dtype))
        return decode(info, bits);
    // In two's complement, the codes past the largest value are the negative ones.
    return bits > info->largest ? bits + 2 * info->least : bits;
}

void dtype_store(tw_dtype dtype, void *to, double value) {
    const DtypeInfo *info = &DTYPES[dtype];
    Element element = {.f64 = value};
    if (dtype == TW_F32) {
        element.f32 = (float)value;
    } else if (dtype != TW_F64) {
        uint64_t bits = dtype_is_integer(dtype) ? encode_integer(info, value)
                        : dtype == TW_E8M0      ? encode_exponent(info, value)
                                                : encode(info, value);
        element = info->bits == 8    ? (Element){.bits8 = (uint8_t)bits}
                  : info->bits == 16 ? (Element){.bits16 = (uint16_t)bits}
                  : info->bits == 32 ? (Element){.bits32 = (uint32_t)bits}
                                     : (Element){.s64 = (int64_t)bits};
    }
    memcpy(to, &element, (size_t)dtype_size(dtype));
}

double dtype_round(tw_dtype dtype, double value) {
    Element element;
    dtype_store(dtype, &element, value);
    return dtype_load(dtype, &element);
}
