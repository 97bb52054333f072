// How the tiles of A and B lie in shared memory, where a warp multiplies them.
//
// This file offers the address of any element of a Tile. It is only arithmetic, which any thread
// may call. It needs its sizes to be constants, so that the compiler can do nearly all of that.
#ifndef TW_DEVICE_MICRO_TILE_H
#define TW_DEVICE_MICRO_TILE_H

#include "device/constants.h"
#include "device/factor.h"
#include "device/micro/seat.h"
#include "device/ptx/base.h"
#include "device/variant.h"

// ---- Tiles ----
//
// A factor's tile is `extent` rows of TILE_K elements; B's rows are the product's columns. It is
// stored as lines, which run along K, or across it if the tile is MN-major.
//
// Shared memory is 32 banks of 4 bytes, and reads of different words in one bank take turns. A warp
// often reads the same 16-byte chunk of eight lines, and with a pitch of 128 bytes those would all
// be in the same banks. So lines are either a pitch apart that the caller chooses, or swizzled. A
// swizzled tile is cut into panels, at most 128 bytes wide, which lie one after another. In each
// line of a panel the chunks trade places, so that what a warp reads at once is in different banks.

enum {
    SWIZZLED = 0,
    CHUNK_BYTES = 16 // The most that one thread copies at once, and one row for ldmatrix.
};

typedef struct {
    u32 address; // A multiple of BANKS_BYTES if swizzled, and else of CHUNK_BYTES.
    int mn_major;
    u32 lines;
    u32 line_bytes;
    u32 panel_bytes;
    u32 pitch; // The bytes from one line to the next, or SWIZZLED.
} Tile;

// The largest power of two that divides both.
DEVICE u32 common_power(u32 a, u32 b) {
    return (a | b) & (0 - (a | b));
}

DEVICE int is_power_of_two(u32 x) {
    return (x & (x - 1)) == 0;
}

DEVICE Tile make_tile(u32 address, u32 pitch, int mn_major, u32 extent, u32 warp_extent) {
    const u32 lines = mn_major ? TILE_K : extent;
    const u32 line_bytes = (mn_major ? extent : TILE_K) * FACTOR_SIZE;
    // A warp's rows must be part of one panel, or a whole number of panels.
    const u32 whole =
        mn_major && !is_power_of_two(warp_extent) ? warp_extent * FACTOR_SIZE : line_bytes;
    const Tile tile = {address, mn_major, lines, line_bytes, common_power(whole, BANKS_BYTES),
                       pitch};
    return tile;
}

DEVICE Tile a_tile(u32 address, u32 pitch) {
    return make_tile(address, pitch, A_MN_MAJOR, TILE_M, BANDS * BLOCK_M);
}

DEVICE Tile b_tile(u32 address, u32 pitch) {
    return make_tile(address, pitch, B_MN_MAJOR, TILE_N, WARP_N);
}

// The swizzle repeats after this many lines.
enum { SWIZZLE_LINES = FACTOR_SIZE == 1 ? 16 : 8 };

// The number that a line's chunk indices are XORed with. It depends on how a warp reads the tile.
DEVICE u32 swizzle_key(Tile tile, u32 line) {
    if (tile.mn_major && !TENSOR_CORES)
        return 0; // A warp reads one line at a time, which has no conflict.
    if (tile.mn_major && FACTOR_SIZE == 1)
        return line / 4 % 4; // A warp reads every fourth line.
    // A warp reads one chunk from each of eight lines, or two neighbours from each of four.
    return line * tile.panel_bytes / BANKS_BYTES * 2 + line / 4 % 2;
}

DEVICE u32 line_offset(Tile tile, u32 line, u32 byte) {
    const u32 width = tile.panel_bytes;
    if (tile.pitch != SWIZZLED)
        return line * tile.pitch + byte;
    const u32 in_panel = (byte ^ swizzle_key(tile, line) * CHUNK_BYTES) % width;
    return (byte / width * tile.lines + line) * width + in_panel;
}

DEVICE u32 element_offset(Tile tile, u32 row, u32 k) {
    return tile.mn_major ? line_offset(tile, k, row * FACTOR_SIZE)
                         : line_offset(tile, row, k * FACTOR_SIZE);
}

// Swizzling every address afresh would take instructions and registers from the main loop. So a
// thread works out one address in a tile, its home, and reaches the rest by constant distances.
DEVICE u32 home_address(Tile tile, u32 offset) {
    return tile.address + settled(offset);
}

// The address at `distance` from a home. `distance` is the line_offset of some lines and bytes,
// which must add to the home's own without a carry into or among the bits that the swizzle uses.
// The swizzle is made of XORs, so the chunk then moves by XOR, and the rest by addition.
DEVICE u32 address_from(Tile tile, u32 home, u32 distance) {
    const u32 chunk = tile.pitch == SWIZZLED ? distance & (tile.panel_bytes - CHUNK_BYTES) : 0;
    return (home ^ chunk) + (distance - chunk);
}

DEVICE u32 element_from(Tile tile, u32 home, u32 rows, u32 k) {
    return address_from(tile, home, element_offset(tile, rows, k));
}

#endif
