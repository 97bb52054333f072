// How the portable kernel copies rows that indices choose into a stage.
//
// This file offers gather_tile, which every thread of the CTA calls in place of start_copy. The
// tile is K-major, and `from` starts at the factor's first row.
#ifndef TW_DEVICE_LOOPS_GATHER_TILE_H
#define TW_DEVICE_LOOPS_GATHER_TILE_H

#include "device/micro/copy.h"
#include "device/schedule/place.h"

// `align` is CHUNK_BYTES if the rows are whole, aligned chunks, and else 0. Each step loads the
// indices again, which costs less than the registers that would keep them.
DEVICE void gather_tile(const Params *p, Tile to, Source from, Place at, u32 align, u32 thread) {
    const u32 bytes = align == CHUNK_BYTES ? (u32)CHUNK_BYTES : (u32)LEAST_COPY_BYTES;
    const u32 across = to.line_bytes / bytes;
    NO_UNROLL
    for (u32 i = thread; i < to.lines * across; i += TILE_THREADS) {
        const int line = (int)(i / across);
        const u32 first = i % across * bytes / FACTOR_SIZE;
        const int index = line < from.lines
                              ? source_line(p, at.batch, (SWAPPED ? at.col : at.row) + line)
                              : NO_LINE;
        const int valid = index == NO_LINE ? 0 : bytes_inside(from, first, (int)bytes);
        const char *source =
            from.data + greater(index, 0) * from.line_stride + first * from.element_stride;
        const u32 target = to.address + line_offset(to, (u32)line, first * FACTOR_SIZE);
        if (align == CHUNK_BYTES || LEAST_COPY_ELEMENTS == 1) {
            copy_async(target, source, (int)bytes, valid);
            continue;
        }
        u32 elements[LEAST_COPY_ELEMENTS];
        UNROLL
        for (int j = 0; j < LEAST_COPY_ELEMENTS; j++)
            elements[j] = j * FACTOR_SIZE < valid
                              ? (u32)global_load(source + j * from.element_stride, FACTOR_SIZE)
                              : 0;
        store_word(to, target, elements);
    }
}

#endif
