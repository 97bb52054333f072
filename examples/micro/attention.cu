// The forward pass of attention on Hopper: O = softmax(scale Q K^T) V, for each head. All four are
// bf16, with `length` rows of 128. If `causal`, a query sees no key that comes after it.
//
//     tilewright micro --arch sm_90a --instruction wgmma --tile 128x128x128 --warps 8x1
//         --layout nt --name qk
//     tilewright micro --arch sm_90a --instruction wgmma --tile 128x128x128 --warps 8x1
//         --layout nn --name pv
//
// The scores would not fit in an SM, so we take the keys a block at a time. Each row keeps its
// largest score so far, and weighs every key against that. When a block has a larger one, what has
// been summed until then fades by the same factor. The weights never leave their registers.
//
// A block's exponentials take half as long as its two products. So two warpgroups take turns, and
// each works out its weights while the tensor cores are busy with the other's products.
//
// Compile with --use_fast_math, which makes exp2f one instruction. Launch a block of
// ATTENTION_THREADS for each SM, with sizeof(Tiles) of shared memory. The maps have rank 5, and
// the head is their third coordinate. `scale` is positive.
#include "pv.h"
#include "qk.h"

enum {
    SIDE = qk_TILE_M, // The queries in a tile, and the keys in a block.
    WARPGROUP = 128,
    ATTENTION_THREADS = qk_THREADS + WARPGROUP, // Two warpgroups multiply, and the third loads.
    SLOTS = 2                                   // The blocks of K, and of V, in shared memory.
};

#define HIDDEN (-1e30F) // The score of a key that a query does not see.
#define LOG2_E 1.44269504F

typedef struct {
    qk_tensor_map q; // qk's map of A
    qk_tensor_map k; // qk's map of B
    pv_tensor_map v; // pv's map of B
    pv_tensor_map o; // pv's map of C
    int heads;       // of all samples together
    int length;
    int causal;
    float scale;
} Attention;

// Says when a tile in shared memory has been loaded, and when it has been read.
typedef struct {
    qk_mbarrier full;
    qk_mbarrier empty;
} Gate;

typedef struct {
    char q[qk_A_BYTES];
    char k[SLOTS][qk_B_BYTES];
    char v[SLOTS][pv_B_BYTES];
    char room[pv_STORE_BYTES];
    Gate q_gate;
    Gate k_gates[SLOTS];
    Gate v_gates[SLOTS];
} Tiles;

// ---- Who does what ----

// A tile of queries. We go through its keys backwards, so only the first block needs a mask.
typedef struct {
    int batch[3];
    int row;
    int last_key; // The first key of the last block that it sees.
} Job;

// Finds the job of a turn, and moves the turn on. Causal tiles differ in cost, so they are dealt in
// pairs that all cost the same: a head's last with its first, and so on inwards.
static __device__ __forceinline__ int next_job(const Attention *a, int *turn, Job *job) {
    const int tiles = (a->length - 1) / SIDE + 1;
    const int pairs = (tiles + 1) / 2;
    const int pair = *turn / 2 * gridDim.x + blockIdx.x;
    const int early = pair % pairs;
    const int late = tiles - 1 - early;
    job->batch[0] = pair / pairs;
    job->batch[1] = job->batch[2] = 0;
    job->row = (*turn % 2 ? early : late) * SIDE;
    job->last_key = a->causal ? job->row : (tiles - 1) * SIDE;
    *turn += early == late ? 2 : 1;
    return job->batch[0] < a->heads;
}

// ---- The producer ----

// Waits until a tile may be filled for the time that `use` counts, and says what will come.
static __device__ __forceinline__ qk_mbarrier *refill(Gate *gate, unsigned use, int bytes) {
    qk_mbarrier_wait(&gate->empty, (int)use - 1);
    qk_mbarrier_expect(&gate->full, bytes);
    return &gate->full;
}

// `block` counts on through all the jobs, so it gives both the slot and the phase.
static __device__ __forceinline__ void produce(const Attention *a, Tiles *t) {
    Job job;
    unsigned block = 0;
    for (int turn = 0, jobs = 0; next_job(a, &turn, &job); jobs++) {
        qk_fetch_a(t->q, &a->q, job.row, 0, job.batch, refill(&t->q_gate, jobs, qk_A_BYTES), 0);
        for (int key = job.last_key; key >= 0; key -= SIDE, block++) {
            const int i = block % SLOTS;
            qk_fetch_b(t->k[i], &a->k, 0, key, job.batch,
                       refill(&t->k_gates[i], block / SLOTS, qk_B_BYTES), 0);
            pv_fetch_b(t->v[i], &a->v, key, 0, job.batch,
                       refill(&t->v_gates[i], block / SLOTS, pv_B_BYTES), 0);
        }
    }
}

// ---- The softmax ----

// What a thread knows of its rows. Scores here are scaled, and count powers of two.
typedef struct {
    float top[qk_ROWS];   // The largest score so far.
    float total[qk_ROWS]; // The sum of the weights, where that score weighs 1.
    float fade[qk_ROWS];  // What the latest block has made of earlier weights.
} Rows;

static __device__ __forceinline__ void hide_keys(const Attention *a, const Job *job, float *s) {
#pragma unroll
    for (int i = 0; i < qk_ACCUMULATORS; i++) {
        const int query = job->row + qk_acc_row(i, threadIdx.x);
        const int last_seen = a->causal ? min(query, a->length - 1) : a->length - 1;
        s[i] = job->last_key + qk_acc_column(i, threadIdx.x) <= last_seen ? s[i] : HIDDEN;
    }
}

