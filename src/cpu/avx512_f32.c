// The f32 kernels for AVX-512.
#include "cpu/kernels.h"

#if defined(__x86_64__)
#define REAL_BITS 32
#define KERNELS AVX512_F32
#include "cpu/simd/isa_avx512.h"
#include "cpu/simd/table.h"
#endif
