// Copies from global memory into a tile. All TILE_THREADS threads call these. What they copy has
// landed after copy_async_commit and copy_async_wait, and others can read it after a barrier.

// Where a tile comes from. Whatever lies past `rows` or `depth` is not read, and becomes zero.
typedef struct {
    const char *data;
    s64 row_stride; // in bytes
    s64 k_stride;
    int rows;
    int depth;
} Source;

// The same, along and across the tile's lines.
typedef struct {
    s64 line_stride;
    s64 element_stride;
    int lines;
    int length;
} SourceLines;

DEVICE SourceLines source_lines(Tile to, Source from) {
    const SourceLines along_k = {from.row_stride, from.k_stride, from.rows, from.depth};
    const SourceLines across_k = {from.k_stride, from.row_stride, from.depth, from.rows};
    return to.mn_major ? across_k : along_k;
}

// How many of `bytes` bytes, from element `first` of a line on, are inside the source.
DEVICE int bytes_inside(SourceLines from, u32 line, u32 first, int bytes) {
    const int left = from.length - (int)first;
    const int count = left < bytes / INPUT_SIZE ? left : bytes / INPUT_SIZE;
    const int inside = count > 0 ? count * INPUT_SIZE : 0;
    return (int)line < from.lines ? inside : 0;
}

// For contiguous lines that start at multiples of 16 bytes. The work can be done in `parts` calls,
// so that it mingles with a main loop's other instructions.
DEVICE void copy_aligned(Tile to, Source source, u32 thread, u32 part, u32 parts) {
    const SourceLines from = source_lines(to, source);
    // In each pass, the threads cover a patch of `down` lines by `across` chunks.
    const u32 across = common_power(tile_line_bytes(to) / CHUNK_BYTES, WARP_SIZE);
    const u32 down = TILE_THREADS / across;
    const u32 patches = tile_line_bytes(to) / CHUNK_BYTES / across;
    const u32 passes = (tile_lines(to) + down - 1) / down * patches;
    const u32 line = thread / across;
    const u32 byte = thread % across * CHUNK_BYTES;
    const char *first = source.data + (line * from.line_stride + byte);
    UNROLL
    for (u32 pass = passes * part / parts; pass < passes * (part + 1) / parts; pass++) {
        const u32 lines_on = pass / patches * down;
        const u32 bytes_on = pass % patches * across * CHUNK_BYTES;
        const u32 element = (byte + bytes_on) / INPUT_SIZE;
        if (lines_on + down <= tile_lines(to) || line + lines_on < tile_lines(to))
            copy_async(line_address(to, line, byte, lines_on, bytes_on),
                       first + lines_on * from.line_stride + bytes_on, CHUNK_BYTES,
                       bytes_inside(from, line + lines_on, element, CHUNK_BYTES));
    }
}

// ---- Any alignment, and any strides ----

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
    return tile.extent * TILE_K / UNIT_ELEMENTS;
}

DEVICE Unit locate_unit(Tile to, Source source, u32 index) {
    const SourceLines from = source_lines(to, source);
    const u32 line = index / (tile_line_bytes(to) / UNIT_BYTES);
    const u32 first = index % (tile_line_bytes(to) / UNIT_BYTES) * UNIT_ELEMENTS;
    const Unit unit = {to.address + line_offset(to, line, first * INPUT_SIZE),
                       source.data + line * from.line_stride + first * from.element_stride,
                       bytes_inside(from, line, first, UNIT_BYTES)};
    return unit;
}

DEVICE void copy_units(Tile to, Source source, u32 thread) {
    NO_UNROLL
    for (u32 index = thread; index < tile_units(to); index += TILE_THREADS) {
        const Unit unit = locate_unit(to, source, index);
        copy_async(unit.to, unit.from, UNIT_BYTES, unit.valid);
    }
}

// What is too small for cp.async goes through registers, several loads at a time.
DEVICE void copy_elements(Tile to, Source source, u32 thread) {
    const s64 element_stride = source_lines(to, source).element_stride;
    NO_UNROLL
    for (u32 first = thread; first < tile_units(to); first += UNITS_IN_FLIGHT * TILE_THREADS) {
        u32 elements[UNITS_IN_FLIGHT][UNIT_ELEMENTS];
        UNROLL
        for (u32 i = 0; i < UNITS_IN_FLIGHT; i++) {
            const u32 index = first + i * TILE_THREADS;
            const Unit unit = locate_unit(to, source, index);
            UNROLL
            for (int j = 0; j < UNIT_ELEMENTS; j++) {
                elements[i][j] = 0;
                if (index < tile_units(to) && j * INPUT_SIZE < unit.valid)
                    elements[i][j] = (u32)global_load(unit.from + j * element_stride, INPUT_SIZE);
            }
        }
        UNROLL
        for (u32 i = 0; i < UNITS_IN_FLIGHT; i++) {
            const u32 index = first + i * TILE_THREADS;
            u32 word = 0;
            UNROLL
            for (int j = 0; j < UNIT_ELEMENTS; j++)
                word |= elements[i][j] << 8 * INPUT_SIZE * j;
            if (index < tile_units(to))
                shared_store(locate_unit(to, source, index).to, word, UNIT_BYTES);
        }
    }
}

// Takes the widest copies that the source allows.
DEVICE void copy_tile(Tile to, Source source, u32 thread) {
    const SourceLines from = source_lines(to, source);
    const int contiguous = from.element_stride == INPUT_SIZE;
    const u32 starts = (u32)(u64)source.data | (u32)from.line_stride;
    if (contiguous && starts % CHUNK_BYTES == 0)
        copy_aligned(to, source, thread, 0, 1);
    else if (UNIT_ELEMENTS == 1 || (contiguous && starts % UNIT_BYTES == 0))
        copy_units(to, source, thread);
    else
        copy_elements(to, source, thread);
}
