// A tile of A or B in shared memory, and the part of a product that falls to each thread.
//
// A tile is `extent` rows of TILE_K elements; B's rows are the product's columns. It is stored as
// lines, which run along K, or across it if the tile is MN-major.

enum {
    CHUNK_BYTES = 16, // what one thread copies, and one row of ldmatrix
    BANKS_BYTES = 128 // shared memory's banks, side by side
};

typedef struct {
    u32 address;
    u32 extent;
    int mn_major;
    int swizzled;
    u32 pitch; // bytes from one line to the next, unless it is swizzled
} Tile;

DEVICE Tile swizzled_tile(u32 address, u32 extent, int mn_major) {
    const Tile tile = {address, extent, mn_major, 1, 0};
    return tile;
}

DEVICE u32 tile_lines(Tile tile) {
    return tile.mn_major ? TILE_K : tile.extent;
}

DEVICE u32 tile_line_bytes(Tile tile) {
    return (tile.mn_major ? tile.extent : TILE_K) * INPUT_SIZE;
}

// ---- The swizzled layout ----
//
// Lines are cut into panels, each as wide as the banks if it can be, which lie one after another.
// In each line of a panel the chunks trade places, so that what a warp reads at once from several
// lines is in different banks.

// The largest power of two that divides both.
DEVICE u32 common_power(u32 a, u32 b) {
    return (a | b) & (0 - (a | b));
}

DEVICE u32 panel_bytes(Tile tile) {
    return common_power(tile_line_bytes(tile), BANKS_BYTES);
}

// What to XOR a chunk's index with. It repeats every SWIZZLE_LINES lines.
enum { SWIZZLE_LINES = INPUT_SIZE == 1 ? 16 : 8 };

DEVICE u32 swizzle_key(Tile tile, u32 line) {
    if (tile.mn_major && !TENSOR_CORES)
        return 0; // a warp reads one line at a time
    if (tile.mn_major && INPUT_SIZE == 1)
        return line / 4 % 4; // or every fourth line
    // Or one chunk from each of eight lines, or two neighbours from each of four.
    return line * panel_bytes(tile) / BANKS_BYTES * 2 + line / 4 % 2;
}

DEVICE u32 line_offset(Tile tile, u32 line, u32 byte) {
    if (!tile.swizzled)
        return line * tile.pitch + byte;
    const u32 width = panel_bytes(tile);
    const u32 in_panel = (byte ^ swizzle_key(tile, line) * CHUNK_BYTES) % width;
    return (byte / width * tile_lines(tile) + line) * width + in_panel;
}

// The address that is a constant number of lines and bytes on from a thread's own line and byte.
// Most of that distance moves no chunk, and is kept apart so that it costs no register. The two
// bytes must not add up to a carry out of their chunks.
DEVICE u32 line_address(Tile tile, u32 line, u32 byte, u32 lines_on, u32 bytes_on) {
    const u32 near_lines = lines_on % SWIZZLE_LINES;
    const u32 near_bytes = bytes_on % panel_bytes(tile) / CHUNK_BYTES * CHUNK_BYTES;
    return tile.address + line_offset(tile, line + near_lines, byte + near_bytes) +
           line_offset(tile, lines_on - near_lines, bytes_on - near_bytes);
}

// The same, in rows and elements of K.
DEVICE u32 tile_address(Tile tile, u32 row, u32 k, u32 rows_on, u32 k_on) {
    if (tile.mn_major)
        return line_address(tile, k, row * INPUT_SIZE, k_on, rows_on * INPUT_SIZE);
    return line_address(tile, row, k * INPUT_SIZE, rows_on, k_on * INPUT_SIZE);
}

// ---- The accumulators ----
//
// The warps form a grid, and each holds BANDS bands of 16 rows by WARP_N columns, for each B. A
// band is made of blocks of 8 columns. Of each block, lane 4g + t holds four sums: columns 2t and
// 2t + 1 of row g, and then of row g + 8.

enum {
    BLOCK_M = 16,
    BLOCK_N = 8,
    BLOCK_SUMS = 4,
    BLOCKS = WARP_N / BLOCK_N,
    LANE_SUMS = BANDS * ACC_SETS * BLOCKS * BLOCK_SUMS,
    TILE_THREADS = TILE_WARPS * WARP_SIZE
};

// A thread's place in all that.
typedef struct {
    u32 row; // its warp's first
    u32 col;
    u32 lane;
} Seat;

DEVICE Seat thread_seat(u32 thread) {
    const u32 warp = thread / WARP_SIZE;
    const u32 across = TILE_N / WARP_N;
    const Seat seat = {warp / across * BANDS * BLOCK_M, warp % across * WARP_N, thread % WARP_SIZE};
    return seat;
}
