// Chooses a plan's method: which kernel, which way round, and what to pack.
#ifndef TW_CPU_METHOD_H
#define TW_CPU_METHOD_H

#include "cpu/plan.h"

// With no more rows than this, B is read too few times to pay for packing.
enum { FEW_ROWS = 4 * TILE_ROWS };
// The kernel whose vectors run along k is slower on more.
enum { MOST_DOT_ROWS = 16 };

// Returns method_cycles for a whole entry of the batch.
double method_choose(Plan *plan, const Machine *machine);

// A rough count of one thread's cycles for a block.
double method_cycles(const Plan *plan, int64_t rows, int64_t cols);

// Whether a factor's elements of one k are adjacent.
bool factor_is_across_k(const Factor *factor);

#endif
