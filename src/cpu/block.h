// Computes one block of the result: the loops around the register kernel, and the packing.
#ifndef TW_CPU_BLOCK_H
#define TW_CPU_BLOCK_H

#include "cpu/epilogue.h"

// A packed copy of part of a factor, which is kept for as long as the same part is asked for.
typedef struct {
    char *data;
    Matrix source;
    int64_t count;
    int64_t depth;
} Packed;

// One thread's state for one call.
typedef struct {
    const Plan *plan;
    Packed a;
    Packed b;
    Matrix sums[2];
    bool keeps_sums; // `sums` cover the whole block, and not just one strip
    char *slice;     // for s8 in f32: one strip's sums over one slice of k
    float *spare;    // for packed weights: where a panel's brick is unpacked
    Epilogue epilogue;
} Worker;

void worker_place(Worker *worker, const Plan *plan, Arena *arena);

// What worker_place takes from the arena.
int64_t worker_scratch_bytes(const Plan *plan);

void worker_run(Worker *worker, const Block *block);

// The same for the batch entries up to `end`, with less to do for each. Needs plan->whole_entries.
void worker_run_whole(Worker *worker, int64_t entry, int64_t end);

// For a plan with parts of k. Each leaves its sums in its own worker_part_bytes of `parts`. When
// all have, one worker adds them up in order, and runs the epilogue on the one block.
int64_t worker_part_bytes(const Plan *plan);
void worker_run_part(Worker *worker, int64_t number, char *parts);
void worker_join_parts(Worker *worker, const Block *block, char *parts);

#endif
