// Conversions between a vector of Reals and LANES adjacent elements of any dtype. They give the
// values that dtype_load and dtype_store give.
#ifndef TW_CPU_SIMD_CONVERT_H
#define TW_CPU_SIMD_CONVERT_H

#include "cpu/simd/vector.h"

// The library's own table is in another file, so the compiler could not fold its values into code.
static const DtypeInfo KNOWN_DTYPES[DTYPE_COUNT] = {EACH_DTYPE(DTYPE_ROW)};

#if REAL_BITS == 32

enum { F32_FRACTION_BITS = 23, F32_BIAS = 127, F32_MAGNITUDE = 0x7fffffff };
enum { F32_INFINITY = 0x7f800000, BF16_NAN = 0x7fff };

INLINE Floats power_of_two(int exponent) {
    return (Floats)splat_word((uint32_t)(exponent + F32_BIAS) << F32_FRACTION_BITS);
}

// This and `encode` are for floats with fewer exponent bits than f32.
INLINE Floats decode(tw_dtype dtype, Words bits) {
    const FloatFormat format = KNOWN_DTYPES[dtype].format;
    const int sign_place = KNOWN_DTYPES[dtype].bits - 1;
    Ints code = (Ints)bits & ((1 << sign_place) - 1);
    Ints normal = (code << (F32_FRACTION_BITS - format.fraction_bits)) +
                  ((F32_BIAS - format.bias) << F32_FRACTION_BITS);
    Floats subnormal = __builtin_convertvector(code, Floats) *
                       power_of_two(1 - format.bias - format.fraction_bits);
    Words value = CHOOSE(code >= 1 << format.fraction_bits, (Words)normal, subnormal);
    // Filling the exponent makes an infinity of a zero fraction, and a NaN of any other.
    value |= (Words)(code > (int)format.largest) & F32_INFINITY;
    return (Floats)(value | (bits >> sign_place << 31));
}

// Drops low bits, rounding to nearest even. A carry runs into the exponent, as it should.
INLINE Words shift_rounding(Words bits, int shift) {
    return (bits + ((1U << (shift - 1)) - 1) + ((bits >> shift) & 1)) >> shift;
}

INLINE Words encode(tw_dtype dtype, Floats x) {
    const FloatFormat format = KNOWN_DTYPES[dtype].format;
    const int sign_place = KNOWN_DTYPES[dtype].bits - 1;
    const unsigned overflow = KNOWN_DTYPES[dtype].bits == 8 ? format.largest : format.infinity;
    Words magnitude = (Words)x & F32_MAGNITUDE;
    Words normal = shift_rounding(magnitude - ((F32_BIAS - format.bias) << F32_FRACTION_BITS),
                                  F32_FRACTION_BITS - format.fraction_bits);
    // Adding a number whose last place is the subnormals' spacing makes the adder round.
    Floats rounder = power_of_two(1 - format.bias - format.fraction_bits + F32_FRACTION_BITS);
    Words subnormal = (Words)((Floats)magnitude + rounder) - (Words)rounder;
    Words code = CHOOSE((Floats)magnitude < power_of_two(1 - format.bias), subnormal, normal);
    code = CHOOSE((Ints)code > (int)format.largest, splat_word(overflow), code);
    code |= (Words)x >> 31 << sign_place;
    return CHOOSE(IS_NAN(x), splat_word((1U << sign_place) - 1), code);
}

INLINE Words encode_bf16(Floats x) {
    return CHOOSE(IS_NAN(x), splat_word(BF16_NAN), shift_rounding((Words)x, 16));
}

INLINE Ints encode_integer(Floats x, int32_t least, int32_t most) {
    // From 2^23 on every float is whole. Below that, adding 2^23 rounds away the fraction.
    Floats magnitude = (Floats)((Words)x & F32_MAGNITUDE);
    Floats rounder = power_of_two(F32_FRACTION_BITS);
    Floats whole = CHOOSE(magnitude < rounder, magnitude + rounder - rounder, magnitude);
    whole = (Floats)((Words)whole | ((Words)x ^ (Words)magnitude));
    Ints under = whole <= (float)least;
    Ints over = whole >= (float)most;
    Ints inside = (whole > (float)least) & (whole < (float)most);
    Ints exact = __builtin_convertvector((Floats)((Ints)whole & inside), Ints);
    return exact | (under & least) | (over & most);
}

