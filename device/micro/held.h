// Lets one product's sums be the next one's A, with no trip through shared memory. A micro-kernel's
// header offers this if each row lies within one warp, and the factors are not f64 or true f32.
//
// The tensor cores take a slice of a band of A as four words in each lane. A slice is two chunks of
// 16 bytes. Lane 4g + t has word t of rows g and g + 8 in the first chunk, and then in the second.
#ifndef TW_DEVICE_MICRO_HELD_H
#define TW_DEVICE_MICRO_HELD_H

#include "device/micro/sums.h"

enum { A_SLICES = TILE_K * FACTOR_SIZE / MMA_K_BYTES, A_REGISTERS = BANDS * A_SLICES * 4 };

// `sums` are those of one slice. A lane's two neighbouring sums make just the word that it needs
// only if they become 16 bits wide. Otherwise they are in other lanes.
DEVICE u32 word_of_a(const accum *sums, int index, int lane) {
    const int first_lane = lane & ~3;
    const int chunk = index / 2;
    const accum *pair = sums + index % 2 * 2 + chunk * (2 / FACTOR_SIZE) * BLOCK_SUMS;
    if (FACTOR_SIZE == 2)
        return element_pair(pair[0], pair[1]);
    if (FACTOR_SIZE == 1) {
        const u32 pairs = element_pair(pair[0], pair[1]) | element_pair(pair[4], pair[5]) << 16;
        const u32 low = shuffle(pairs, first_lane + lane % 2 * 2);
        const u32 high = shuffle(pairs, first_lane + lane % 2 * 2 + 1);
        return lane % 4 < 2 ? (low & 0xFFFF) | high << 16 : low >> 16 | (high & 0xFFFF0000);
    }
    const u32 even = shuffle(f32_bits((float)pair[0]), first_lane + 2 * chunk + lane % 4 / 2);
    const u32 odd = shuffle(f32_bits((float)pair[1]), first_lane + 2 * chunk + lane % 4 / 2);
    return tf32_bits(lane % 2 ? odd : even);
}

// Fills a[A_REGISTERS]. `acc` is from a header with the same instruction, warps and TILE_M, whose
// TILE_N is this one's TILE_K. A whole warp calls it together.
DEVICE void pack_a(u32 *a, const accum *acc, int thread) {
    enum { SLICE_SUMS = MMA_K_BYTES / FACTOR_SIZE / 2 };
    UNROLL
    for (int i = 0; i < A_REGISTERS; i++)
        a[i] = word_of_a(acc + i / 4 * SLICE_SUMS, i % 4, thread % WARP_SIZE);
}

#endif
