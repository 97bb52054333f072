// The table of dtypes, and conversions of single values.
#include "problem/dtype.h"

#include <math.h>
#include <string.h>

const DtypeInfo DTYPES[DTYPE_COUNT] = {
    [TW_DTYPE_DEFAULT] = {"default", 0, TW_DTYPE_DEFAULT, TW_DTYPE_DEFAULT, 0},
    [TW_F64] = {"f64", 64, TW_F64, TW_F64, 80},
    [TW_F32] = {"f32", 32, TW_F32, TW_F32, 80},
    [TW_F16] = {"f16", 16, TW_F32, TW_F16, 80},
    [TW_BF16] = {"bf16", 16, TW_F32, TW_BF16, 80},
    [TW_E4M3] = {"e4m3", 8, TW_F32, TW_BF16, 89},
    [TW_E5M2] = {"e5m2", 8, TW_F32, TW_BF16, 89},
    [TW_S8] = {"s8", 8, TW_S32, TW_S32, 80},
    [TW_S32] = {"s32", 32, TW_DTYPE_DEFAULT, TW_DTYPE_DEFAULT, 80},
};

// A float of 16 bits or fewer. Without its sign, a larger code is a larger value.
typedef struct {
    int fraction_bits;
    int bias;
    unsigned sign;
    unsigned largest;  // the code of the largest finite value
    unsigned infinity; // 0 if there is none; every other code past `largest` is a NaN
    unsigned nan;
    bool saturates;
} Format;

static const Format FORMATS[DTYPE_COUNT] = {
    [TW_F16] = {10, 15, 0x8000, 0x7bff, 0x7c00, 0x7fff, false},
    [TW_BF16] = {7, 127, 0x8000, 0x7f7f, 0x7f80, 0x7fff, false},
    [TW_E4M3] = {3, 7, 0x80, 0x7e, 0, 0x7f, true},
    [TW_E5M2] = {2, 15, 0x80, 0x7b, 0x7c, 0x7f, true},
};

tw_dtype dtype_find(const char *name, size_t length) {
    for (int dtype = TW_F64; dtype < DTYPE_COUNT; dtype++) {
        if (strlen(DTYPES[dtype].name) == length && memcmp(DTYPES[dtype].name, name, length) == 0)
            return (tw_dtype)dtype;
    }
    return TW_DTYPE_DEFAULT;
}

static double decode(const Format *format, unsigned bits) {
    unsigned code = bits & ~format->sign;
    double magnitude = code == format->infinity ? INFINITY : NAN;
    if (code <= format->largest) {
        // Subnormals have the spacing of exponent 1, and no leading bit.
        int field = (int)(code >> format->fraction_bits);
        int exponent = field > 0 ? field : 1;
        unsigned steps = code - ((unsigned)(exponent - 1) << format->fraction_bits);
        magnitude = ldexp(steps, exponent - format->bias - format->fraction_bits);
    }
    return bits & format->sign ? -magnitude : magnitude;
}

static unsigned encode(const Format *format, double value) {
    if (isnan(value))
        return format->nan;
    unsigned sign = signbit(value) ? format->sign : 0;
    unsigned overflow = format->saturates ? format->largest : format->infinity;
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

static int32_t saturate(double value, double least, double most) {
    return isnan(value) ? 0 : (int32_t)rint(fmin(fmax(value, least), most));
}

typedef union {
    double f64;
    float f32;
    uint16_t bits16;
    uint8_t bits8;
    int8_t s8;
    int32_t s32;
} Element;

double dtype_load(tw_dtype dtype, const void *from) {
    Element element = {0};
    memcpy(&element, from, (size_t)dtype_size(dtype));
    switch (dtype) {
    case TW_F32:
        return element.f32;
    case TW_F16:
    case TW_BF16:
        return decode(&FORMATS[dtype], element.bits16);
    case TW_E4M3:
    case TW_E5M2:
        return decode(&FORMATS[dtype], element.bits8);
    case TW_S8:
        return element.s8;
    case TW_S32:
        return element.s32;
    default:
        return element.f64;
    }
}

void dtype_store(tw_dtype dtype, void *to, double value) {
    Element element = {.f64 = value};
    switch (dtype) {
    case TW_F32:
        element.f32 = (float)value;
        break;
    case TW_F16:
    case TW_BF16:
        element.bits16 = (uint16_t)encode(&FORMATS[dtype], value);
        break;
    case TW_E4M3:
    case TW_E5M2:
        element.bits8 = (uint8_t)encode(&FORMATS[dtype], value);
        break;
    case TW_S8:
        element.s8 = (int8_t)saturate(value, INT8_MIN, INT8_MAX);
        break;
    case TW_S32:
        element.s32 = saturate(value, INT32_MIN, INT32_MAX);
        break;
    default:
        break;
    }
    memcpy(to, &element, (size_t)dtype_size(dtype));
}

double dtype_round(tw_dtype dtype, double value) {
    Element element;
    dtype_store(dtype, &element, value);
    return dtype_load(dtype, &element);
}
