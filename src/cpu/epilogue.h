// Runs an epilogue on finished sums while they are in cache, one node at a time over small chunks.
#ifndef TW_CPU_EPILOGUE_H
#define TW_CPU_EPILOGUE_H

#include "cpu/reduce.h"

// One thread's state.
typedef struct {
    const Plan *plan;
    Value *values; // of each node, over the present chunk
    void *spare;   // a chunk
    float *update; // scratch, if the call has an update
    Partials partials;
    Block block;
    // From the present block's corner on. An input that is not to be read has no data.
    Matrix inputs[MAX_INPUTS];
    Matrix outputs[MAX_OUTPUTS];
    Matrix out_rows;
} Epilogue;

void epilogue_place(Epilogue *epilogue, const Plan *plan, Arena *arena);

void epilogue_begin(Epilogue *epilogue, const Block *block);

// `part` is measured from the block's corner, and `sums` from the part's. They are Reals or s32, in
// rows that are padded to whole vectors.
void epilogue_run(const Epilogue *epilogue, const Block *part, const Matrix sums[2]);

#endif
