// A warp's product by mma.sync, on the tensor cores, for 8-bit, 16-bit and tf32 factors. product.h
// says what this file offers, and who calls it.
#ifndef TW_DEVICE_MICRO_MMA_H
#define TW_DEVICE_MICRO_MMA_H

#include "device/micro/tile.h"
#include "device/ptx/number.h"
#include "device/ptx/warp.h"

enum {
    SLICE_K = MMA_K_BYTES / FACTOR_SIZE,
    CHUNK_K = SLICE_K / 2,
    WORD_K = WORD_BYTES / FACTOR_SIZE
};

// mma.sync takes its factors from registers, spread over the lanes in a fixed way. Each word here
// is from a matrix of 8 rows by one chunk of 16 bytes, of which lane 4g + t has word t of row g.
typedef struct {
    // A band has rows 0 to 7 and rows 8 to 15 of the slice's first chunk, then of its second.
    u32 a[BANDS][4];
    // A block has the slice's two chunks, for its 8 columns.
    u32 b[ACC_SETS][2 * BLOCKS];
} Fragments;

// ldmatrix loads up to four such matrices in one instruction. But it needs lines that start at
// multiples of 16 bytes, and can transpose only 16-bit elements.
DEVICE int suits_ldmatrix(Tile tile) {
    return tile.pitch % CHUNK_BYTES == 0 && (!tile.mn_major || FACTOR_SIZE == 2);
}

// Builds, element by element, the word that ldmatrix would have given this lane.
DEVICE u32 gather_word(Tile tile, u32 row, u32 lane, u32 rows_on, u32 k_on) {
    const u32 home = home_address(tile, element_offset(tile, row + lane / 4, lane % 4 * WORD_K));
    u32 word = 0;
    UNROLL
    for (u32 i = 0; i < WORD_K; i++) {
        const u32 from = element_from(tile, home, rows_on, k_on + i);
        word |= (u32)shared_load(from, FACTOR_SIZE) << 8 * FACTOR_SIZE * i;
    }
    return word;
}

// These two give the first row and the first k of one of the four matrices that are loaded
// together. A and B order theirs differently: see Fragments.
DEVICE u32 matrix_row(u32 matrix, int of_a) {
    return (of_a ? matrix % 2 : matrix / 2) * 8;
}

DEVICE u32 matrix_k(u32 matrix, int of_a) {
    return (of_a ? matrix / 2 : matrix % 2) * CHUNK_K;
}

// Loads four matrices, or the two of a last odd block, from `rows_on` rows below the warp's `row`.
DEVICE void load_words(u32 *words, u32 count, Tile tile, int of_a, u32 row, u32 lane, u32 rows_on,
                       u32 k_on) {
    if (suits_ldmatrix(tile)) {
        const u32 matrix = lane / 8 % count;
        const u32 my_row = row + matrix_row(matrix, of_a) + (tile.mn_major ? 0 : lane % 8);
        const u32 my_k = matrix_k(matrix, of_a) + (tile.mn_major ? lane % 8 : 0);
        const u32 home = home_address(tile, element_offset(tile, my_row, my_k));
        load_matrices(words, element_from(tile, home, rows_on, k_on), (int)count, tile.mn_major);
    } else {
        UNROLL
        for (u32 i = 0; i < count; i++)
            words[i] = gather_word(tile, row, lane, rows_on + matrix_row(i, of_a),
                                   k_on + matrix_k(i, of_a));
    }
}

DEVICE void load_a(Fragments *to, Tile tile, Seat seat, u32 slice) {
    UNROLL
    for (u32 band = 0; band < BANDS; band++)
        load_words(to->a[band], 4, tile, 1, seat.row, seat.lane, band * BLOCK_M, slice * SLICE_K);
}

DEVICE void load_b(Fragments *to, int set, Tile tile, Seat seat, u32 slice) {
    UNROLL
    for (u32 block = 0; block < BLOCKS; block += 2)
        load_words(&to->b[set][2 * block], block + 1 < BLOCKS ? 4 : 2, tile, 0, seat.col, seat.lane,
                   block * BLOCK_N, slice * SLICE_K);
}

// tf32 is f32 without the low 13 bits. The tensor cores would just cut those off, which would bias
// every sum towards zero, so we round first.
DEVICE void round_words(u32 *words, int count) {
    UNROLL
    for (int i = 0; i < (A_DTYPE == F32 ? count : 0); i++)
        words[i] = tf32_bits(words[i]);
}

DEVICE void multiply_block(accum *sums, const u32 *a, const u32 *b) {
    if (ACC_DTYPE == S32) {
        mma_s32((int *)sums, a, b);
    } else if (FACTOR_SIZE == 1 && SHORT_FP8_SUMS) {
        // This GPU keeps too few bits of a long fp8 sum, so we add each slice in f32 ourselves.
        float products[BLOCK_SUMS] = {0, 0, 0, 0};
        mma_f32(products, a, b);
        UNROLL
        for (int i = 0; i < BLOCK_SUMS; i++)
            sums[i] += (accum)products[i];
    } else {
        mma_f32((float *)sums, a, b);
    }
}

DEVICE void multiply_fragments(accum *sums, Fragments *from) {
    UNROLL
    for (int set = 0; set < ACC_SETS; set++)
        round_words(from->b[set], 2 * BLOCKS);
    UNROLL
    for (int band = 0; band < BANDS; band++) {
        round_words(from->a[band], 4);
        UNROLL
        for (int i = 0; i < ACC_SETS * BLOCKS; i++) {
            // We walk to and fro, so that each instruction shares a factor with the one before.
            const int block = band % 2 ? ACC_SETS * BLOCKS - 1 - i : i;
            multiply_block(sums + (band * ACC_SETS * BLOCKS + block) * BLOCK_SUMS, from->a[band],
                           &from->b[block / BLOCKS][block % BLOCKS * 2]);
        }
    }
}

// There is nothing to wait for: these instructions take a fixed time, which the compiler allows
// for.
DEVICE void await_products(MAYBE_UNUSED const accum *sums) {
}

#endif
