// TMA can read only contiguous lines that start at multiples of 16 bytes. This kernel copies any
// other factor into the workspace in that form, which costs one pass over memory and lets the
// Hopper kernel multiply it.
//
// This file offers REPACK_KERNEL, which the host launches before the main kernel. It needs a
// RepackParams, and a thread for each 16-byte vector of the copies.
#ifndef TW_DEVICE_REPACK_H
#define TW_DEVICE_REPACK_H

#include "device/convert.h"
#include "device/factor.h"
#include "device/params.h"
#include "device/ptx/base.h"
#include "device/variant.h"

// A 16-byte load must be aligned. This makes one at any address out of the two around it.
DEVICE Vector load_unaligned(const char *from) {
    const u32 skew = (u32)((u64)from % 16);
    const Vector low = global_load_vector(from - skew);
    return realign(low, global_load_vector(from - skew + sizeof(Vector)), skew);
}

enum { VECTOR_ELEMENTS = sizeof(Vector) / FACTOR_SIZE };

// Loads a vector element by element. Those from `count` on are not read, and become zeros.
DEVICE Vector gather(const char *from, s64 stride, u32 count) {
    Vector vector = {{0, 0, 0, 0}};
    UNROLL
    for (u32 i = 0; i < VECTOR_ELEMENTS; i++) {
        const u32 byte = i * FACTOR_SIZE;
        const u32 bits = i < count ? (u32)global_load(from + i * stride, FACTOR_SIZE) : 0;
        vector.word[byte / 4] |= bits << byte % 4 * 8;
    }
    return vector;
}

DEVICE void repack_vector(const Repack *copy, u32 index) {
    // A warp's loads are quickest when neighbouring threads read neighbouring addresses. So threads
    // count along a line, or across the lines if that is how the source is contiguous.
    const int contiguous = copy->element_stride == FACTOR_SIZE;
    const int transposing = !contiguous && copy->line_stride == FACTOR_SIZE;
    const u32 inner = take_digit(&index, transposing ? copy->lines : copy->vectors);
    const u32 outer = take_digit(&index, transposing ? copy->vectors : copy->lines);
    const u32 line = transposing ? inner : outer;
    const u32 first = (transposing ? outer : inner) * VECTOR_ELEMENTS;

    char *to =
        copy->to + ((s64)index * copy->lines.value + line) * copy->pitch + (s64)first * FACTOR_SIZE;
    const char *from = copy->from + line * copy->line_stride + first * copy->element_stride;
    UNROLL
    for (int i = 0; i < BATCH_DIMS; i++)
        from += BATCHED ? take_digit(&index, copy->batch[i]) * copy->batch_stride[i] : 0;

    // Near a line's ends, the two aligned vectors could reach outside the factor.
    if (contiguous && first > 0 && first + 2 * VECTOR_ELEMENTS <= copy->length)
        global_store_vector(to, load_unaligned(from));
    else
        global_store_vector(to, gather(from, copy->element_stride, copy->length - first));
}

// Each thread copies only one vector, since in a loop its second load would wait for its first.
KERNEL(REPACK_KERNEL, RepackParams, REPACK_THREADS, 8) {
    const Repack *copy = params.copies;
    u32 first_block = 0;
    for (; (u32)block_index() >= copy->end_block; copy++)
        first_block = copy->end_block;
    const u32 index = ((u32)block_index() - first_block) * REPACK_THREADS + (u32)thread_index();

    wait_for_previous_kernel();
    let_next_kernel_start();
    if (index < copy->total_vectors)
        repack_vector(copy, index);
}

#endif
