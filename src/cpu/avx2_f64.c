// The f64 kernels for AVX2.
#include "cpu/kernels.h"

#if defined(__x86_64__)
#define REAL_BITS 64
#define KERNELS AVX2_F64
#include "cpu/simd/isa_avx2.h"
#include "cpu/simd/table.h"
#endif
