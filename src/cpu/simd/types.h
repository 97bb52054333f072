// Vector types of SIMD_BYTES bytes. This folder is compiled once for each instruction set and
// each Real: a source file sets REAL_BITS, then includes one isa_*.h and table.h.
#ifndef TW_CPU_SIMD_TYPES_H
#define TW_CPU_SIMD_TYPES_H

#include "cpu/kernels.h"

#include <math.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

// INLINE functions are specialised by their constant arguments, and UNROLL loops vanish. A
// sanitizer would take minutes to instrument all those copies, so it gets the same code without
// them.
#define FUNCTION static __attribute__((noinline)) TARGET
#if defined(SANITIZED)
#define INLINE static inline TARGET
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline)) TARGET
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#endif

// Declares a constant in device/f64/, which a GPU compiles too.
#define READ_ONLY static const

typedef float Floats __attribute__((vector_size(SIMD_BYTES)));
typedef double Doubles __attribute__((vector_size(SIMD_BYTES)));
typedef int16_t Shorts __attribute__((vector_size(SIMD_BYTES / 2)));
typedef int32_t Ints __attribute__((vector_size(SIMD_BYTES)));
typedef uint32_t Words __attribute__((vector_size(SIMD_BYTES)));
typedef uint64_t Longs __attribute__((vector_size(SIMD_BYTES)));

#if REAL_BITS == 32
typedef float Real;
typedef Floats Reals;
#define REAL_DTYPE TW_F32
#else
typedef double Real;
typedef Doubles Reals;
#define REAL_DTYPE TW_F64
#endif

enum {
    LANES = SIMD_BYTES / sizeof(Real),
    DOUBLE_LANES = SIMD_BYTES / sizeof(double),
    WORD_LANES = SIMD_BYTES / sizeof(uint32_t)
};

#endif
