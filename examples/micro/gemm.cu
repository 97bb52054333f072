// C = A B^T for row-major A (m by k), B (n by k) and C, written around a micro-kernel:
//
//     tilewright micro --arch sm_90a --dtype f64 --tile 128x64x16 --layout nt --name mm -o mm.h
//
// Any other dtype or tile works too. Launch one block of mm_THREADS for each tile of C, with
// GEMM_SHARED_BYTES of shared memory.
#include "mm.h"

enum { GEMM_STAGES = 3, GEMM_SHARED_BYTES = GEMM_STAGES * mm_SHARED_BYTES };

typedef struct {
    const mm_element *a;
    const mm_element *b;
    mm_accum *c;
    int m;
    int n;
    int k;
} Gemm;

// Starts to copy the tiles of one step of K into their stage.
static __device__ void fetch(const Gemm *g, char *shared, int row, int column, int step) {
    char *stage = shared + step % GEMM_STAGES * mm_SHARED_BYTES;
    const int k = step * mm_TILE_K;
    if (k < g->k) {
        const mm_element *a = g->a + (long long)row * g->k + k;
        const mm_element *b = g->b + (long long)column * g->k + k;
        mm_copy_a(stage, mm_SWIZZLED, a, g->k, g->m - row, g->k - k, threadIdx.x);
        mm_copy_b(stage + mm_A_BYTES, mm_SWIZZLED, b, g->k, g->k - k, g->n - column, threadIdx.x);
    }
    mm_copy_commit();
}

extern "C" __global__ void __launch_bounds__(mm_THREADS) gemm(const Gemm g) {
    extern __shared__ __align__(mm_ALIGNMENT) char shared[];
    const int across = (g.n + mm_TILE_N - 1) / mm_TILE_N;
    const int row = blockIdx.x / across * mm_TILE_M;
    const int column = blockIdx.x % across * mm_TILE_N;

    for (int step = 0; step < GEMM_STAGES - 1; step++)
        fetch(&g, shared, row, column, step);

    mm_accum acc[mm_ACCUMULATORS] = {0};
    for (int step = 0; step * mm_TILE_K < g.k; step++) {
        // After this barrier the step's tiles are whole, and the last step's stage is free.
        mm_copy_wait(GEMM_STAGES - 2);
        __syncthreads();
        fetch(&g, shared, row, column, step + GEMM_STAGES - 1);

        const char *stage = shared + step % GEMM_STAGES * mm_SHARED_BYTES;
        mm_multiply(acc, stage, mm_SWIZZLED, stage + mm_A_BYTES, mm_SWIZZLED, 1, threadIdx.x);
    }
    mm_accum *c = g.c + (long long)row * g.n + column;
    mm_store(c, g.n, 1, g.m - row, g.n - column, acc, threadIdx.x);
}
