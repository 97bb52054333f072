// The product of a warp's parts of two tiles, one slice of K at a time. A slice is SLICE_K
// elements.
//
// mma.h, dmma.h and fma.h each offer the same things, and the generator gives a kernel one of them:
//
//     Fragments           the registers that hold a lane's part of a slice
//     load_a, load_b      fill them from shared memory
//     multiply_fragments  adds their product to the sums
//     await_products      must follow the last slice, before any branch
//
// A whole warp calls each together, once the tiles have landed in shared memory. Slices are summed
// in order, so the result's bits depend on neither the tile's size nor its layout.
#ifndef TW_DEVICE_MICRO_PRODUCT_H
#define TW_DEVICE_MICRO_PRODUCT_H

#include "device/micro/mma.h"

#endif
