// How the portable kernel copies a factor into a stage. Every thread of the CTA calls, for each
// step,
//
//     start_copy   before the step's multiplications
//     copy_part    between them, once for each part
//     finish_copy  after them
//
// Which of these does the work depends on `align`, which must be a constant: the bytes at whose
// multiples the factor's lines start and end, or 0 if nothing is known.
//
// cp.async moves no less than an aligned word. Lines of smaller elements that start anywhere are
// relayed through registers: start_copy loads them, and finish_copy stores them in the stage. The
// loads travel while an earlier step is multiplied.
#ifndef TW_DEVICE_LOOPS_RELAY_H
#define TW_DEVICE_LOOPS_RELAY_H

#include "device/micro/copy.h"

// An upper bound on a sweep's passes. It may be generous, since an unused entry takes no register.
enum {
    RELAY_CAPACITY =
        (A_BYTES + B_BYTES) / LEAST_COPY_BYTES / TILE_THREADS + (TILE_M + TILE_N + TILE_K) / 4
};

typedef struct {
    u32 elements[RELAY_CAPACITY][LEAST_COPY_ELEMENTS];
} Relay;

DEVICE int is_relayed(u32 align) {
    return align > 0 && align < LEAST_COPY_BYTES;
}

DEVICE void load_relay(Relay *relay, Tile to, Source from, u32 thread) {
    const Sweep sweep = begin_sweep(to, from, LEAST_COPY_BYTES, thread);
    UNROLL
    for (u32 pass = 0; pass < sweep.passes; pass++) {
        const char *word = (const char *)settled_wide((s64)portion_source(from, sweep, pass));
        UNROLL
        for (u32 i = 0; i < LEAST_COPY_ELEMENTS; i++) {
            relay->elements[pass][i] = 0;
            if (is_in_tile(to, sweep, pass) && is_in_source(from, sweep, pass, i * FACTOR_SIZE))
                relay->elements[pass][i] = (u32)global_load(word + i * FACTOR_SIZE, FACTOR_SIZE);
        }
    }
}

// Asks L2 for the first bytes that this thread will copy. As a side effect, their address is worked
// out while the previous kernel is still running.
DEVICE void prefetch_portion(Tile to, Source from, u32 align, u32 thread) {
    if (align == 0)
        return;
    const Sweep sweep = begin_sweep(to, from, is_relayed(align) ? LEAST_COPY_BYTES : align, thread);
    if (is_in_tile(to, sweep, 0) && is_in_source(from, sweep, 0, 0))
        global_prefetch(sweep.first);
}

// Starts the whole copy, unless it can be made of 16-byte chunks, which are left to copy_part.
DEVICE void start_copy(Relay *relay, Tile to, Source from, u32 align, u32 thread) {
    if (is_relayed(align))
        load_relay(relay, to, from, thread);
    else if (align == 0)
        copy_tile(to, from, thread);
    else if (align < CHUNK_BYTES)
        copy_portions(to, from, align, thread, 0, 1);
}

DEVICE void copy_part(Tile to, Source from, u32 align, u32 thread, u32 part, u32 parts) {
    if (align == CHUNK_BYTES)
        copy_portions(to, from, CHUNK_BYTES, thread, part, parts);
}

DEVICE void finish_copy(const Relay *relay, Tile to, Source from, u32 align, u32 thread) {
    const Sweep sweep = begin_sweep(to, from, LEAST_COPY_BYTES, thread);
    UNROLL
    for (u32 pass = 0; pass < (is_relayed(align) ? sweep.passes : 0); pass++)
        if (is_in_tile(to, sweep, pass))
            store_word(to, portion_target(to, sweep, pass), relay->elements[pass]);
}

#endif
