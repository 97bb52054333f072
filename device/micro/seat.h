// How warps share the sums of a tile. It is only arithmetic, which any thread may call.
//
// The warps form a grid, and each holds BANDS bands of 16 rows by WARP_N columns, for each B. A
// band is made of blocks of 8 columns. Of each block, lane 4g + t holds four sums: columns 2t and
// 2t + 1 of row g, and then of row g + 8. The bands of INTERLEAVED_WARPS warps alternate.
#ifndef TW_DEVICE_MICRO_SEAT_H
#define TW_DEVICE_MICRO_SEAT_H

#include "device/constants.h"
#include "device/variant.h"

enum {
    BLOCK_SUMS = 4,
    BLOCKS = WARP_N / BLOCK_N,
    LANE_SUMS = BANDS * ACC_SETS * BLOCKS * BLOCK_SUMS,
    TILE_THREADS = WARP_SPLITS * TILE_WARPS * WARP_SIZE // The threads that copy a tile.
};

// Which sums a thread holds.
typedef struct {
    u32 row; // The first row of its warp's sums.
    u32 col; // The first column of its warp's sums.
    u32 lane;
} Seat;

DEVICE Seat thread_seat(u32 thread) {
    const u32 warp = thread / WARP_SIZE;
    const u32 across = TILE_N / WARP_N;
    const u32 turn = warp / across % INTERLEAVED_WARPS;
    const Seat seat = {((warp / across - turn) * BANDS + turn) * BLOCK_M, warp % across * WARP_N,
                       thread % WARP_SIZE};
    return seat;
}

#endif
