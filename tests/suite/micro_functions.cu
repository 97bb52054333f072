// Calls every function of a micro-kernel header, from all of a block's warps but the first.
// LDA and LDB are defined before this.
#include "mk.h"

typedef struct {
    const mk_element *a;
    const mk_element *b;
    mk_accum *twice;  // rows by columns: 2 A B, through the accumulators
    mk_accum *mixed;  // a whole tile, by columns: 2 A B + 3 C, through shared memory
    int *places;      // each thread's accumulators' rows and columns
    mk_element *back; // A and B's swizzled tiles by rows, through their index functions
    int a_ld;
    int b_ld;
    int rows;
    int columns;
    int depth;
    int a_room; // bytes
    int b_room;
} Test;

static __device__ void read_back(const Test *t, const mk_element *a, const mk_element *b) {
    mk_element *to = t->back;
    for (int i = 0; i < mk_TILE_M * mk_TILE_K; i++)
        *to++ = LDA == 0 ? a[mk_a_index(i / mk_TILE_K, i % mk_TILE_K)] : 0;
    for (int i = 0; i < mk_TILE_K * mk_TILE_N; i++)
        *to++ = LDB == 0 ? b[mk_b_index(i / mk_TILE_N, i % mk_TILE_N)] : 0;
}

extern "C" __global__ void __launch_bounds__(mk_THREADS + 32) functions(const Test t) {
    extern __shared__ __align__(mk_ALIGNMENT) char shared[];
    char *a = shared;
    char *b = a + t.a_room;
    mk_accum *c = (mk_accum *)(b + t.b_room);
    const int thread = (int)threadIdx.x - 32;
    if (thread >= 0) {
        mk_copy_a(a, LDA, t.a, t.a_ld, t.rows, t.depth, thread);
        mk_copy_b(b, LDB, t.b, t.b_ld, t.depth, t.columns, thread);
        mk_copy_commit();
        mk_copy_commit();
        mk_copy_wait(1);
    }
    __syncthreads();
    if (thread == -1)
        read_back(&t, (mk_element *)a, (mk_element *)b);
    if (thread >= 0) {
        mk_accum acc[mk_ACCUMULATORS];
        for (int i = 0; i < mk_ACCUMULATORS; i++) {
            int *place = t.places + 2 * (thread * mk_ACCUMULATORS + i);
            place[0] = mk_acc_row(i, thread);
            place[1] = mk_acc_column(i, thread);
            acc[i] = (mk_accum)(place[0] - 2 * place[1]);
        }
        // Shared memory starts as garbage, which beta = 0 must not read.
        mk_multiply_into(c, 1, mk_TILE_M + 1, 5, a, LDA, b, LDB, 0, thread);
        mk_update(c, 1, mk_TILE_M + 1, mk_TILE_M, mk_TILE_N, 1, acc, -1, thread);
        mk_multiply_into(c, 1, mk_TILE_M + 1, 17, a, LDA, b, LDB, 3, thread);
        mk_multiply(acc, a, LDA, b, LDB, 0, thread);
        mk_multiply(acc, a, LDA, b, LDB, 1, thread);
        mk_store(t.twice, t.columns, 1, t.rows, t.columns, acc, thread);
    }
    __syncthreads();
    for (int i = 0; i < (thread == -1 ? mk_TILE_M * mk_TILE_N : 0); i++)
        t.mixed[i] = c[i / mk_TILE_M * (mk_TILE_M + 1) + i % mk_TILE_M];
}
