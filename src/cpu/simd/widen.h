// With a few rows of A, each element of B is used only a few times, and reading B is all the work.
// Converting a narrow B into scratch would then cost more than its fewer bytes save. So the kernels
// for few rows read it where it lies, and widen it in registers.
#ifndef TW_CPU_SIMD_WIDEN_H
#define TW_CPU_SIMD_WIDEN_H

#include "cpu/simd/copy.h"

// Calls kernel(product, dtype) with B's dtype as a constant, so that each gets a loop of its own.
#define CALL_FOR_NARROW_B(kernel, product)                                      \
    do {                                                                        \
        UNROLL                                                                  \
        for (int dtype = TW_F64; dtype < DTYPE_COUNT; dtype++)                  \
            if (REAL_BITS == 32 && KNOWN_DTYPES[dtype].bits < 32 &&             \
                KNOWN_DTYPES[dtype].accumulator && (product)->b_dtype == dtype) \
                kernel(product, dtype);                                         \
    } while (0)

INLINE const char *element_at(tw_dtype dtype, const void *first, int64_t index) {
    return (const char *)first + index * (KNOWN_DTYPES[dtype].bits / 8);
}

// Reads only `lanes` elements, from `index` on. The other lanes are 0.
INLINE Reals load_b(tw_dtype dtype, const void *first, int64_t index, int64_t lanes) {
    const char *from = element_at(dtype, first, index);
    if (dtype == REAL_DTYPE)
        return load_some((const Real *)from, lanes);
    return lanes == LANES ? load_as(dtype, from) : gather(dtype, from, 1, lanes);
}

#endif
