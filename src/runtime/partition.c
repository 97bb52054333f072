// Turns a tactic into the numbers that the scheduler works from.
#include "runtime/tactic.h"

// A GPU has no instruction that divides integers. So the kernel multiplies by 2^shift / value,
// rounded up, and shifts the product right. A shift of 31 plus the divisor's bits makes that exact
// for every dividend under 2^31.
Divisor divisor_of(int64_t value) {
    const u64 divisor = (u64)max64(value, 1);
    u32 shift = 31;
    while (1ULL << (shift - 31) < divisor)
        shift++;
    return (Divisor){(u32)divisor, (u32)(((1ULL << shift) + divisor - 1) / divisor), shift};
}

Partition partition_of(const Variant *v, const Workload *work, const Tactic *tactic) {
    // How many tiles a group has along its ragged side is for the kernel to find.
    const int64_t rows = v->ragged == RAGGED_M ? 1 : work->rows;
    const int64_t columns = v->ragged == RAGGED_N ? 1 : work->columns;
    const int64_t split_steps = tactic->split_tiles * work->steps;
    const int64_t pieces = max64(tactic->pieces, 1);
    const bool is_one_for_each = tactic->claims && !variant_uses_tma(v);
    return (Partition){
        .clusters = (u32)(is_one_for_each ? work->tiles - tactic->split_tiles : tactic->clusters),
        .tiles = (u32)work->tiles,
        .steps = divisor_of(work->steps),
        .split_tiles = (u32)tactic->split_tiles,
        .pieces = divisor_of(pieces),
        .piece_steps = (u32)(split_steps / pieces),
        .extra_steps = (u32)(split_steps % pieces),
        .columns = (u32)work->columns,
        .whole_stripes = (u32)(work->rows / tactic->stripe),
        .entry_tiles = divisor_of(rows * columns),
        .stripe_tiles = divisor_of(tactic->stripe * work->columns),
        .stripe_rows = divisor_of(tactic->stripe),
        .last_stripe_rows = divisor_of(work->rows % tactic->stripe),
    };
}
