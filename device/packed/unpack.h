// Turns codes into the f16 or bf16 weights that the tensor cores take, two at a time, in registers.
//
//     column_lift   is called once for each column and tile
//     lifted_scale  once for each scale, and open_block by each thread that needs that scale
//     unpack_pair   for each pair of codes
//     column_drop   gives what the column's finished sums must be multiplied by
//
// An SM can read about 13 pairs of 4-bit codes from DRAM in a clock, and run 128 instructions. A
// conversion instruction is too slow for that, so a code becomes a float by masks: its bits are put
// where they read as some power of two times its value, and the scale makes up for that power.
//
// A scale may be far outside f16's range, as may a weight. So each column is lifted by a power of
// two, chosen from its exponent, and its sums are dropped by as much afterwards, in f32.
//
// It needs CODING and A_DTYPE. Any thread may call these.
#ifndef TW_DEVICE_PACKED_UNPACK_H
#define TW_DEVICE_PACKED_UNPACK_H

#include "device/convert.h"
#include "device/packed/brick.h"

enum { HALF_SIGN = 0x8000 };

DEVICE Coding coding(void) {
    const Coding c = CODING;
    return c;
}

// A whole zero point is subtracted exactly, in 16 bits. Any other needs f32.
DEVICE int zero_needs_f32(void) {
    const int dtype = coding().zero_dtype;
    return dtype != 0 && !(codes_are_whole(coding()) && (dtype == U8 || dtype == S8));
}

// f16 has too few exponents for both an 8-bit code's range and its scale's.
DEVICE int scales_in_f32(void) {
    return zero_needs_f32() || (A_DTYPE == F16 && code_bits(coding()) == 8);
}

// A zero point of 8, or any power of two, can be multiplied by the scale beforehand with no
// rounding. One multiply-add then does both. In f16 it cannot, since counting_base must be taken
// away too.
DEVICE int zero_joins_scale(void) {
    const Coding c = coding();
    return A_DTYPE == BF16 && codes_are_whole(c) && !c.zero_dtype && (c.zero & (c.zero - 1)) == 0;
}

// The dtype that codes become, before they meet their scale.
DEVICE int code_dtype(void) {
    return scales_in_f32() ? F16 : A_DTYPE;
}

// centred_pair gives values that are 2^code_power() times too small.
DEVICE int code_power(void) {
    const int format = coding().format;
    if (code_dtype() == BF16)
        return format == CODES_E2M1 ? 126 : format == CODES_E4M3 ? 120 : 133;
    return format == CODES_E2M1 ? -1 : format == CODES_E4M3 ? 8 : 0;
}

// ---- Columns ----

// A power of two that may be past f32's range, as two factors that are not.
typedef struct {
    float first;
    float second;
    int exponent;
} Power;

DEVICE Power power_of(int exponent) {
    const Power power = {f32_from_bits((u32)(exponent / 2 + 127) << 23),
                         f32_from_bits((u32)(exponent - exponent / 2 + 127) << 23), exponent};
    return power;
}

DEVICE float times_power(float x, Power power) {
    return x * power.first * power.second;
}

// In f16 a column's largest weight goes to the top of the range. bf16 has room to spare, so there a
// column stays where it is if it can: lifting it could overflow a sum that is really small.
DEVICE int lifted_exponent(int exponent) {
    return A_DTYPE == F16 ? 15 : smaller(greater(exponent, -64), -7);
}

// `course` is the column's. The column may be counted in the course or in the whole matrix.
DEVICE int load_exponent(const char *course, int column) {
    return (short)global_load(course + column % BRICK_N * EXPONENT_BYTES, EXPONENT_BYTES);
}

DEVICE Power column_lift(int exponent) {
    return power_of(lifted_exponent(exponent) - exponent + code_power());
}

DEVICE Power column_drop(int exponent) {
    Power drop = power_of(exponent - lifted_exponent(exponent));
    drop.first = exponent > MOST_EXPONENT ? f32_from_bits(0x7FFFFFFF) : drop.first;
    return drop;
}

// ---- Blocks ----

// A block's zero is here in every form. The compiler keeps only the one that is used.
typedef struct {
    u32 scale; // As lifted_scale gives it.
    u32 minus_zero_pair;
    float zero;
} Block;

// A pair of 2^exponent.
DEVICE u32 power_pair(int exponent, int dtype) {
    return (u32)(dtype == F16 ? (exponent + 15) << 10 : (exponent + 127) << 7) * BOTH_HALVES;
}

// In f16, 0x6400 is 1024, where the last bit counts ones. In bf16 we use the subnormals, whose last
// bit counts 2^-133, since no normal number has room for eight such bits.
DEVICE u32 counting_base(void) {
    return code_dtype() == F16 ? 0x6400 : 0;
}

