// C functions for the instructions that convert numbers, and for those that approximate functions
// such as 2^x. Any one thread may call each.
#ifndef TW_PTX_NUMBER_H
#define TW_PTX_NUMBER_H

#include "device/types.h"

// Declares a constant or a table at file scope. A double written into the code takes two
// instructions to make, and one from the GPU's constant memory takes one.
#define READ_ONLY static __constant__ MAYBE_UNUSED

// This uses `asm` where a cast would seem to do. Given a cast of a sum, the compiler keeps the sum
// as an integer and copies it at every step of the main loop, which makes wgmma wait.
DEVICE u32 f32_bits(float x) {
    u32 bits;
    asm("mov.b32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}

DEVICE float f32_from_bits(u32 bits) {
    return __uint_as_float(bits);
}

DEVICE u64 f64_bits(double x) {
    return (u64)__double_as_longlong(x);
}

DEVICE double f64_from_bits(u64 bits) {
    return __longlong_as_double((s64)bits);
}

// ---- Conversions. All round to nearest even; `low` lands in the low bits ----

DEVICE u32 pack_bf16(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE u32 pack_f16(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Two copies of x in an f16 or bf16 pair. It saturates, infinity too, and keeps NaN.
DEVICE u32 saturated_pair(float x, int dtype) {
    u32 pair;
    if (dtype == F16)
        asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    else
        asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    return pair;
}

DEVICE float f16_value(u32 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
    return x;
}

// These two saturate, infinities too, and keep NaN. They need sm_89.
DEVICE u32 pack_e4m3(float low, float high) {
    unsigned short pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE u32 pack_e5m2(float low, float high) {
    unsigned short pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

// These two saturate. NaN becomes 0.
DEVICE int f32_to_s32(float x) {
    return __float2int_rn(x);
}

DEVICE int f64_to_s32(double x) {
    return x == x ? __double2int_rn(x) : 0;
}

DEVICE float f64_to_f32_toward_zero(double x) {
    return __double2float_rz(x);
}

// Rounds the bits of an f32 to the nearest tf32. Ties go to even from sm_90 on, and away from zero
// before.
DEVICE u32 tf32_bits(u32 bits) {
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
    return bits;
}

// ---- Arithmetic ----

DEVICE float f32_fma(float a, float b, float c) {
    return __fmaf_rn(a, b, c);
}

// These two work on both halves of a pair of f16s or bf16s, and keep subnormals.
DEVICE u32 pair_fma(u32 a, u32 b, u32 c, int dtype) {
    u32 pair;
    if (dtype == F16)
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    else
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

DEVICE u32 pair_product(u32 a, u32 b, int dtype) {
    return pair_fma(a, b, 0x80008000, dtype); // Adding -0 changes no value.
}

#define MMA_OF(type)                                                                \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32"      \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])       \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// The whole warp calls this. It is warp.h's mma_f32, but for f16 or bf16 whatever the factors are.
DEVICE void mma_halves(float *sums, const u32 *a, const u32 *b, int dtype) {
    if (dtype == F16)
        MMA_OF("f16");
    else
        MMA_OF("bf16");
}

// Returns (x & mask) | bits. Given two constants, the compiler would take two instructions.
DEVICE u32 mask_and_set(u32 x, u32 mask, u32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(x) : "r"(mask), "r"(bits));
    return x;
}

DEVICE float f32_abs(float x) {
    return fabsf(x);
}

// These two round correctly.
DEVICE float f32_sqrt(float x) {
    return __fsqrt_rn(x);
}

DEVICE float f32_rsqrt(float x) {
    return __frsqrt_rn(x);
}

// These two give NaN if either argument is NaN.
DEVICE float f32_min(float a, float b) {
    float x;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b));
    return x;
}

DEVICE float f32_max(float a, float b) {
    float x;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b));
    return x;
}

// These two are one instruction each, good to about 2^-22, and flush subnormals to zero.
DEVICE float approx_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float approx_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// These four keep subnormals, and are good to about 2^-22 (absolute, for a logarithm near 0).
DEVICE float approx_log2(float x) {
    asm("lg2.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float approx_sqrt(float x) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float approx_rsqrt(float x) {
    asm("rsqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float approx_divide(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// The f64 functions exp, log, sqrt, fabs and fma are called by their names in C.

#endif