// Turns a block's scores into weights.
static __device__ __forceinline__ void weigh(Rows *rows, float *s, float scale) {
    float found[qk_ROWS];
    qk_row_max(found, s, threadIdx.x);
#pragma unroll
    for (int r = 0; r < qk_ROWS; r++) {
        const float top = fmaxf(rows->top[r], found[r] * scale);
        rows->fade[r] = exp2f(rows->top[r] - top);
        rows->top[r] = top;
    }
#pragma unroll
    for (int i = 0; i < qk_ACCUMULATORS; i++)
        s[i] = exp2f(s[i] * scale - rows->top[qk_row_of(i)]);
    qk_row_sum(found, s, threadIdx.x);
#pragma unroll
    for (int r = 0; r < qk_ROWS; r++)
        rows->total[r] = rows->total[r] * rows->fade[r] + found[r];
}

static __device__ __forceinline__ void scale_rows(float *o, const float *factors) {
#pragma unroll
    for (int i = 0; i < pv_ACCUMULATORS; i++)
        o[i] *= factors[pv_row_of(i)];
}

// ---- The consumers ----

// The two warpgroups start their products in turn. Each waits at a named barrier of its own, at
// which the other arrives when it has started its products.
static __device__ __forceinline__ void take_turn(void) {
    qk_sync_named(1 + threadIdx.x / WARPGROUP, qk_THREADS);
}

static __device__ __forceinline__ void pass_turn(void) {
    qk_arrive_named(2 - threadIdx.x / WARPGROUP, qk_THREADS);
}

static __device__ __forceinline__ void release(Gate *gate) {
    if (threadIdx.x % 32 == 0)
        qk_mbarrier_arrive(&gate->empty);
}

static __device__ __forceinline__ void start_scores(Tiles *t, float *s, unsigned block) {
    qk_mbarrier_wait(&t->k_gates[block % SLOTS].full, block / SLOTS);
    take_turn();
    qk_multiply_start(s, t->q, t->k[block % SLOTS], 0, threadIdx.x);
}

static __device__ __forceinline__ void start_values(Tiles *t, float *o, const unsigned *weights,
                                                    unsigned block) {
    qk_mbarrier_wait(&t->v_gates[block % SLOTS].full, block / SLOTS);
    pv_multiply_registers_start(o, weights, t->v[block % SLOTS], 1);
}

// Returns the count of blocks after this job.
static __device__ __forceinline__ unsigned attend(const Attention *a, Tiles *t, const Job *job,
                                                  unsigned block) {
    const float scale = a->scale * LOG2_E;
    float s[qk_ACCUMULATORS] = {0};
    float o[pv_ACCUMULATORS] = {0};
    unsigned weights[pv_A_REGISTERS];
    Rows rows = {{HIDDEN, HIDDEN}, {0, 0}, {0, 0}};

    start_scores(t, s, block);
    pass_turn();
    qk_multiply_wait(s, 0);
    release(&t->k_gates[block % SLOTS]);
    hide_keys(a, job, s);
    weigh(&rows, s, scale);
    pv_pack_a(weights, s, threadIdx.x);

    // Each round scores one block, while it adds up the values of the block before.
    for (int key = job->last_key - SIDE; key >= 0; key -= SIDE, block++) {
        start_scores(t, s, block + 1);
        start_values(t, o, weights, block);
        pass_turn();
        qk_multiply_wait(s, 1);
        release(&t->k_gates[(block + 1) % SLOTS]);
        weigh(&rows, s, scale);
        pv_multiply_wait(o, 0);
        release(&t->v_gates[block % SLOTS]);
        scale_rows(o, rows.fade);
        pv_pack_a(weights, s, threadIdx.x);
    }

    // The next job's queries can arrive while this one ends.
    release(&t->q_gate);
    start_values(t, o, weights, block);
    pv_multiply_wait(o, 0);
    release(&t->v_gates[block % SLOTS]);
    const float shares[qk_ROWS] = {1 / rows.total[0], 1 / rows.total[1]};
    scale_rows(o, shares);
    pv_store_start(&a->o, job->row, 0, job->batch, o, t->room, threadIdx.x);
    return block + 1;
}

static __device__ __forceinline__ void consume(const Attention *a, Tiles *t) {
    // The first warpgroup has the first turn.
    if (threadIdx.x >= WARPGROUP)
        pass_turn();
    Job job;
    unsigned block = 0;
    for (int turn = 0, jobs = 0; next_job(a, &turn, &job); jobs++) {
        qk_mbarrier_wait(&t->q_gate.full, jobs);
        block = attend(a, t, &job, block);
    }
    if (threadIdx.x < WARPGROUP)
        take_turn();
    pv_store_wait();
}

static __device__ __forceinline__ void open_gate(Gate *gate) {
    qk_mbarrier_init(&gate->full, 1);
    qk_mbarrier_init(&gate->empty, qk_THREADS / 32);
}

extern "C" __global__ void __launch_bounds__(ATTENTION_THREADS, 1)
    attention(const __grid_constant__ Attention a) {
    extern __shared__ __align__(qk_ALIGNMENT) char shared[];
    Tiles *t = (Tiles *)shared;
    if (threadIdx.x == 0)
        open_gate(&t->q_gate);
    if (threadIdx.x < SLOTS) {
        open_gate(&t->k_gates[threadIdx.x]);
        open_gate(&t->v_gates[threadIdx.x]);
    }
    __syncthreads();
    // Scores, weights and sums take 160 registers, so the producer gives up most of its own.
    if (threadIdx.x < qk_THREADS) {
        qk_raise_registers(232);
        consume(&a, t);
    } else {
        qk_lower_registers(40);
        if (threadIdx.x < qk_THREADS + 32 && qk_elect_one())
            produce(&a, t);
    }
}
