// wgmma: its groups, fences and accumulators.
//
// An instruction claims its operands when it is issued, and reads them only when a wait demands it.
// Meanwhile the accumulator lives here, and the threads' own arrays hold poison.
#include <string.h>

#include "wgmma_operand.h"

enum {
    WARP_ROWS = WGMMA_M / WARPGROUP_WARPS,
    WARP_CHUNKS = WARP_ROWS * CHUNKS_PER_ROW,
    MOST_GROUPS = 64,
    FP8_DROPPED_BITS = 10, // its sums keep 14 significant bits
};

static const u32 POISON_WORD = POISON * 0x01010101U;

typedef union {
    float real;
    u32 bits;
} Sum;

// A warp's part of an accumulator.
typedef struct Accumulator {
    void *lanes[WARP_SIZE];
    int n;
    Sum *sums; // 16 rows of n
    bool in_flight;
    u32 needed_until; // the number of the last instruction on it, plus one
    Time returned_at;
    struct Accumulator *next;
} Accumulator;

typedef struct {
    void *acc;
    const u32 *registers; // a lane's part of A, or NULL
    u64 a;
    u64 b;
    bool accumulate;
    const WgmmaShape *shape;
} Operands;

typedef struct Instruction {
    u32 number;
    Operands operands;
    WgmmaOperand a;
    WgmmaOperand b;
    float given_a[WGMMA_K_BYTES * WGMMA_M]; // as wgmma_read would give it, if A is in registers
    int warps;                              // that have issued it
    Accumulator *targets[WARPGROUP_WARPS];
    struct Instruction *next;
} Instruction;

typedef struct {
    u32 issued;
    u32 groups;
    u32 group_ends[MOST_GROUPS]; // a ring of `issued` at each commit
    Time fenced_at;
    Accumulator *accumulators;
} WarpState;

struct Warpgroup {
    WarpState warps[WARPGROUP_WARPS];
    Instruction *in_flight; // oldest first
    Instruction *spare;
    Queue queue;
};

static Warpgroup *own_warpgroup(void) {
    Warpgroup **group = &self->cta->warpgroups[self->warp->index / WARPGROUP_WARPS];
    if (!*group) {
        require_hopper("wgmma");
        *group = cluster_allocate(self->cta->cluster, sizeof **group);
    }
    return *group;
}

static WarpState *own_state(void) {
    return &own_warpgroup()->warps[self->warp->index % WARPGROUP_WARPS];
}

// ---- Accumulators ----

static Sum *sum_of_register(const Accumulator *acc, int lane, int i) {
    int row = lane / 4 + 8 * (i / 2 % 2);
    int column = 8 * (i / 4) + 2 * (lane % 4) + i % 2;
    return &acc->sums[row * acc->n + column];
}

static Accumulator *find_accumulator(WarpState *state, const Operands *first) {
    for (Accumulator *acc = state->accumulators; acc; acc = acc->next)
        if (acc->lanes[0] == first->acc && acc->n == first->shape->n)
            return acc;
    Cluster *cluster = self->cta->cluster;
    Accumulator *acc = cluster_allocate(cluster, sizeof *acc);
    acc->n = first->shape->n;
    acc->sums = cluster_allocate(cluster, (size_t)acc->n * WARP_ROWS * sizeof(Sum));
    acc->next = state->accumulators;
    state->accumulators = acc;
    return acc;
}

static void borrow_registers(Accumulator *acc, void *const operands[WARP_SIZE]) {
    if (own_state()->fenced_at <= acc->returned_at)
        fault(LAUNCH_FAILED, "wgmma with no wgmma_fence since its accumulator was last in reach");
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        acc->lanes[lane] = ((const Operands *)operands[lane])->acc;
        Sum *registers = acc->lanes[lane];
        for (int i = 0; i < acc->n / 2; i++) {
            *sum_of_register(acc, lane, i) = registers[i];
            registers[i].bits = POISON_WORD;
        }
    }
    acc->in_flight = true;
}

static void return_registers(Accumulator *acc) {
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        Sum *registers = acc->lanes[lane];
        for (int i = 0; i < acc->n / 2; i++) {
            if (registers[i].bits != POISON_WORD)
                fault(LAUNCH_FAILED, "accumulator %d was written while wgmma was in flight", i);
            registers[i] = *sum_of_register(acc, lane, i);
        }
    }
    acc->in_flight = false;
    acc->returned_at = tick();
}

