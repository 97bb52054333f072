// The f64 kernels for any CPU.
#include "cpu/kernels.h"

#define REAL_BITS 64
#define KERNELS PORTABLE_F64
#include "cpu/simd/isa_portable.h"
#include "cpu/simd/table.h"
