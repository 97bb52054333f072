// Adds a call's update of low rank to finished sums.
#ifndef TW_CPU_UPDATE_H
#define TW_CPU_UPDATE_H

#include "cpu/arena.h"
#include "cpu/plan.h"

// Returns one thread's scratch for update_add.
float *update_place(const Plan *plan, Arena *arena);

// `chunk` is measured from the block's corner, and `sums` from the chunk's.
void update_add(const Plan *plan, float *scratch, const Block *block, const Block *chunk,
                Matrix sums);

#endif