// ---- Issuing ----

static bool same_operands(const Operands *x, const Operands *y) {
    return x->a == y->a && x->b == y->b && x->accumulate == y->accumulate;
}

static void describe(WgmmaOperand *operand, u64 descriptor, int dtype, int mn_major, int rows) {
    operand->dtype = dtype;
    operand->mn_major = mn_major;
    operand->rows = rows;
    if (rows > 0)
        wgmma_locate(operand, descriptor);
}

static void claim_chunks(const u32 *chunks, int count) {
    for (int i = 0; i < count; i++)
        shared_begin_read(self->cta, chunks[i], "wgmma");
}

// The first warp to issue an instruction creates it.
static Instruction *find_instruction(Warpgroup *group, u32 number, const Operands *operands) {
    Instruction **link = &group->in_flight;
    while (*link && (*link)->number != number)
        link = &(*link)->next;
    if (*link)
        return *link;

    Instruction *instruction = group->spare;
    if (instruction)
        group->spare = instruction->next;
    else
        instruction = cluster_allocate(self->cta->cluster, sizeof *instruction);
    const WgmmaShape *shape = operands->shape;
    wgmma_check_shape(shape);
    instruction->number = number;
    instruction->operands = *operands;
    instruction->warps = 0;
    instruction->next = NULL;
    if (operands->registers && shape->a_mn_major)
        fault(ILLEGAL_INSTRUCTION, "wgmma cannot transpose an A that is in registers");
    describe(&instruction->a, operands->a, shape->a_dtype, shape->a_mn_major,
             operands->registers ? 0 : WGMMA_M);
    describe(&instruction->b, operands->b, shape->b_dtype, shape->b_mn_major, shape->n);
    claim_chunks(instruction->b.chunks, shape->n * CHUNKS_PER_ROW);
    *link = instruction;
    return instruction;
}

static void take_registers_of_a(Instruction *instruction, size_t warp, void *const operands[]) {
    const int dtype = instruction->a.dtype;
    const int size = tensor_core_bytes(dtype);
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const unsigned char *bytes = (const void *)((const Operands *)operands[lane])->registers;
        for (int byte = 0; byte < VECTOR_BYTES; byte += size) {
            const int row = (int)warp * WARP_ROWS + lane / 4 + byte / 4 % 2 * 8;
            const int k = (lane % 4 * 4 + byte / 8 * CHUNK_BYTES + byte % 4) / size;
            instruction->given_a[k * WGMMA_M + row] = tensor_core_value(dtype, bytes + byte);
        }
    }
}

static void execute_start(void *const operands[WARP_SIZE]) {
    Warpgroup *group = own_warpgroup();
    WarpState *state = own_state();
    size_t warp = (size_t)self->warp->index % WARPGROUP_WARPS;
    Instruction *instruction = find_instruction(group, state->issued++, operands[0]);
    for (int lane = 0; lane < WARP_SIZE; lane++)
        if (!same_operands(&instruction->operands, operands[lane]))
            fault(ILLEGAL_INSTRUCTION, "the threads of a warpgroup give wgmma different operands");
    if (instruction->operands.registers)
        take_registers_of_a(instruction, warp, operands);
    else
        claim_chunks(instruction->a.chunks + warp * WARP_CHUNKS, WARP_CHUNKS);

    Accumulator *acc = find_accumulator(state, operands[0]);
    if (!acc->in_flight)
        borrow_registers(acc, operands);
    acc->needed_until = state->issued;
    instruction->targets[warp] = acc;
    if (++instruction->warps == WARPGROUP_WARPS)
        wake_all(&group->queue);
}

void wgmma_start(void *acc, const u32 *registers, u64 a, u64 b, int accumulate,
                 const WgmmaShape *shape) {
    warp_collective("wgmma", execute_start,
                    &(Operands){acc, registers, a, b, accumulate != 0, shape});
}

static void execute_fence(void *const operands[WARP_SIZE]) {
    (void)operands;
    own_state()->fenced_at = tick();
}

