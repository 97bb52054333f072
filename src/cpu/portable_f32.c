// The f32 kernels for any CPU.
#include "cpu/kernels.h"

#define REAL_BITS 32
#define KERNELS PORTABLE_F32
#include "cpu/simd/isa_portable.h"
#include "cpu/simd/table.h"
