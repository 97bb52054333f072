// C = A B^T on Hopper, for row-major bf16 matrices: A is m by k, and B is n by k.
//
//     tilewright micro --arch sm_90a --instruction wgmma --tile 128x256x64 --layout nt --name hg
//
// One warp, the producer, has TMA fill a ring of stages in shared memory. The others multiply the
// stages. Blocks work in pairs on tiles that lie one above the other, and so need the same B.
//
// Launch a block of GEMM_THREADS for each SM, in clusters of PAIR, with sizeof(Stages) of shared
// memory. The sizes may be any from 1 up, but rows must start at multiples of 16 bytes.
#include "hg.h"

enum { GEMM_THREADS = hg_THREADS + 32, STAGES = 4, PAIR = 2, BOTH_BLOCKS = 3, STRIPE = 8 };

typedef struct {
    hg_tensor_map a, b, c;
    int m, n, k;
} Product;

typedef struct {
    char a[STAGES][hg_A_BYTES];
    char b[STAGES][hg_B_BYTES];
    char room[hg_STORE_BYTES];
    hg_mbarrier full[STAGES];  // A phase ends when the stage has been loaded.
    hg_mbarrier empty[STAGES]; // A phase ends when both blocks have read their copies of it.
} Stages;

// Finds this block's tile in a round, if it has one. Pairs go down a stripe before they go across,
// so that the tiles of one round make a square, whose parts of A and B fit in L2.
static __device__ int find_tile(const Product *p, int round, int *row, int *column) {
    const int down = (p->m - 1) / (PAIR * hg_TILE_M) + 1;
    const int across = (p->n - 1) / hg_TILE_N + 1;
    const int index = (round * gridDim.x + blockIdx.x) / PAIR;
    if (index >= down * across)
        return 0;
    const int top = index / (STRIPE * across) * STRIPE;
    const int height = min(STRIPE, down - top);
    *row = ((top + (index - top * across) % height) * PAIR + blockIdx.x % PAIR) * hg_TILE_M;
    *column = (index - top * across) / height * hg_TILE_N;
    return 1;
}

// `step` counts on through all of a block's tiles, so it gives both the stage and the phase.
static __device__ void produce(const Product *p, Stages *s) {
    unsigned step = 0;
    for (int round = 0, row, column; find_tile(p, round, &row, &column); round++) {
        for (int k = 0; k < p->k; k += hg_TILE_K, step++) {
            const int i = step % STAGES;
            hg_mbarrier_wait(&s->empty[i], (int)(step / STAGES) - 1);
            hg_mbarrier_expect(&s->full[i], hg_A_BYTES + hg_B_BYTES);
            hg_fetch_a(s->a[i], &p->a, row, k, 0, &s->full[i], 0);
            // The two blocks take turns to fetch B for both, which saves a third of the reads.
            if (step % PAIR == blockIdx.x % PAIR)
                hg_fetch_b(s->b[i], &p->b, k, column, 0, &s->full[i], BOTH_BLOCKS);
        }
    }
}

// Each warp tells both blocks' producers that it has read a stage.
static __device__ void release(Stages *s, unsigned step) {
    if (threadIdx.x % 32 < PAIR)
        hg_mbarrier_arrive_at(&s->empty[step % STAGES], threadIdx.x % 32);
}

static __device__ void consume(const Product *p, Stages *s) {
    float acc[hg_ACCUMULATORS] = {0};
    unsigned step = 0;
    for (int round = 0, row, column; find_tile(p, round, &row, &column); round++) {
        int k = 0;
        do {
            const int i = step % STAGES;
            hg_mbarrier_wait(&s->full[i], step / STAGES);
            hg_multiply_start(acc, s->a[i], s->b[i], k > 0, threadIdx.x);
            // We wait only for the product before this one, so the tensor cores never idle.
            hg_multiply_wait(acc, 1);
            if (k > 0)
                release(s, step - 1);
            step++;
            k += hg_TILE_K;
        } while (k < p->k);
        hg_multiply_wait(acc, 0);
        release(s, step - 1);
        hg_store_start(&p->c, row, column, 0, acc, s->room, threadIdx.x);
    }
    hg_store_wait();
}

extern "C" __global__ void __launch_bounds__(GEMM_THREADS, 1)
    hopper_gemm(const __grid_constant__ Product p) {
    extern __shared__ __align__(hg_ALIGNMENT) char shared[];
    Stages *s = (Stages *)shared;
    if (threadIdx.x < STAGES) {
        hg_mbarrier_init(&s->full[threadIdx.x], 1);
        hg_mbarrier_init(&s->empty[threadIdx.x], PAIR * hg_THREADS / 32);
    }
    hg_sync_cluster();
    if (threadIdx.x < hg_THREADS)
        consume(&p, s);
    else if (hg_elect_one())
        produce(&p, s);
    // A block must not exit while the other may still signal its mbarriers.
    __syncwarp();
    hg_sync_cluster();
}
