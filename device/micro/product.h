// The product of a warp's parts of two tiles, one slice of K at a time.
//
// mma.h, dmma.h and fma.h each define the same things, and a kernel has one of them. A slice is
// SLICE_K elements of K. load_a and load_b bring a warp's part of one into registers, as Fragments,
// and multiply_fragments adds its product to the sums. await_products follows the last slice before
// any branch. Slices are summed in order, so the result's bits depend on neither tile nor layout.
#ifndef TW_DEVICE_MICRO_PRODUCT_H
#define TW_DEVICE_MICRO_PRODUCT_H

#include "device/micro/mma.h"

#endif
