// What a wgmma micro-kernel's header offers to move tiles between global and shared memory. TMA
// copies them in the background, a box at a time.
//
// Each matrix needs a tensor map from the host, with the box, type and swizzle below. `batch` is
// null for a map of rank 2, and else holds the other three coordinates of a map of rank 5. What
// lies outside the matrix is loaded as zeros, and is not stored.
#ifndef TW_DEVICE_MICRO_BOXES_H
#define TW_DEVICE_MICRO_BOXES_H

#include "device/micro/barriers.h"
#include "device/micro/sums.h"
#include "device/micro/swizzle.h"

// It has the size and alignment of a CUtensorMap. The functions take either.
typedef TensorMap tensor_map;

enum {
    ROW_BYTES = TILE_N * FACTOR_SIZE,
    // The boxes of C must cover a row of the tile exactly, so theirs is a power of two that divides
    // it.
    C_LINE_BYTES = (ROW_BYTES | SWIZZLE_BYTES) & -(ROW_BYTES | SWIZZLE_BYTES),
    C_BOXES = BANDS * ROW_BYTES / C_LINE_BYTES, // The boxes that a warp stores.
    C_SLOT_BYTES = BLOCK_M * SWIZZLE_BYTES
};

// A box's width counts elements along the contiguous dimension. Types and swizzles are the values
// of CUtensorMapDataType and CUtensorMapSwizzle. With its type for TF32, TMA rounds as it loads.
enum {
    A_BOX_WIDTH = LAYER_K,
    A_BOX_HEIGHT = A_MN_MAJOR ? (int)BOX_SIDE : (int)TILE_M,
    B_BOX_WIDTH = LAYER_K,
    B_BOX_HEIGHT = B_MN_MAJOR ? (int)BOX_SIDE : (int)TILE_N,
    MAP_TYPE = FACTOR_SIZE == 4 ? 11 : FACTOR_SIZE / 2,
    MAP_SWIZZLE = 3,
    C_BOX_WIDTH = C_LINE_BYTES / FACTOR_SIZE,
    C_BOX_HEIGHT = BLOCK_M,
    C_MAP_TYPE = FACTOR_SIZE / 2,
    C_MAP_SWIZZLE = (C_LINE_BYTES >= 32) + (C_LINE_BYTES >= 64) + (C_LINE_BYTES >= 128),
    STORE_BYTES = TILE_WARPS * 2 * C_SLOT_BYTES // The room through which C leaves.
};

// ---- Loads ----

DEVICE void load_layers(u32 tile, int extent, int mn_major, const void *map, int first, int k,
                        const int *batch, u32 barrier, int ranks) {
    const int box_rows = mn_major ? BOX_SIDE : extent;
    UNROLL
    for (int i = 0; i < TILE_K / LAYER_K * extent; i += box_rows) {
        const int row = first + i % extent;
        const int depth = k + i / extent * LAYER_K;
        const u32 to = tile + (u32)i * SWIZZLE_BYTES;
        const int inner = mn_major ? row : depth;
        const int outer = mn_major ? depth : row;
        if (ranks == 0)
            tma_load(to, (const TensorMap *)map, inner, outer, batch, barrier, POLICY_NORMAL);
        else
            tma_multicast(to, (const TensorMap *)map, inner, outer, batch, barrier, POLICY_NORMAL,
                          (u32)ranks);
    }
}

// One thread calls these two, to start filling a tile with what begins at that place in the matrix.
// `barrier` counts the A_BYTES or B_BYTES as they land. If `ranks` is not 0, they land in each CTA
// of the cluster whose bit is set, at the same tile and barrier.
DEVICE void fetch_a(void *tile, const void *map, int row, int k, const int *batch,
                    mbarrier *barrier, int ranks) {
    load_layers(shared_address(tile), TILE_M, A_MN_MAJOR, map, row, k, batch,
                shared_address(barrier), ranks);
}

DEVICE void fetch_b(void *tile, const void *map, int k, int column, const int *batch,
                    mbarrier *barrier, int ranks) {
    load_layers(shared_address(tile), TILE_N, B_MN_MAJOR, map, column, k, batch,
                shared_address(barrier), ranks);
}

// ---- Stores ----

// Rounds the warp's sums for one box of C, and writes them to a slot.
DEVICE void fill_slot(u32 slot, const accum *sums, int lane) {
    enum { PAIRS = C_BOX_WIDTH / 4, AT_ONCE = FACTOR_SIZE != 2 ? 1 : PAIRS < 4 ? 2 : 4 };
    UNROLL
    for (int i = 0; i < PAIRS; i += AT_ONCE) {
        u32 pairs[AT_ONCE];
        UNROLL
        for (int j = 0; j < AT_ONCE; j++)
            pairs[j] = element_pair(sums[2 * (i + j)], sums[2 * (i + j) + 1]);
        if (FACTOR_SIZE == 2) {
            const int byte = (i + lane / 8 % AT_ONCE) / 2 * VECTOR_BYTES;
            store_matrices(slot + swizzle(lane % BLOCK_M, byte, C_LINE_BYTES), pairs, AT_ONCE, 0);
            continue;
        }
        const u64 floats =
            (u64)f32_bits((float)sums[2 * i + 1]) << 32 | f32_bits((float)sums[2 * i]);
        const int byte = acc_column(2 * i, lane) * FACTOR_SIZE;
        shared_store(slot + swizzle(acc_row(2 * i, lane), byte, C_LINE_BYTES),
                     FACTOR_SIZE == 1 ? pairs[0] : floats, 2 * FACTOR_SIZE);
    }
}

// Starts to store the tile that begins at that place in a row-major C of A's dtype. All THREADS
// call it, and `acc` is free when it returns. `room` is STORE_BYTES at a multiple of ALIGNMENT.
// Each warp has two slots there, and fills one while TMA reads the other.
DEVICE void store_start(const void *map, int row, int column, const int *batch, const accum *acc,
                        void *room, int thread) {
    const int leads = elect_one();
    const int warp = (int)shuffle((u32)thread / WARP_SIZE, 0);
    UNROLL
    for (int box = 0; box < C_BOXES; box++) {
        const int first = box * C_BOX_WIDTH / 2;
        const u32 slot = shared_address(room) + (u32)(2 * warp + box % 2) * C_SLOT_BYTES;
        // After an odd number of boxes, the last call's newest store is in the first slot.
        if (box == 0 && C_BOXES % 2)
            tma_store_wait(0);
        else
            tma_store_wait(1);
        sync_warp();
        fill_slot(slot, acc + first, thread % WARP_SIZE);
        fence_async_proxy();
        sync_warp();
        if (leads) {
            tma_store((const TensorMap *)map, column + acc_column(first, 0),
                      row + acc_row(first, warp * WARP_SIZE), batch, slot, POLICY_NORMAL);
            tma_store_commit();
        }
    }
}

// Returns when this warp's stores have left `room`. All THREADS call it before they exit.
DEVICE void store_wait(void) {
    tma_store_wait(0);
    sync_warp();
}

#endif
