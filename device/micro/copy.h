// Copies from global memory into a tile. All TILE_THREADS threads call these. What they copy has
// landed after copy_async_commit and copy_async_wait, and others can read it after a barrier.

// Where a tile's lines come from. What lies past `lines` or `length` is not read, and becomes zero.
typedef struct {
    const char *data;
    s64 line_stride; // in bytes
    s64 element_stride;
    int lines;
    int length;
} Source;

DEVICE Source tile_source(Tile to, const char *data, s64 row_stride, s64 k_stride, int rows,
                          int depth) {
    const Source along_k = {data, row_stride, k_stride, rows, depth};
    const Source across_k = {data, k_stride, row_stride, depth, rows};
    return to.mn_major ? across_k : along_k;
}

// Whether lines are contiguous, and start and end at multiples of `bytes` on both sides. cp.async
// could read just part of a last chunk, but compute-sanitizer takes that for a read of it all.
DEVICE int lines_align(Tile to, Source from, u32 bytes) {
    const int is_cut = from.length > 0 && from.length < (int)(to.line_bytes / INPUT_SIZE);
    const u32 end = is_cut ? (u32)from.length * INPUT_SIZE : 0;
    const u32 starts = (u32)(u64)from.data | (u32)from.line_stride | to.pitch | end;
    return from.element_stride == INPUT_SIZE && starts % bytes == 0;
}

// How many of the `bytes` from a line's element `first` on are inside the source.
DEVICE int bytes_inside(Source from, u32 first, int bytes) {
    const int left = from.length - (int)first;
    const int count = left < bytes / INPUT_SIZE ? left : bytes / INPUT_SIZE;
    return count > 0 ? count * INPUT_SIZE : 0;
}

// ---- Lines that align to chunks ----

// The work can be done in `parts` calls, so that it mingles with a main loop's other instructions.
DEVICE void copy_chunks(Tile to, Source from, u32 thread, u32 part, u32 parts) {
    // In each pass, the threads cover a patch of `down` lines by `across` chunks.
    const u32 widest = is_power_of_two(TILE_THREADS) ? WARP_SIZE : TILE_THREADS / SWIZZLE_LINES;
    const u32 across = common_power(to.line_bytes / CHUNK_BYTES, widest);
    const u32 down = TILE_THREADS / across;
    const u32 patches = to.line_bytes / CHUNK_BYTES / across;
    const u32 passes = (to.lines + down - 1) / down * patches;

    const u32 line = thread / across;
    const u32 byte = thread % across * CHUNK_BYTES;
    const u32 home = home_address(to, line_offset(to, line, byte));
    const char *first = from.data + settled_wide(line * from.line_stride + byte);
    const int lines_left = (int)settled((u32)from.lines - line);
    UNROLL
    for (u32 pass = passes * part / parts; pass < passes * (part + 1) / parts; pass++) {
        const u32 lines_on = pass / patches * down;
        const u32 bytes_on = pass % patches * across * CHUNK_BYTES;
        const int valid = bytes_inside(from, (byte + bytes_on) / INPUT_SIZE, CHUNK_BYTES);
        if (lines_on + down <= to.lines || line + lines_on < to.lines)
            copy_async(address_from(to, home, line_offset(to, lines_on, bytes_on)),
                       first + lines_on * from.line_stride + bytes_on, CHUNK_BYTES,
                       (int)lines_on < lines_left ? valid : 0);
    }
}

// ---- Any alignment and any strides ----

enum {
    UNIT_BYTES = INPUT_SIZE > 4 ? INPUT_SIZE : 4, // the least that cp.async can move
    UNIT_ELEMENTS = UNIT_BYTES / INPUT_SIZE,
    UNITS_IN_FLIGHT = 4 * INPUT_SIZE
};

typedef struct {
    u32 to;
    const char *from;
    int valid; // bytes
} Unit;

DEVICE u32 tile_units(Tile tile) {
    return tile.lines * tile.line_bytes / UNIT_BYTES;
}

DEVICE Unit locate_unit(Tile to, Source from, u32 index) {
    const u32 line = index / (to.line_bytes / UNIT_BYTES);
    const u32 first = index % (to.line_bytes / UNIT_BYTES) * UNIT_ELEMENTS;
    Unit unit;
    unit.to = to.address + line_offset(to, line, first * INPUT_SIZE);
    unit.from = from.data + line * from.line_stride + first * from.element_stride;
    unit.valid = (int)line < from.lines ? bytes_inside(from, first, UNIT_BYTES) : 0;
    return unit;
}

DEVICE void copy_narrowly(Tile to, Source from, u32 thread) {
    NO_UNROLL
    for (u32 index = thread; index < tile_units(to); index += TILE_THREADS) {
        const Unit unit = locate_unit(to, from, index);
        copy_async(unit.to, unit.from, UNIT_BYTES, unit.valid);
    }
}

DEVICE void store_unit(Tile to, u32 address, const u32 *elements) {
    u32 word = 0;
    UNROLL
    for (u32 i = 0; i < UNIT_ELEMENTS; i++) {
        word |= elements[i] << 8 * INPUT_SIZE * i;
        if (to.pitch % UNIT_BYTES != 0)
            shared_store(address + i * INPUT_SIZE, elements[i], INPUT_SIZE);
    }
    if (to.pitch % UNIT_BYTES == 0)
        shared_store(address, word, UNIT_BYTES);
}

// What is too small for cp.async goes through registers, several loads at a time.
DEVICE void copy_elements(Tile to, Source from, u32 thread) {
    const u32 count = tile_units(to);
    NO_UNROLL
    for (u32 first = thread; first < count; first += UNITS_IN_FLIGHT * TILE_THREADS) {
        u32 elements[UNITS_IN_FLIGHT][UNIT_ELEMENTS];
        UNROLL
        for (u32 i = 0; i < UNITS_IN_FLIGHT; i++) {
            const u32 index = first + i * TILE_THREADS;
            const Unit unit = locate_unit(to, from, index);
            UNROLL
            for (int j = 0; j < UNIT_ELEMENTS; j++) {
                const char *element = unit.from + j * from.element_stride;
                const int inside = index < count && j * INPUT_SIZE < unit.valid;
                elements[i][j] = inside ? (u32)global_load(element, INPUT_SIZE) : 0;
            }
        }
        UNROLL
        for (u32 i = 0; i < UNITS_IN_FLIGHT; i++) {
            const u32 index = first + i * TILE_THREADS;
            if (index < count)
                store_unit(to, locate_unit(to, from, index).to, elements[i]);
        }
    }
}

// Takes the widest copies that the source allows.
DEVICE void copy_tile(Tile to, Source from, u32 thread) {
    if (lines_align(to, from, CHUNK_BYTES))
        copy_chunks(to, from, thread, 0, 1);
    else if (UNIT_ELEMENTS == 1 || lines_align(to, from, UNIT_BYTES))
        copy_narrowly(to, from, thread);
    else
        copy_elements(to, from, thread);
}
