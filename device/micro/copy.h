// Copies from global memory into a tile in shared memory.
//
//     copy_tile      takes any source, and finds the widest copies that it allows
//     copy_portions  is for a source whose alignment is known when the kernel is compiled
//
// All TILE_THREADS threads call these, and each copies its own share. The copies run in the
// background. A thread's share has landed after copy_async_commit and copy_async_wait, and other
// threads can read it after a barrier that follows those.
#ifndef TW_DEVICE_MICRO_COPY_H
#define TW_DEVICE_MICRO_COPY_H

#include "device/micro/tile.h"
#include "device/ptx/copy.h"
#include "device/ptx/warp.h"

// Where a tile's lines come from. What lies past `lines` or `length` is not read, and becomes zero.
typedef struct {
    const char *data;
    s64 line_stride; // Both strides are in bytes.
    s64 element_stride;
    int lines;  // The lines from `data` to the matrix's edge.
    int length; // The elements of a line from `data` to the matrix's edge.
} Source;

DEVICE Source tile_source(Tile to, const char *data, s64 row_stride, s64 k_stride, int rows,
                          int k_left) {
    const Source along_k = {data, row_stride, k_stride, rows, k_left};
    const Source across_k = {data, k_stride, row_stride, k_left, rows};
    return to.mn_major ? across_k : along_k;
}

// Whether lines are contiguous, and start and end at multiples of `bytes` on both sides. cp.async
// could read just part of a last chunk, but compute-sanitizer takes that for a read of it all.
DEVICE int lines_align(Tile to, Source from, u32 bytes) {
    const int is_cut = from.length > 0 && from.length < (int)(to.line_bytes / FACTOR_SIZE);
    const u32 end = is_cut ? (u32)from.length * FACTOR_SIZE : 0;
    const u32 starts = (u32)(u64)from.data | (u32)from.line_stride | to.pitch | end;
    return from.element_stride == FACTOR_SIZE && starts % bytes == 0;
}

// How many of the `bytes` from a line's element `first` on are inside the source.
DEVICE int bytes_inside(Source from, u32 first, int bytes) {
    const int left = from.length - (int)first;
    const int count = left < bytes / FACTOR_SIZE ? left : bytes / FACTOR_SIZE;
    return count > 0 ? count * FACTOR_SIZE : 0;
}

// ---- Contiguous lines, in copies of a constant size ----

// How the threads share the copying of a tile. A portion here is what one cp.async moves. In each
// pass every thread copies one portion, and together they cover a patch of `down` lines by `across`
// portions. Neighbouring threads take neighbouring portions, so that a warp reads whole sectors.
typedef struct {
    u32 bytes; // The size of a portion.
    u32 across;
    u32 down;
    u32 patches; // The patches that lie side by side along a line.
    u32 passes;
    u32 line;          // The line of this thread's first portion.
    u32 byte;          // Where that portion starts in its line.
    u32 home;          // That portion's address in shared memory.
    const char *first; // That portion's address in global memory.
} Sweep;

DEVICE Sweep begin_sweep(Tile to, Source from, u32 bytes, u32 thread) {
    const u32 widest = is_power_of_two(TILE_THREADS) ? WARP_SIZE : TILE_THREADS / SWIZZLE_LINES;
    Sweep sweep;
    sweep.bytes = bytes;
    sweep.across = common_power(to.line_bytes / bytes, widest);
    sweep.down = TILE_THREADS / sweep.across;
    sweep.patches = to.line_bytes / bytes / sweep.across;
    sweep.passes = (to.lines + sweep.down - 1) / sweep.down * sweep.patches;
    sweep.line = thread / sweep.across;
    sweep.byte = thread % sweep.across * bytes;
    sweep.home = home_address(to, line_offset(to, sweep.line, sweep.byte));
    sweep.first = from.data + settled_wide(sweep.line * from.line_stride + sweep.byte);
    return sweep;
}

// These two say how far a thread's portion in some pass lies from its first portion.
DEVICE u32 lines_on(Sweep sweep, u32 pass) {
    return pass / sweep.patches * sweep.down;
}

DEVICE u32 bytes_on(Sweep sweep, u32 pass) {
    return pass % sweep.patches * sweep.across * sweep.bytes;
}

// The last passes may hang over the tile's end. For the others, this is true at compile time.
DEVICE int is_in_tile(Tile to, Sweep sweep, u32 pass) {
    const u32 lines = lines_on(sweep, pass);
    return lines + sweep.down <= to.lines || sweep.line + lines < to.lines;
}

// Whether the source has the element that lies `byte` bytes into the portion.
DEVICE int is_in_source(Source from, Sweep sweep, u32 pass, u32 byte) {
    const int element = (int)((sweep.byte + bytes_on(sweep, pass) + byte) / FACTOR_SIZE);
    const int lines = (int)settled(element < from.length ? (u32)from.lines - sweep.line : 0);
    return (int)lines_on(sweep, pass) < lines;
}

DEVICE u32 portion_target(Tile to, Sweep sweep, u32 pass) {
    return address_from(to, sweep.home,
                        line_offset(to, lines_on(sweep, pass), bytes_on(sweep, pass)));
}

