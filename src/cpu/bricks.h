// What the loops of block.c do differently if B is a packed weight.
#ifndef TW_CPU_BRICKS_H
#define TW_CPU_BRICKS_H

#include "cpu/plan.h"

// From a column, and from a k that starts a brick, on.
Bricks bricks_from(const Plan *plan, int set, int64_t entry, int64_t col, int64_t k);

// Puts the product's rows of A, which must be a copy, in the bricks' order. Its depth becomes whole
// bricks, for which the rows must have room.
void bricks_arrange_a(const Plan *plan, Product *product);

// Unpacks the product's columns into the register kernel's panels, each `width` wide. `spare` has
// room for a brick's depth of one panel.
void bricks_make_panels(const Plan *plan, float *to, int64_t width, Bricks from,
                        const Product *product, float *spare);

// Undoes the columns' lifts in the product's finished sums.
void bricks_drop_columns(const Bricks *bricks, const Product *product);

#endif
