// What a micro-kernel's header offers to other people's kernels: functions that copy tiles of A and
// B into shared memory, and multiply them into registers. sums.h stores the sums.
//
// It needs the generated tile sizes, layouts and dtypes, which variant.h explains, and shared
// memory from the caller. THREADS threads, which are whole warps, call each copy, product or store
// together, and each passes its index among them as `thread`. No function waits for another warp,
// so the caller places the barriers, such as __syncthreads().
//
// A tile of A or B comes with its layout, `ld`, which should be a constant:
// - SWIZZLED means that the elements are permuted so that a warp's reads do not collide in the
//   banks of shared memory. a_index and b_index find them. The tile takes A_BYTES or B_BYTES, at a
//   multiple of ALIGNMENT.
// - Any other value is the leading dimension of a plain tile: the elements from the start of one
//   line to the start of the next. The tile starts at a multiple of 16 bytes.
#ifndef TW_DEVICE_MICRO_BLOCK_H
#define TW_DEVICE_MICRO_BLOCK_H

#include "device/micro/copy.h"
#include "device/micro/product.h"
#include "device/micro/sums.h"

enum {
    ALIGNMENT = BANKS_BYTES,
    MOST_PENDING = 7 // copy_wait treats a larger count as this one.
};

// ---- Where things are ----

// These two give the place of an element in a SWIZZLED tile, in elements from its start.
DEVICE int a_index(int m, int k) {
    return (int)(element_offset(a_tile(0, SWIZZLED), (u32)m, (u32)k) / FACTOR_SIZE);
}

DEVICE int b_index(int k, int n) {
    return (int)(element_offset(b_tile(0, SWIZZLED), (u32)n, (u32)k) / FACTOR_SIZE);
}

// ---- From global to shared memory ----

DEVICE void copy_matrix(Tile to, const void *from, s64 from_ld, int extent, int depth, int thread) {
    const s64 pitch = from_ld * FACTOR_SIZE;
    const Source source = tile_source(to, (const char *)from, to.mn_major ? FACTOR_SIZE : pitch,
                                      to.mn_major ? pitch : FACTOR_SIZE, extent, depth);
    // With a promise of alignment, the code for narrower copies is left out.
    const u32 bytes = common_power(A_ALIGN | to.pitch, CHUNK_BYTES);
    if (A_ALIGN > 0 && bytes >= LEAST_COPY_BYTES)
        copy_portions(to, source, bytes, (u32)thread, 0, 1);
    else
        copy_tile(to, source, (u32)thread);
}

// These two start to fill a tile from a matrix of the same layout, with any alignment, and may
// return before the data has landed. `from` points to the tile's first element in the matrix, and
// the counts run from there to the matrix's end. What lies past that is not read, and becomes zero.
DEVICE void copy_a(void *tile, int ld, const void *from, s64 from_ld, int rows, int depth,
                   int thread) {
    const Tile to = a_tile(shared_address(tile), (u32)ld * FACTOR_SIZE);
    copy_matrix(to, from, from_ld, rows, depth, thread);
}

DEVICE void copy_b(void *tile, int ld, const void *from, s64 from_ld, int depth, int columns,
                   int thread) {
    const Tile to = b_tile(shared_address(tile), (u32)ld * FACTOR_SIZE);
    copy_matrix(to, from, from_ld, columns, depth, thread);
}

// Makes one commit group of the copies that this thread has started since its last call. An empty
// commit group counts too.
DEVICE void copy_commit(void) {
    copy_async_commit();
}

// Returns when all but this thread's newest `pending` commit groups have landed. Other threads copy
// other parts, so a tile is whole only after a barrier that follows this. The instruction takes its
// count as a literal, so each count has a branch.
DEVICE void copy_wait(int pending) {
    if (pending >= MOST_PENDING)
        copy_async_wait(MOST_PENDING);
    else if (pending == 6)
        copy_async_wait(6);
    else if (pending == 5)
        copy_async_wait(5);
    else if (pending == 4)
        copy_async_wait(4);
    else if (pending == 3)
        copy_async_wait(3);
    else if (pending == 2)
        copy_async_wait(2);
    else if (pending == 1)
        copy_async_wait(1);
    else
        copy_async_wait(0);
}

// ---- The product ----

// Sets acc = A B if `beta` is 0, and acc += A B if it is 1. `acc` is the thread's ACCUMULATORS
// sums.
DEVICE void multiply(accum *acc, const void *a, int lda, const void *b, int ldb, int beta,
                     int thread) {
    const Tile from_a = a_tile(shared_address(a), (u32)lda * FACTOR_SIZE);
    const Tile from_b = b_tile(shared_address(b), (u32)ldb * FACTOR_SIZE);
    const Seat seat = thread_seat((u32)thread);
    UNROLL
    for (int i = 0; i < ACCUMULATORS; i++)
        acc[i] = beta ? acc[i] : 0;
    UNROLL
    for (u32 slice = 0; slice < TILE_K / SLICE_K; slice++) {
        Fragments fragments;
        load_a(&fragments, from_a, seat, slice);
        load_b(&fragments, 0, from_b, seat, slice);
        multiply_fragments(acc, &fragments);
    }
    await_products(acc);
}

// Sets C = alpha A B + beta C, for a whole tile of C. The same thread always handles the same
// element of C, so two calls in a row need no barrier for C's sake.
DEVICE void multiply_into(accum *c, int row_stride, int column_stride, accum alpha, const void *a,
                          int lda, const void *b, int ldb, accum beta, int thread) {
    accum acc[ACCUMULATORS] = {0};
    multiply(acc, a, lda, b, ldb, 0, thread);
    update(c, row_stride, column_stride, TILE_M, TILE_N, alpha, acc, beta, thread);
}

#endif