DEVICE const char *portion_source(Source from, Sweep sweep, u32 pass) {
    return sweep.first + lines_on(sweep, pass) * from.line_stride + bytes_on(sweep, pass);
}

// Copies a tile whose lines start and end at multiples of `bytes`: 4, 8 or 16. The work can be cut
// into `parts` calls, which a main loop spreads among its multiplications.
DEVICE void copy_portions(Tile to, Source from, u32 bytes, u32 thread, u32 part, u32 parts) {
    const Sweep sweep = begin_sweep(to, from, bytes, thread);
    UNROLL
    for (u32 pass = sweep.passes * part / parts; pass < sweep.passes * (part + 1) / parts; pass++) {
        if (is_in_tile(to, sweep, pass))
            copy_async(portion_target(to, sweep, pass), portion_source(from, sweep, pass),
                       (int)bytes, is_in_source(from, sweep, pass, 0) ? (int)bytes : 0);
    }
}

// ---- Any alignment and any strides ----

enum {
    // cp.async moves no less than a word. So that is the smallest copy, unless an element is wider.
    LEAST_COPY_BYTES = (int)FACTOR_SIZE > WORD_BYTES ? (int)FACTOR_SIZE : WORD_BYTES,
    LEAST_COPY_ELEMENTS = LEAST_COPY_BYTES / FACTOR_SIZE,
    COPIES_IN_FLIGHT = 4 * FACTOR_SIZE // The words that a thread loads before it stores any.
};

typedef struct {
    u32 to;
    const char *from;
    int valid; // The bytes that lie inside the source. The rest become zeros.
} LeastCopy;

DEVICE u32 least_copies(Tile tile) {
    return tile.lines * tile.line_bytes / LEAST_COPY_BYTES;
}

DEVICE LeastCopy locate_copy(Tile to, Source from, u32 index) {
    const u32 line = index / (to.line_bytes / LEAST_COPY_BYTES);
    const u32 first = index % (to.line_bytes / LEAST_COPY_BYTES) * LEAST_COPY_ELEMENTS;
    LeastCopy copy;
    copy.to = to.address + line_offset(to, line, first * FACTOR_SIZE);
    copy.from = from.data + line * from.line_stride + first * from.element_stride;
    copy.valid = (int)line < from.lines ? bytes_inside(from, first, LEAST_COPY_BYTES) : 0;
    return copy;
}

// Copies a tile by the smallest cp.async, so each word must be contiguous and aligned in the
// source.
DEVICE void copy_narrowly(Tile to, Source from, u32 thread) {
    NO_UNROLL
    for (u32 index = thread; index < least_copies(to); index += TILE_THREADS) {
        const LeastCopy copy = locate_copy(to, from, index);
        copy_async(copy.to, copy.from, LEAST_COPY_BYTES, copy.valid);
    }
}

// Stores a word's worth of elements: together if the tile's pitch keeps words aligned, else singly.
DEVICE void store_word(Tile to, u32 address, const u32 *elements) {
    u32 word = 0;
    UNROLL
    for (u32 i = 0; i < LEAST_COPY_ELEMENTS; i++) {
        word += elements[i] << 8 * FACTOR_SIZE * i;
        if (to.pitch % LEAST_COPY_BYTES != 0)
            shared_store(address + i * FACTOR_SIZE, elements[i], FACTOR_SIZE);
    }
    if (to.pitch % LEAST_COPY_BYTES == 0)
        shared_store(address, word, LEAST_COPY_BYTES);
}

// cp.async cannot gather a word from elements that are unaligned or apart, so these go through
// registers. A thread starts several loads before its first store, so that their waits overlap.
DEVICE void copy_elements(Tile to, Source from, u32 thread) {
    const u32 count = least_copies(to);
    NO_UNROLL
    for (u32 first = thread; first < count; first += COPIES_IN_FLIGHT * TILE_THREADS) {
        u32 elements[COPIES_IN_FLIGHT][LEAST_COPY_ELEMENTS];
        UNROLL
        for (u32 i = 0; i < COPIES_IN_FLIGHT; i++) {
            const u32 index = first + i * TILE_THREADS;
            const LeastCopy copy = locate_copy(to, from, index);
            UNROLL
            for (int j = 0; j < LEAST_COPY_ELEMENTS; j++) {
                const char *element = copy.from + j * from.element_stride;
                const int inside = index < count && j * FACTOR_SIZE < copy.valid;
                elements[i][j] = inside ? (u32)global_load(element, FACTOR_SIZE) : 0;
            }
        }
        UNROLL
        for (u32 i = 0; i < COPIES_IN_FLIGHT; i++) {
            const u32 index = first + i * TILE_THREADS;
            if (index < count)
                store_word(to, locate_copy(to, from, index).to, elements[i]);
        }
    }
}

DEVICE void copy_tile(Tile to, Source from, u32 thread) {
    if (lines_align(to, from, CHUNK_BYTES))
        copy_portions(to, from, CHUNK_BYTES, thread, 0, 1);
    else if (LEAST_COPY_ELEMENTS == 1 || lines_align(to, from, LEAST_COPY_BYTES))
        copy_narrowly(to, from, thread);
    else
        copy_elements(to, from, thread);
}

#endif