// For the dtypes that no factor or output has.
FUNCTION Reals load_rare(tw_dtype dtype, const char *from) {
    if (dtype == TW_U8 || dtype == TW_BOOL) {
        const Ints bytes = (Ints)load_8_bit(from);
        return __builtin_convertvector(dtype == TW_U8 ? bytes : (bytes != 0) & 1, Floats);
    }
    float lanes[LANES];
    for (int64_t i = 0; i < LANES; i++) {
        // By way of a double, a large s64 would be rounded twice.
        int64_t whole = 0;
        memcpy(&whole, from + i * (int64_t)sizeof whole, sizeof whole);
        lanes[i] = (float)whole;
    }
    return load(lanes);
}

// An e5m2 is the top of an f16. An e4m3, one bit lower, reads as an f16 that is 2^8 too small. Only
// its NaN has seven ones, and so carries into the bit that makes that f16 a NaN too.
INLINE Floats load_fp8(tw_dtype dtype, const char *from) {
#if defined(LOADS_F16)
    const Shorts codes = load_bytes_as_shorts(from);
    const Shorts low = codes * 128 & ~0x4000;
    const Shorts halves = dtype == TW_E5M2 ? codes * 256 : low | ((low + 128) & 0x4000);
    return dtype == TW_E5M2 ? load_f16(&halves) : load_f16(&halves) * 256;
#else
    return decode(dtype, load_8_bit(from));
#endif
}

INLINE Reals load_as(tw_dtype dtype, const char *from) {
    switch (dtype) {
    case TW_F64: {
        float narrowed[LANES];
        store_narrowed(narrowed, (Doubles)load(from));
        store_narrowed(narrowed + DOUBLE_LANES, (Doubles)load(from + SIMD_BYTES));
        return load(narrowed);
    }
    case TW_F16:
#if defined(LOADS_F16)
        return load_f16(from);
#else
        return decode(TW_F16, load_16_bit(from));
#endif
    case TW_BF16:
        return (Floats)(load_16_bit(from) << 16);
    case TW_E4M3:
    case TW_E5M2:
        return load_fp8(dtype, from);
    case TW_E8M0: {
        // The bit that makes 255 a NaN also makes 0 the subnormal 2^-127.
        const Words bits = load_8_bit(from);
        const Words is_odd = (Words)((bits == 0) | (bits == UINT8_MAX));
        return (Floats)(bits << F32_FRACTION_BITS | (is_odd & 1 << (F32_FRACTION_BITS - 1)));
    }
    case TW_S8:
        return __builtin_convertvector(load_signed_8_bit(from), Floats);
    case TW_S32:
        return __builtin_convertvector((Ints)load(from), Floats);
    case TW_F32:
        return load(from);
    default:
        return load_rare(dtype, from);
    }
}

INLINE void store_as(tw_dtype dtype, char *to, Reals x) {
    switch (dtype) {
    case TW_F64: {
        float lanes[LANES];
        store(lanes, x);
        store(to, (Reals)load_widened(lanes));
        store(to + SIMD_BYTES, (Reals)load_widened(lanes + DOUBLE_LANES));
        break;
    }
    case TW_F16:
        store_16_bit(to, encode(TW_F16, x));
        break;
    case TW_BF16:
        store_16_bit(to, encode_bf16(x));
        break;
    case TW_E4M3:
        store_8_bit(to, encode(TW_E4M3, x));
        break;
    case TW_E5M2:
        store_8_bit(to, encode(TW_E5M2, x));
        break;
    case TW_S8:
        store_8_bit(to, (Words)encode_integer(x, INT8_MIN, INT8_MAX) & UINT8_MAX);
        break;
    case TW_S32:
        store(to, (Reals)encode_integer(x, INT32_MIN, INT32_MAX));
        break;
    default:
        store(to, x);
    }
}

#else

// Narrow dtypes are rare beside f64, and going through f32 would round twice, so they go one by
// one.
INLINE Reals load_as(tw_dtype dtype, const char *from) {
    if (dtype == TW_F64)
        return load(from);
    if (dtype == TW_F32)
        return load_widened((const float *)from);
    double lanes[LANES];
    for (int64_t i = 0; i < LANES; i++)
        lanes[i] = dtype_load(dtype, from + i * dtype_size(dtype));
    return load(lanes);
}

INLINE void store_as(tw_dtype dtype, char *to, Reals x) {
    if (dtype == TW_F64) {
        store(to, x);
    } else if (dtype == TW_F32) {
        store_narrowed((float *)to, x);
    } else {
        for (int64_t i = 0; i < LANES; i++)
            dtype_store(dtype, to + i * dtype_size(dtype), x[i]);
    }
}

#endif

#endif