// Returns an f32 if scales_in_f32(), and otherwise a pair. A block of zero weights may have any
// scale, so a lifted scale saturates: infinity times 0 would be NaN.
DEVICE u32 lifted_scale(u32 bits, Power lift) {
    const float largest = f32_from_bits(0x7F7FFFFF);
    const float scale = times_power((float)decode(bits, coding().scale_dtype), lift);
    if (scales_in_f32())
        return f32_bits(f32_min(f32_max(scale, -largest), largest));
    // MXFP4 has a scale for every 32 weights, and that scale is only a bf16's exponent.
    const int exponent = greater(smaller((int)bits + lift.exponent, 254), 0);
    return coding().scale_dtype == E8M0 && A_DTYPE == BF16 ? (u32)exponent * (BOTH_HALVES << 7)
                                                           : saturated_pair(scale, A_DTYPE);
}

// The zero is in the low bits.
DEVICE Block open_block(u32 scale, u32 zero_bits) {
    const Coding c = coding();
    const u32 whole_zero = c.zero_dtype == 0  ? (u32)c.zero
                           : zero_needs_f32() ? (u32)code_bias(c)
                                              : (zero_bits & 0xFF) ^ (u32)code_bias(c);
    const Block block = {
        scale, whole_zero * BOTH_HALVES + (HALF_SIGN | counting_base()) * BOTH_HALVES,
        times_power((float)decode(zero_bits, c.zero_dtype), power_of(-code_power()))};
    return block;
}

// ---- Pairs ----

// A float code goes where its exponent ends as a half's does, and its sign goes to the top.
//
// An e4m3's sign then lies too low. So we add a row of ones, through which it carries up.
DEVICE u32 placed_e4m3(u32 word, int index) {
    const int place = code_dtype() == F16 ? 7 : 4;
    const u32 sign = 0x80U << place;
    const u32 codes = word >> 8 * index & 0xFF * BOTH_HALVES;
    return ((codes << place) + (HALF_SIGN - sign) * BOTH_HALVES) &
           (HALF_SIGN | (sign - 1)) * BOTH_HALVES;
}

// code_shifts has three e2m1s ready for a bf16. One multiplication moves all the fourth's bits,
// since its three shifted copies do not meet. An f16 has its exponent three bits higher.
DEVICE u32 placed_e2m1(u32 word, int index) {
    const u32 moved =
        index < 3 ? word << 3 * index : (word >> 7 & 0xD8 * BOTH_HALVES) * (1 | 1 << 5 | 1 << 11);
    const u32 sizes = (7 << 6) * BOTH_HALVES;
    const u32 signs = (u32)HALF_SIGN * BOTH_HALVES;
    return code_dtype() == F16 ? mask_and_set(moved << 3, sizes << 3, moved & signs)
                               : moved & (signs | sizes);
}

// The upper code of a byte needs no shift of its own: left where it is, it counts sixteens.
DEVICE int counts_sixteens(int index) {
    return index * code_bits(coding()) % 8 != 0;
}

// Two whole codes, as halves that count from counting_base.
DEVICE u32 counted_pair(u32 word, int index) {
    const int bits = code_bits(coding());
    return mask_and_set(word >> index * bits / 8 * 8,
                        (((1U << bits) - 1) << index * bits % 8) * BOTH_HALVES,
                        counting_base() * BOTH_HALVES);
}

// The pair with this index in a word, less a whole zero point. Nothing is rounded.
DEVICE u32 centred_pair(u32 word, int index, const Block *block) {
    const int dtype = code_dtype();
    if (codes_are_whole(coding())) {
        // A sixteenth of f16's counting_base is 960 less than the whole, and 0x6380 is 960.
        const u32 minus_zero =
            counts_sixteens(index) && dtype == F16
                ? pair_fma(block->minus_zero_pair, power_pair(0, F16), 0x6380 * BOTH_HALVES, F16)
                : block->minus_zero_pair;
        return pair_fma(counted_pair(word, index), power_pair(-4 * counts_sixteens(index), dtype),
                        minus_zero, dtype);
    }
    if (coding().format == CODES_E4M3)
        return placed_e4m3(word, index);
    // In f16 an e2m1 is then 2^-14 of its value, for which no f16 scale could make up.
    const u32 pair = placed_e2m1(word, index);
    return dtype == F16 ? pair_product(pair, power_pair(15, F16), F16) : pair;
}

DEVICE float scaled_in_f32(u32 half, const Block *block) {
    const float code = f16_value(half);
    return (zero_needs_f32() ? code - block->zero : code) * f32_from_bits(block->scale);
}

// What depends only on the block is worked out once, since the compiler sees that it recurs.
DEVICE u32 unpack_pair(u32 word, int index, const Block *block) {
    if (zero_joins_scale()) {
        const u32 sixteenth = pair_product(block->scale, power_pair(-4, BF16), BF16);
        return pair_fma(counted_pair(word, index),
                        counts_sixteens(index) ? sixteenth : block->scale,
                        pair_product(block->scale, block->minus_zero_pair, BF16), BF16);
    }
    const u32 pair = centred_pair(word, index, block);
    if (!scales_in_f32())
        return pair_product(pair, block->scale, A_DTYPE);
    const float low = scaled_in_f32(pair, block);
    const float high = scaled_in_f32(pair >> 16, block);
    return A_DTYPE == F16 ? pack_f16(low, high) : pack_bf16(low, high);
}

#endif
