// A warp's product of true f32. The tensor cores cannot multiply that, so each lane uses ordinary
// fused multiply-adds. product.h says what this file offers, and who calls it.
#ifndef TW_DEVICE_MICRO_FMA_H
#define TW_DEVICE_MICRO_FMA_H

#include "device/micro/tile.h"
#include "device/ptx/number.h"
#include "device/ptx/warp.h"

enum { SLICE_K = 2, LANE_ROWS = 2 * BANDS, LANE_COLUMNS = 2 * BLOCKS };

// Lanes share nothing here, so each loads all the rows and columns that it has sums of.
typedef struct {
    float a[LANE_ROWS][SLICE_K];
    float b[ACC_SETS * LANE_COLUMNS][SLICE_K];
} Fragments;

// Loads two elements, with one instruction if they are aligned neighbours.
DEVICE void load_two(float *first, float *second, Tile tile, int together, u32 from, u32 next) {
    if (together && tile.pitch % 8 == 0) {
        const u64 bits = shared_load(from, 8);
        *first = f32_from_bits((u32)bits);
        *second = f32_from_bits((u32)(bits >> 32));
    } else {
        *first = shared_load_alone(from);
        *second = shared_load_alone(next);
    }
}

DEVICE void load_a(Fragments *to, Tile tile, Seat seat, u32 slice) {
    const u32 home = home_address(tile, element_offset(tile, seat.row + seat.lane / 4, 0));
    const u32 k = slice * SLICE_K;
    UNROLL
    for (u32 i = 0; i < LANE_ROWS; i++)
        load_two(&to->a[i][0], &to->a[i][1], tile, !tile.mn_major,
                 element_from(tile, home, 8 * i, k), element_from(tile, home, 8 * i, k + 1));
}

// Registers are in two banks, even and odd, and a multiply-add is slower when its operands crowd
// into one. A load of two elements fills an even register and then an odd one. If both factors came
// in pairs along K, each element of A would share a bank with every element of B that it meets. So
// B is loaded in pairs only along N.
DEVICE void load_b(Fragments *to, int set, Tile tile, Seat seat, u32 slice) {
    const u32 home = home_address(tile, element_offset(tile, seat.col + seat.lane % 4 * 2, 0));
    UNROLL
    for (u32 i = 0; i < SLICE_K * BLOCKS; i++) {
        const u32 block = i % BLOCKS;
        const u32 k = slice * SLICE_K + i / BLOCKS;
        const u32 j = (u32)set * LANE_COLUMNS + 2 * block;
        load_two(&to->b[j][i / BLOCKS], &to->b[j + 1][i / BLOCKS], tile, tile.mn_major,
                 element_from(tile, home, block * BLOCK_N, k),
                 element_from(tile, home, block * BLOCK_N + 1, k));
    }
}

// A multiply-add need not read a register again if the one before it has just done so. So we finish
// with one row of A before we take the next. The compiler reorders much of this. By measurement, it
// does better with single loads of B if every other k takes the columns backwards.
DEVICE void multiply_fragments(accum *sums, Fragments *from) {
    enum { COLUMNS = ACC_SETS * LANE_COLUMNS };
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) {
        accum *row = sums + i / 2 * ACC_SETS * BLOCKS * BLOCK_SUMS + i % 2 * 2;
        UNROLL
        for (int k = 0; k < SLICE_K; k++) {
            UNROLL
            for (int turn = 0; turn < COLUMNS; turn++) {
                const int j = k % 2 && !B_MN_MAJOR ? COLUMNS - 1 - turn : turn;
                accum *sum = row + j / 2 * BLOCK_SUMS + j % 2;
                *sum = f32_fma(from->a[i][k], from->b[j][k], *sum);
            }
        }
    }
}

// There is nothing to wait for: these instructions take a fixed time, which the compiler allows
// for.
DEVICE void await_products(MAYBE_UNUSED const accum *sums) {
}

#endif
