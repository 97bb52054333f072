// C functions for the instructions that Ampere and every later GPU multiply with: ldmatrix and
// mma.sync. A whole warp calls load_matrices and the mma functions together, and any one thread may
// call the others.
#ifndef TW_PTX_WARP_H
#define TW_PTX_WARP_H

#include "device/ptx/base.h"
#include "device/variant.h"

DEVICE u32 shared_address(const void *pointer) {
    return (u32)__cvta_generic_to_shared(pointer);
}

// ---- From shared memory to registers ----

// The compiler merges neighbouring loads into one, which must fill consecutive registers. This load
// is never merged, and so can land in any register.
DEVICE float shared_load_alone(u32 from) {
    float x;
    asm volatile("ld.volatile.shared.f32 %0, [%1];" : "=f"(x) : "r"(from));
    return x;
}

// Loads `count` (2 or 4) matrices of eight 16-byte rows. Lanes 8j to 8j + 7 give the addresses of
// matrix j's rows, and lane 4r + w gets word w of its row r in words[j]. If `transposed`, each
// matrix is transposed first, as 16-bit elements.
DEVICE void load_matrices(u32 *words, u32 row, int count, int transposed) {
    if (count == 4 && !transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(row));
    if (count == 4 && transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(row));
    if (count == 2 && !transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                     : "=r"(words[0]), "=r"(words[1])
                     : "r"(row));
    if (count == 2 && transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(words[0]), "=r"(words[1])
                     : "r"(row));
}

// ---- mma.sync: a warp adds the product of 16 rows and 8 columns, over 32 bytes of K ----

// This is 1 where mma.sync keeps only about 14 bits of an fp8 sum.
#if __CUDA_ARCH__ == 890
#define SHORT_FP8_SUMS 1
#else
#define SHORT_FP8_SUMS 0
#endif

// The generator writes MMA_INSTRUCTION, for A_DTYPE and B_DTYPE.
DEVICE void mma_f32(float *sums, const u32 *a, const u32 *b) {
    asm volatile(MMA_INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

DEVICE void mma_s32(int *sums, const u32 *a, const u32 *b) {
    asm volatile(MMA_INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Before sm_90 the f64 instruction has only 8 rows, so it takes two. sm_90 would run that form at
// half the rate of its own. Either covers 4 elements of K.
DEVICE void mma_f64(double *sums, const double *a, double b) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
                 " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
                 : "d"(a[0]), "d"(a[1]), "d"(b));
#else
    UNROLL
    for (int i = 0; i < 2; i++)
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
                     " {%0, %1}, {%2}, {%3}, {%0, %1};"
                     : "+d"(sums[2 * i]), "+d"(sums[2 * i + 1])
                     : "d"(a[i]), "d"(b));
#endif
}

// How many of mma_f64's four sums one machine instruction writes.
#if __CUDA_ARCH__ == 900
#define DMMA_SUMS 4
#else
#define DMMA_SUMS 2
#endif

// Makes the warp wait for the mma_f64 that last wrote these four sums. A warp waits for a result
// when it uses it, so we XOR one result of each machine instruction with 0. The compiler would drop
// a 0 that it could see, so ours is the top bit of the launch's size of shared memory. An f64
// addition would also do, but takes time from the tensor cores.
DEVICE void await_mma_f64(double *sums) {
    UNROLL
    for (int i = 0; i < 4; i += DMMA_SUMS)
        asm volatile("{.reg .b32 low, high, zero; mov.u32 zero, %%dynamic_smem_size;"
                     "shr.u32 zero, zero, 31; mov.b64 {low, high}, %0; xor.b32 low, low, zero;"
                     "mov.b64 %0, {low, high};}"
                     : "+d"(sums[i]));
}

#endif
