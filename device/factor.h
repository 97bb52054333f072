// The width of an element of A or B, for code that treats the two alike.
#ifndef TW_DEVICE_FACTOR_H
#define TW_DEVICE_FACTOR_H

#include "device/constants.h"
#include "device/variant.h"

// The width is in bytes. A matrix instruction takes two factors of one width, and the host allows
// no other pair. A factor of another width would have to be converted before it reached this code.
enum { FACTOR_SIZE = A_BITS / 8 };
enum { LAYER_K = SWIZZLE_BYTES / FACTOR_SIZE }; // The elements of K in a layer of wgmma's tiles.

#endif
