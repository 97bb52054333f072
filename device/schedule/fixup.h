// The fix-up: how the partial sums of a tile that is split along K are added up.
//
//     finishes_tile  says whether a work ends in the tile's epilogue
//     exchange_sums  follows each main loop, and publishes or collects partial sums
//
// Every warp that holds sums calls these, with all its lanes. They need `partials` and `flags` in
// the workspace. Each warp has its own slot and flag there, and deals only with the warps that hold
// the same part of the tile in other clusters. The sums travel unrounded, and are added in a fixed
// order, so every run gives the same bits.
#ifndef TW_DEVICE_SCHEDULE_FIXUP_H
#define TW_DEVICE_SCHEDULE_FIXUP_H

#include "device/convert.h"
#include "device/epilogue/epilogue.h"
#include "device/schedule/place.h"

enum {
    VECTOR_SUMS = sizeof(Vector) / sizeof(accum),
    VECTOR_STRIDE = sizeof(Vector) * WARP_SIZE,
    WARP_VECTORS = WARP_SUMS / VECTOR_SUMS
};

DEVICE u32 partial_slot(u32 piece, int rank, int warp) {
    return (piece * CLUSTER + (u32)rank) * TILE_WARPS + (u32)warp;
}

// The lanes' vectors lie side by side, so that a warp's access covers 512 contiguous bytes.
DEVICE char *partial_address(const Params *p, u32 slot, int vector) {
    return p->partials +
           (slot * WARP_VECTORS * VECTOR_STRIDE + (u32)lane_index() * (u32)sizeof(Vector)) +
           vector * VECTOR_STRIDE;
}

DEVICE Vector vector_from_sums(const accum *sums) {
    Vector vector;
    UNROLL
    for (int i = 0; i < 4; i++) {
        const accum sum = sums[i * VECTOR_SUMS / 4];
        vector.word[i] = ACC_DTYPE == F32   ? f32_bits((float)sum)
                         : ACC_DTYPE == S32 ? (u32)(int)sum
                                            : (u32)(f64_bits((double)sum) >> i % 2 * 32);
    }
    return vector;
}

DEVICE void add_vector(accum *sums, Vector vector) {
    UNROLL
    for (int i = 0; i < VECTOR_SUMS; i++) {
        if (ACC_DTYPE == F32)
            sums[i] += (accum)f32_from_bits(vector.word[i]);
        else if (ACC_DTYPE == S32)
            sums[i] = (accum)(int)((u32)(int)sums[i] + vector.word[i]);
        else
            sums[i] += (accum)f64_from_bits(vector.word[2 * i % 4] | (u64)vector.word[2 * i % 4 + 1]
                                                                         << 32);
    }
}

// Whether this work ends in the tile's epilogue, and not in a partial sum.
DEVICE int finishes_tile(const Params *p, const Work *work) {
    if (FIXUP == FIXUP_NONE)
        return 1;
    return work->end_step == tile_stretch(p, work->tile).steps &&
           (work->first_step == 0 || FIXUP == FIXUP_OWNER);
}

// Writes a warp's sums to its slot. If an owner is to read them, one lane then raises the flag,
// once every lane has written.
DEVICE void publish_sums(const Params *p, u32 slot, const accum *sums) {
    UNROLL
    for (int i = 0; i < WARP_VECTORS; i++)
        global_store_vector(partial_address(p, slot, i), vector_from_sums(sums + i * VECTOR_SUMS));
    if (FIXUP == FIXUP_OWNER) {
        sync_warp();
        if (lane_index() == 0)
            flag_release(p->flags + slot, p->token);
    }
}

// Adds the sums of the `count` pieces before `piece`, the nearest first. Each lane watches one
// piece's flag, so the warp waits for up to 32 at once.
DEVICE void collect_sums(const Params *p, u32 piece, u32 count, int rank, int warp, accum *sums) {
    NO_UNROLL
    for (u32 seen = 0; seen < count; seen += WARP_SIZE) {
        const int back = smaller((int)seen + 1 + lane_index(), (int)count);
        u64 *flag = p->flags + partial_slot(piece - (u32)back, rank, warp);
        flag_wait(flag, p->token);
        sync_warp();
        // A CUDA graph replays a launch with the same token, and would find the flag still raised.
        // So the flag's one reader lowers it.
        if (seen + (u32)lane_index() < count)
            global_store((char *)flag, 0, sizeof *flag);
    }
    enum { AT_ONCE = PIECES_AT_ONCE(WARP_VECTORS) };
    NO_UNROLL
    for (u32 first = 1; first <= count; first += AT_ONCE) {
        Vector loaded[AT_ONCE][WARP_VECTORS];
        UNROLL
        for (int i = 0; i < AT_ONCE * WARP_VECTORS; i++) {
            const u32 back = (u32)smaller((int)first + i / WARP_VECTORS, (int)count);
            loaded[i / WARP_VECTORS][i % WARP_VECTORS] = global_load_vector(
                partial_address(p, partial_slot(piece - back, rank, warp), i % WARP_VECTORS));
        }
        UNROLL
        for (int i = 0; i < AT_ONCE * WARP_VECTORS; i++)
            if (i < WARP_VECTORS || first + (u32)(i / WARP_VECTORS) <= count)
                add_vector(sums + i % WARP_VECTORS * VECTOR_SUMS,
                           loaded[i / WARP_VECTORS][i % WARP_VECTORS]);
    }
}

// Whether `piece`, which is work->piece or an earlier one, begins after the work's tile does.
DEVICE int starts_inside(const Params *p, u32 piece, const Work *work) {
    return RAGGED ? group_piece_start(piece) > tile_stretch(p, work->tile).start
                  : piece_starts_inside(&p->partition, piece, work);
}

// Takes a warp's sums for one work. If the work finishes the tile, it leaves the whole tile's sums.
//
// The owner of a tile is the cluster that has its last step. Waiting for a cluster that cannot
// start until we exit would deadlock. But an owner waits only for earlier clusters, each of which
// publishes before it waits for anyone. NVIDIA's GPUs start clusters in index order, so this is
// safe however few of them run at once.
DEVICE void exchange_sums(const Params *p, const Work *work, Place at, int rank, int warp,
                          accum *sums) {
    if (FIXUP == FIXUP_NONE || !in_range(p, at))
        return;
    if (!finishes_tile(p, work)) {
        publish_sums(p, partial_slot(work->piece, rank, warp), sums);
    } else if (FIXUP == FIXUP_OWNER && work->first_step > 0) {
        u32 count = 1;
        while (starts_inside(p, work->piece - count, work))
            count++;
        collect_sums(p, work->piece, count, rank, warp, sums);
    }
}

#endif
