// TMA can read only contiguous lines that start at multiples of 16 bytes. This kernel copies any
// other factor into the workspace in that form, which costs one pass over memory and lets the
// Hopper kernel multiply it. True f32 may be repacked too, since the portable kernel then copies it
// to its stages with fewer instructions.
//
// It also lets the tensor cores multiply f32. A bf16 has 8 of an f32's 24 bits, so with LIMBS each
// element becomes three bf16 limbs, whose sum is exact. loops/stage_product.h multiplies them.
// Every 32 elements of a line take two layers, since a stage is made of whole ones:
//
//     | 32 high limbs | 32 middle limbs |   | 32 low limbs | unused |
//
// This file offers REPACK_KERNEL, which the host launches before the main kernel. It needs a
// RepackParams, and a thread for each 16-byte vector of the factors.
#ifndef TW_DEVICE_REPACK_H
#define TW_DEVICE_REPACK_H

#include "device/convert.h"
#include "device/factor.h"
#include "device/params.h"
#include "device/ptx/base.h"
#include "device/ptx/number.h"
#include "device/variant.h"

// A 16-byte load must be aligned. This makes one at any address out of the two around it.
DEVICE Vector load_unaligned(const char *from) {
    const u32 skew = (u32)((u64)from % 16);
    const Vector low = global_load_vector(from - skew);
    return realign(low, global_load_vector(from - skew + sizeof(Vector)), skew);
}

enum { VECTOR_ELEMENTS = sizeof(Vector) / FACTOR_SIZE };

// Loads a vector element by element. Those from `count` on are not read, and become zeros.
DEVICE Vector gather(const char *from, s64 stride, int count) {
    Vector vector = {{0, 0, 0, 0}};
    UNROLL
    for (u32 i = 0; i < VECTOR_ELEMENTS; i++) {
        const u32 byte = i * FACTOR_SIZE;
        const u32 bits = (int)i < count ? (u32)global_load(from + i * stride, FACTOR_SIZE) : 0;
        vector.word[byte / 4] |= bits << byte % 4 * 8;
    }
    return vector;
}

enum { F32_INFINITY = 0x7F800000, BF16_UNIT = 0x10000 }; // The second is a bf16's last bit.

// A lower limb may be 0 where its element is not, and infinity times 0 is NaN. So an infinity goes
// in the low limb, which only ever meets high ones, and those are 0 only for an element of 0.
// Each limb is given as the bits of an f32.
DEVICE void split_element(u32 bits, u32 *limbs) {
    const u32 sign = bits & 0x80000000U;
    const int size = (int)(bits - sign);
    const int is_finite = size < F32_INFINITY;
    const int rounded = (smaller(size, F32_INFINITY - BF16_UNIT) + BF16_UNIT / 2) & -BF16_UNIT;
    const float one = 1;
    limbs[0] = sign | (is_finite ? (u32)greater(rounded, size > 0 ? BF16_UNIT : 0) : f32_bits(one));
    const float rest = f32_from_bits(bits) - f32_from_bits(limbs[0]);
    limbs[1] = is_finite ? pack_bf16(0, rest) : 0;
    limbs[2] = pack_bf16(0, rest - f32_from_bits(limbs[1]));
}

// `to` is the start of the line.
DEVICE void store_limbs(char *to, u32 first, Vector vector) {
    u64 words[3] = {0, 0, 0};
    UNROLL
    for (int i = 0; i < 4; i++) {
        u32 limbs[3];
        split_element(vector.word[i], limbs);
        UNROLL
        for (int j = 0; j < 3; j++)
            words[j] |= (u64)(limbs[j] >> 16) << 16 * i;
    }
    to += (s64)(first / LAYER_K) * 2 * SWIZZLE_BYTES + first % LAYER_K * 2;
    UNROLL
    for (int j = 0; j < 3; j++)
        global_store(to + j * SWIZZLE_BYTES / 2, words[j], sizeof words[j]);
}

DEVICE void repack_vector(const Repack *copy, u32 index) {
    // Memory is quickest when neighbouring threads use neighbouring addresses. So a run is a whole
    // line, unless the source's neighbours lie across the lines. Then it is short, and a warp takes
    // a patch of several lines, which is close together on both sides.
    const u32 in_run = take_digit(&index, copy->run);
    const u32 line = take_digit(&index, copy->lines);
    const u32 first = (take_digit(&index, copy->runs) * copy->run.value + in_run) * VECTOR_ELEMENTS;
    if (!LIMBS && first >= copy->length)
        return;

    char *to = copy->to + ((s64)index * copy->lines.value + line) * copy->pitch;
    const char *from = copy->from + line * copy->line_stride + first * copy->element_stride;
    UNROLL
    for (int i = 0; i < BATCH_DIMS; i++)
        from += BATCHED ? take_digit(&index, copy->batch[i]) * copy->batch_stride[i] : 0;

    const int left = (int)(copy->length - first);
    const int contiguous = copy->element_stride == FACTOR_SIZE;
    Vector vector;
    // Only limbs are made from lines that are aligned already.
    if (LIMBS && contiguous && (u64)from % VECTOR_BYTES == 0 && left >= VECTOR_ELEMENTS)
        vector = global_load_vector(from);
    // Near a line's ends, the two aligned vectors could reach outside the factor.
    else if (contiguous && first > 0 && left >= 2 * VECTOR_ELEMENTS)
        vector = load_unaligned(from);
    else
        vector = gather(from, copy->element_stride, left);
    if (LIMBS)
        store_limbs(to, first, vector);
    else
        global_store_vector(to + (s64)first * FACTOR_SIZE, vector);
}

// Each thread copies only one vector, since in a loop its second load would wait for its first.
KERNEL(REPACK_KERNEL, RepackParams, COPY_THREADS, 8) {
    const Repack *copy = params.copies;
    u32 first_block = 0;
    for (; (u32)block_index() >= copy->end_block; copy++)
        first_block = copy->end_block;
    const u32 index = ((u32)block_index() - first_block) * COPY_THREADS + (u32)thread_index();

    wait_for_previous_kernel();
    let_next_kernel_start();
    if (index < copy->threads)
        repack_vector(copy, index);
}

#endif
