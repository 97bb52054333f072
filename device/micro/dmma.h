// A warp's product by mma.sync, on the tensor cores, for f64. product.h says what this file offers,
// and who calls it.
#ifndef TW_DEVICE_MICRO_DMMA_H
#define TW_DEVICE_MICRO_DMMA_H

#include "device/micro/tile.h"
#include "device/ptx/number.h"
#include "device/ptx/warp.h"

enum { SLICE_K = 4 };

// A lane holds one element for every 8 rows: lane 4g + t has element t of the slice in row g.
typedef struct {
    double a[2 * BANDS];
    double b[ACC_SETS * BLOCKS];
} Fragments;

DEVICE void load_doubles(double *to, u32 count, Tile tile, u32 row, u32 lane, u32 slice) {
    const u32 home = home_address(tile, element_offset(tile, row + lane / 4, lane % 4));
    UNROLL
    for (u32 i = 0; i < count; i++) {
        const u32 from = element_from(tile, home, 8 * i, slice * SLICE_K);
        to[i] = f64_from_bits(shared_load(from, sizeof(double)));
    }
}

DEVICE void load_a(Fragments *to, Tile tile, Seat seat, u32 slice) {
    load_doubles(to->a, 2 * BANDS, tile, seat.row, seat.lane, slice);
}

DEVICE void load_b(Fragments *to, int set, Tile tile, Seat seat, u32 slice) {
    load_doubles(to->b + set * BLOCKS, BLOCKS, tile, seat.col, seat.lane, slice);
}

DEVICE void multiply_fragments(accum *sums, Fragments *from) {
    UNROLL
    for (int band = 0; band < BANDS; band++) {
        UNROLL
        for (int block = 0; block < ACC_SETS * BLOCKS; block++)
            mma_f64((double *)sums + (band * ACC_SETS * BLOCKS + block) * BLOCK_SUMS,
                    from->a + 2 * band, from->b[block]);
    }
}

// ptxas (13.0 and 13.2 at least) can forget to wait for an f64 product whose next use lies across a
// branch, such as a loop's. That use then reads the old sums. Between two branches its waits are
// right, so we use every block of sums here, before the caller can branch.
DEVICE void await_products(accum *sums) {
    UNROLL
    for (int i = 0; i < LANE_SUMS; i += BLOCK_SUMS)
        await_mma_f64((double *)sums + i);
}

#endif
