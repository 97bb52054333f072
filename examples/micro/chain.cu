// Y = relu(X U) V in one kernel: a small MLP whose hidden layer never leaves the SM. All are
// row-major, and f16 but for Y, which is f32. X and Y have `width` columns, up to 128.
//
//     tilewright micro --arch sm_90a --dtype f16 --tile 128x64x128 --warps 4x2 --name up > up.h
//     tilewright micro --arch sm_90a --dtype f16 --tile 128x128x64 --warps 4x2 --name down > down.h
//
// Launch one block of up_THREADS for each up_TILE_M rows, with CHAIN_SHARED_BYTES of shared memory.
#include "down.h"
#include "up.h"

enum { CHAIN_SHARED_BYTES = up_SHARED_BYTES + down_SHARED_BYTES };

typedef struct {
    const up_element *x;   // rows by width
    const up_element *u;   // width by hidden
    const down_element *v; // hidden by width
    float *y;
    int rows;
    int width;
    int hidden;
} Chain;

extern "C" __global__ void __launch_bounds__(up_THREADS) chain(const Chain c) {
    extern __shared__ __align__(up_ALIGNMENT) char shared[];
    char *x = shared;
    char *u = x + up_A_BYTES;
    char *v = u + up_B_BYTES;
    down_element *h = (down_element *)(v + down_B_BYTES);
    const int thread = threadIdx.x;
    const long long row = (long long)blockIdx.x * up_TILE_M;
    const int rows = c.rows - (int)row;

    up_copy_a(x, up_SWIZZLED, c.x + row * c.width, c.width, rows, c.width, thread);
    up_copy_b(u, up_SWIZZLED, c.u, c.hidden, c.width, c.hidden, thread);
    up_copy_commit();

    // A stretch of the hidden layer at a time. Each product runs while the other's weights arrive.
    float y[down_ACCUMULATORS] = {0};
    for (int first = 0; first < c.hidden; first += up_TILE_N) {
        up_copy_wait(0);
        __syncthreads();
        const down_element *next_v = c.v + (long long)first * c.width;
        down_copy_b(v, down_SWIZZLED, next_v, c.width, c.hidden - first, c.width, thread);
        down_copy_commit();

        float acc[up_ACCUMULATORS];
        up_multiply(acc, x, up_SWIZZLED, u, up_SWIZZLED, 0, thread);
#pragma unroll
        for (int i = 0; i < up_ACCUMULATORS; i++) {
            const int index = down_a_index(up_acc_row(i, thread), up_acc_column(i, thread));
            h[index] = down_to_element(acc[i] < 0 ? 0 : acc[i]);
        }

        down_copy_wait(0);
        __syncthreads();
        const int next = first + up_TILE_N;
        if (next < c.hidden)
            up_copy_b(u, up_SWIZZLED, c.u + next, c.hidden, c.width, c.hidden - next, thread);
        up_copy_commit();
        down_multiply(y, h, down_SWIZZLED, v, down_SWIZZLED, 1, thread);
    }
    down_store(c.y + row * c.width, c.width, 1, rows, c.width, y, thread);
}
