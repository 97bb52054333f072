// Converts between a dtype's bits and `real`, the type that the epilogue computes in. It also has
// helpers that realign bytes and pass a `real` between lanes.
//
// It needs `real`, `accum`, REAL_DTYPE and RAW_SUMS from variant.h. `dtype` is a constant at every
// call, so the compiler keeps only that dtype's branch. Any thread may call these alone, except
// shuffle_real, which the 32 lanes of a warp call together.
#ifndef TW_DEVICE_CONVERT_H
#define TW_DEVICE_CONVERT_H

#include "device/ptx/base.h"
#include "device/ptx/number.h"
#include "device/variant.h"

DEVICE float e4m3_value(u32 bits) {
    // An e4m3's fields fit inside an f16's. The bias of an f16's exponent is 8 greater, which the
    // factor of 256 undoes. Only NaN, which is 0x7F in e4m3, needs a case of its own.
    const u32 magnitude = (bits & 0x7F) == 0x7F ? 0x7E00 : (bits & 0x7F) << 7;
    return f16_value((bits & 0x80) << 8 | magnitude) * 256.0F;
}

// An e8m0 is an f32's exponent alone. Its two ends need the fraction's first bit too: without it, 0
// would be zero and not 2^-127, and 255 would be infinity and not NaN.
DEVICE float e8m0_value(u32 bits) {
    return f32_from_bits(bits << 23 | (u32)(bits == 0 || bits == 0xFF) << 22);
}

// Returns the value of the element in the low bits of `bits`, and ignores the higher ones.
DEVICE real decode(u64 bits, int dtype) {
    const u32 word = (u32)bits;
    if (dtype == BF16)
        return f32_from_bits(word << 16);
    if (dtype == F16)
        return f16_value(word);
    if (dtype == F32)
        return f32_from_bits(word);
    if (dtype == F64)
        return (real)f64_from_bits(bits);
    if (dtype == E4M3)
        return e4m3_value(word);
    if (dtype == E5M2)
        return f16_value(word << 8);
    if (dtype == S8)
        return (real)(signed char)word;
    if (dtype == S64)
        return (real)(s64)bits;
    if (dtype == U8 || dtype == BOOL)
        return (real)(dtype == U8 ? word & 0xFF : (word & 0xFF) != 0);
    if (dtype == E8M0)
        return e8m0_value(word & 0xFF);
    return (real)(int)word;
}

// The instructions that round to a small float start from f32, and rounding an f64 twice can give
// the wrong neighbour. So this cuts x short instead, and sets the last bit if anything was lost.
// The second rounding then gives what a single one would have.
DEVICE float narrow(real x) {
    if (REAL_DTYPE == F32)
        return (float)x;
    const float cut = f64_to_f32_toward_zero(x);
    return f32_from_bits(f32_bits(cut) | (u32)(cut != x));
}

DEVICE int round_to_s32(real x) {
    return REAL_DTYPE == F32 ? f32_to_s32((float)x) : f64_to_s32(x);
}

DEVICE u32 round_to_s8(real x) {
    const int whole = smaller(round_to_s32(x), 127);
    return (u32)(whole < -128 ? -128 : whole) & 0xFF;
}

// Returns the bits of two adjacent elements as they lie in memory, with `low` first. The GPU rounds
// two small floats with one instruction. Two F64s would not fit, so `dtype` may not be F64.
DEVICE u64 encode_pair(real low, real high, int dtype) {
    if (dtype == BF16)
        return pack_bf16(narrow(low), narrow(high));
    if (dtype == F16)
        return pack_f16(narrow(low), narrow(high));
    if (dtype == F32)
        return f32_bits((float)low) | (u64)f32_bits((float)high) << 32;
    if (dtype == E4M3)
        return pack_e4m3(narrow(low), narrow(high));
    if (dtype == E5M2)
        return pack_e5m2(narrow(low), narrow(high));
    if (dtype == S8)
        return round_to_s8(low) | round_to_s8(high) << 8;
    return (u32)round_to_s32(low) | (u64)(u32)round_to_s32(high) << 32;
}

DEVICE u64 encode(real x, int dtype) {
    return dtype == F64 ? f64_bits(x) : encode_pair(x, 0, dtype);
}

// An f32 cannot hold every s32. So where an integer product has no epilogue and an s32 result, its
// sums pass through as raw bits, and are stored as if they were f32.
DEVICE real from_accumulator(accum sum) {
    return RAW_SUMS ? f32_from_bits((u32)(int)sum) : (real)sum;
}

// A vector can be loaded or stored only at a multiple of 16 bytes. Given two adjacent vectors, this
// returns the 16 bytes that start `skew` (0 to 15) bytes into `low`. Registers cannot be indexed by
// a variable, so it shifts by 8 bytes or none, then by 4 or none, and then by the rest.
DEVICE Vector realign(Vector low, Vector high, u32 skew) {
    u32 words[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        words[i] = i < 4 ? low.word[i % 4] : high.word[i % 4];
    UNROLL
    for (int i = 0; i < 6; i++)
        words[i] = skew & 8 ? words[i + 2] : words[i];
    UNROLL
    for (int i = 0; i < 5; i++)
        words[i] = skew & 4 ? words[i + 1] : words[i];
    Vector vector;
    UNROLL
    for (int i = 0; i < 4; i++)
        vector.word[i] = funnel_shift(words[i], words[i + 1], skew % 4 * 8);
    return vector;
}

// Returns the x of lane `from_lane`. A shuffle passes 32 bits, so an f64 takes two.
DEVICE real shuffle_real(real x, int from_lane) {
    if (REAL_DTYPE == F32)
        return f32_from_bits(shuffle(f32_bits((float)x), from_lane));
    const u64 bits = f64_bits(x);
    const u64 low = shuffle((u32)bits, from_lane);
    const u64 high = shuffle((u32)(bits >> 32), from_lane);
    return (real)f64_from_bits(low | high << 32);
}

#endif