void wgmma_fence(void) {
    warp_collective("wgmma_fence", execute_fence, NULL);
}

static void execute_commit(void *const operands[WARP_SIZE]) {
    (void)operands;
    WarpState *state = own_state();
    state->group_ends[state->groups++ % MOST_GROUPS] = state->issued;
}

void wgmma_commit(void) {
    warp_collective("wgmma_commit", execute_commit, NULL);
}

// ---- Completing ----

static void add_products(Sum *sums, const float *products, int n, int dtype) {
    if (dtype == S8) {
        // 32 products of bytes sum exactly in a float.
        for (int i = 0; i < n; i++)
            sums[i].bits += (u32)(int)products[i];
        return;
    }
    u32 kept = dtype == E4M3 || dtype == E5M2 ? ~0U << FP8_DROPPED_BITS : ~0U;
    for (int i = 0; i < n; i++) {
        sums[i].real += products[i];
        sums[i].bits &= kept;
    }
}

static void multiply(const Instruction *instruction) {
    static float read_a[WGMMA_K_BYTES * WGMMA_M];
    const float *a = instruction->operands.registers ? instruction->given_a : read_a;
    static float b[WGMMA_K_BYTES * WGMMA_MOST_N];
    int n = instruction->b.rows;
    int depth = WGMMA_K_BYTES / tensor_core_bytes(instruction->a.dtype);
    wgmma_read(&instruction->a, read_a);
    wgmma_read(&instruction->b, b);
    for (int row = 0; row < WGMMA_M; row++) {
        float products[WGMMA_MOST_N];
        for (int first = 0; first < n; first += 8) {
            float part[8] = {0};
            for (int k = 0; k < depth; k++)
                for (int i = 0; i < 8; i++)
                    part[i] += a[k * WGMMA_M + row] * b[k * n + first + i];
            memcpy(products + first, part, sizeof part);
        }
        Sum *sums = instruction->targets[row / WARP_ROWS]->sums + (ptrdiff_t)(row % WARP_ROWS) * n;
        if (!instruction->operands.accumulate)
            memset(sums, 0, (size_t)n * sizeof *sums);
        add_products(sums, products, n, instruction->a.dtype);
    }
}

static void release_chunks(const WgmmaOperand *operand) {
    for (int i = 0; i < operand->rows * CHUNKS_PER_ROW; i++)
        shared_end_read(self->cta, operand->chunks[i]);
}

// An instruction ends for its four warps at once, which lets one thread release a stage for all.
static void complete_before(Warpgroup *group, u32 end) {
    if (group->in_flight && group->in_flight->number < end)
        dawdle();
    while (group->in_flight && group->in_flight->number < end) {
        Instruction *oldest = group->in_flight;
        if (oldest->warps < WARPGROUP_WARPS) {
            wait_in(&group->queue, "the rest of the warpgroup to issue a wgmma", 0, 0);
            continue;
        }
        multiply(oldest);
        release_chunks(&oldest->a);
        release_chunks(&oldest->b);
        group->in_flight = oldest->next;
        oldest->next = group->spare;
        group->spare = oldest;
    }
}

static void execute_wait(void *const operands[WARP_SIZE]) {
    u32 pending = (u32) * (const int *)operands[0];
    WarpState *state = own_state();
    if (pending >= MOST_GROUPS)
        fault(NOT_SUPPORTED, "%u pending wgmma groups are not modelled", pending);
    if (state->groups <= pending)
        return;
    u32 end = state->group_ends[(state->groups - pending - 1) % MOST_GROUPS];
    complete_before(own_warpgroup(), end);
    for (Accumulator *acc = state->accumulators; acc; acc = acc->next)
        if (acc->in_flight && acc->needed_until <= end)
            return_registers(acc);
}

void wgmma_wait(int pending) {
    warp_collective("wgmma_wait", execute_wait, &pending);
}

void wgmma_warp_exited(void) {
    if (!self->cta->warpgroups[self->warp->index / WARPGROUP_WARPS])
        return;
    for (const Accumulator *acc = own_state()->accumulators; acc; acc = acc->next)
        if (acc->in_flight)
            fault(LAUNCH_FAILED, "the warp exits while wgmma is in flight");
}
