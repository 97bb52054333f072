// Compares four ways to run a product (two kernels, transposed or not) by a rough count of cycles,
// then sizes the blocks from the caches and shares them among threads.
#include "cpu/plan.h"

#include <stdlib.h>

// Cycles, on a core that starts two multiply-adds and two loads in each.
enum {
    FMA_LATENCY = 4,
    COPY_CYCLES = 2,       // to pack one vector that is contiguous,
    TRANSPOSE_CYCLES = 6,  // or part of a square that is transposed,
    GATHER_CYCLES = 2,     // or one element that is neither
    MEMORY_CYCLES = 4,     // to bring in a vector from beyond L2
    TILE_CYCLES = 20,      // to start and store a register tile
    DOT_SUM_CYCLES = 3,    // to add up the lanes of one dot product
    CALL_CYCLES = 60,      // to get to a kernel
    THREAD_CYCLES = 12000, // the least work that pays for another thread
};

enum {
    DOT_TILE = 4,
    MOST_DOT_ROWS = 16,
    FEW_ROWS = 4 * TILE_ROWS, // with no more, B is read too few times to pay for packing
    STREAM_DEPTH = 16,        // rows of B that the hardware can prefetch at once
    STREAM_COLS = 4096,
    MOST_PREFETCHING_ROWS = 256, // with more, waiting for B is a small part of the time
    MOST_EXACT_DEPTH = 1024,     // s8 products whose sum is sure to be exact in f32
    MOST_BLOCK_ROWS = 2052,
    MOST_BLOCK_BYTES = 4 << 20, // of accumulators
    CHUNK_BYTES = 6 << 10,
    MOST_CHUNK_COLS = 256,
    SQUARE_CHUNK_ROWS = 48, // whole register tiles, and whole squares to transpose
    REDUCTION_BLOCK_ROWS = 384,
};

static int64_t real_size(const Plan *plan) {
    return DTYPES[plan->kernels->real].size;
}

static bool is_along_k(const Plan *plan, const Factor *factor) {
    return plan->problem->call.k <= 1 || (factor->views[0]->col == 1 && factor->views[1]->col == 1);
}

static bool is_across_k(const Factor *factor) {
    return factor->count == 1 || (factor->views[0]->row == 1 && factor->views[1]->row == 1);
}

// Whether a factor that is contiguous across k is compact enough for the caches to hold unpacked.
static bool is_compact(const Plan *plan, const Factor *factor, const Machine *machine) {
    double bytes = (double)llabs(factor->views[0]->col) * (double)plan->problem->call.k *
                   (double)real_size(plan);
    return bytes <= (double)machine->l2_bytes / 8;
}

static void choose_packing(Plan *plan, const Machine *machine) {
    Factor *a = &plan->a;
    Factor *b = &plan->b;
    if (plan->along_k) {
        a->packed = !is_along_k(plan, a);
        b->packed = !is_along_k(plan, b);
    } else {
        a->packed = !is_along_k(plan, a) && !is_compact(plan, a, machine);
        b->packed = !is_across_k(b) || (a->count > FEW_ROWS && !is_compact(plan, b, machine));
    }
    a->packed |= a->dtype != plan->kernels->real;
    b->packed |= b->dtype != plan->kernels->real;
}

// To move one element to or from dense rows, given which way its tensor is contiguous.
static double move_cycles(const Plan *plan, bool along_rows, bool down_columns) {
    if (along_rows || down_columns)
        return (double)(along_rows ? COPY_CYCLES : TRANSPOSE_CYCLES) / plan->kernels->lanes;
    return GATHER_CYCLES;
}

// For one k: a tile is bound by its multiply-adds, its loads, or the latency of one chain.
static double step_cycles(int64_t rows, int64_t vectors) {
    if (rows == 0 || vectors == 0)
        return 0;
    return (double)larger(larger(rows * vectors, rows + vectors), INT64_C(2) * FMA_LATENCY) / 2;
}

// For `rows` by `vectors`, in tiles of `tile_rows` by `tile_vectors`.
static double tiles_cycles(int64_t rows, int64_t vectors, int64_t tile_rows, int64_t tile_vectors,
                           double steps, double overhead) {
    int64_t down = rows / tile_rows;
    int64_t across = vectors / tile_vectors;
    int64_t last_rows = rows % tile_rows;
    int64_t last_vectors = vectors % tile_vectors;
    double whole_row = (double)across * step_cycles(tile_rows, tile_vectors) +
                       step_cycles(tile_rows, last_vectors);
    double last_row = (double)across * step_cycles(last_rows, tile_vectors) +
                      step_cycles(last_rows, last_vectors);
    double tiles = (double)(down + (last_rows > 0)) * (double)(across + (last_vectors > 0));
    return ((double)down * whole_row + last_row) * steps + tiles * overhead;
}

static bool output_is_along_rows(const Plan *plan) {
    const View *out = &plan->problem->call.outputs[0];
    return plan->b.count == 1 || (plan->transposed ? out->row : out->col) == 1;
}

static double block_cycles(const Plan *plan, int64_t rows, int64_t cols) {
    const Call *call = &plan->problem->call;
    int64_t lanes = plan->kernels->lanes;
    double k = (double)call->k;
    double cycles =
        plan->along_k ? tiles_cycles(rows, pad_to(cols, DOT_TILE), DOT_TILE, DOT_TILE,
                                     (double)count_steps(call->k, lanes),
                                     (double)(DOT_SUM_CYCLES * DOT_TILE * smaller(rows, DOT_TILE)))
                      : tiles_cycles(rows, count_steps(cols, lanes), TILE_ROWS,
                                     plan->kernels->tile_cols / lanes, k, TILE_CYCLES);
    double a_cycles = (double)MEMORY_CYCLES / (double)lanes;
    double b_cycles = a_cycles;
    if (plan->a.packed)
        a_cycles += move_cycles(plan, is_along_k(plan, &plan->a), is_across_k(&plan->a));
    if (plan->b.packed && plan->along_k)
        b_cycles += move_cycles(plan, is_along_k(plan, &plan->b), is_across_k(&plan->b));
    else if (plan->b.packed)
        b_cycles += move_cycles(plan, is_across_k(&plan->b), is_along_k(plan, &plan->b));
    // Packing works in whole vectors.
    double a_elements = (double)(plan->a.packed ? pad_to(rows, lanes) : rows);
    double b_elements = (double)(plan->b.packed ? pad_to(cols, lanes) : cols);
    double depth = (double)pad_to(call->k, lanes);
    cycles += depth * (a_elements * a_cycles + b_elements * b_cycles);

    double elements = (double)(output_is_along_rows(plan) ? rows : pad_to(rows, lanes)) *
                      (double)pad_to(cols, lanes);
    int nodes = plan->program->node_count - plan->program->level_start[AXES_MN];
    double finish = plan->direct ? 0 : 2 * move_cycles(plan, output_is_along_rows(plan), true);
    int copies = plan->a.packed + plan->b.packed + !plan->direct;
    return cycles * call->b_count + elements * (finish + (double)nodes / (double)lanes) +
           CALL_CYCLES * (1 + copies);
}

static double try_method(Plan *plan, const Machine *machine, bool transposed, bool along_k) {
    const Problem *problem = plan->problem;
    const Call *call = &problem->call;
    Factor a = {{&call->a, &call->a}, problem->dtypes.a, call->m, false};
    Factor b = {{&call->b[0], &call->b[call->b_count - 1]}, problem->dtypes.b, call->n, false};
    plan->transposed = transposed;
    plan->along_k = along_k;
    plan->a = transposed ? b : a;
    plan->b = transposed ? a : b;
    plan->direct = plan->identity && !plan->integers && output_is_along_rows(plan) &&
                   problem->dtypes.outputs[0] == plan->kernels->real;
    choose_packing(plan, machine);
    return block_cycles(plan, plan->a.count, plan->b.count);
}

// Returns the cycles for one batch entry. The register kernel gives the same sums either way round,
// but the other kernel does not, and a reduction follows the order of the rows.
static double choose_method(Plan *plan, const Machine *machine, bool invariant) {
    const Call *call = &plan->problem->call;
    double least = try_method(plan, machine, false, false);
    Plan trial = *plan;
    for (int method = 1; method < 4; method++) {
        bool transposed = method & 1;
        bool along_k = method & 2;
        if (invariant && (along_k || plan->reduces))
            continue;
        if (along_k && (transposed ? call->n : call->m) > MOST_DOT_ROWS)
            continue;
        double cycles = try_method(&trial, machine, transposed, along_k);
        if (cycles < least) {
            least = cycles;
            *plan = trial;
        }
    }
    return least;
}

// The fewest equal parts of at most `most`, each a multiple of `unit`.
static int64_t even_part(int64_t size, int64_t most, int64_t unit) {
    if (size <= most)
        return size;
    return pad_to(count_steps(size, count_steps(size, most)), unit);
}

// A tile's rows of A take half of L1. The depth decides the order of each sum, so with `invariant`
// it may depend on nothing but k.
static void size_slices(Plan *plan, const Machine *machine, bool invariant) {
    int64_t size = real_size(plan);
    bool few_rows = plan->a.count <= FEW_ROWS;
    bool streams = !invariant && !plan->along_k && few_rows && is_across_k(&plan->b) &&
                   !is_compact(plan, &plan->b, machine) && plan->b.count > plan->kernels->tile_cols;
    plan->b_streams = streams && !plan->b.packed && plan->a.count > 1;
    plan->prefetches_b = !plan->along_k && plan->b.packed && plan->a.count <= MOST_PREFETCHING_ROWS;

    int64_t depth = machine->l1_bytes / size / 2 / TILE_ROWS;
    if (plan->along_k)
        depth = machine->l2_bytes / size / 4 / MOST_DOT_ROWS;
    else if (plan->b_streams || (streams && plan->b.packed))
        depth = STREAM_DEPTH;
    else if (plan->prefetches_b && !invariant)
        depth /= 4; // for a wider group, whose rows are longer runs of memory
    if (plan->integers)
        depth = smaller(depth, MOST_EXACT_DEPTH);
    plan->depth = even_part(larger(plan->problem->call.k, 1), depth, CACHE_LINE / size);
}

// A group of B's columns takes half of L2, or shares that with the next group.
static void size_groups(Plan *plan, const Machine *machine) {
    int64_t bytes = machine->l2_bytes * 50 / 100 / (plan->prefetches_b ? 2 : 1);
    if (plan->b.packed && (plan->along_k || plan->a.count <= TILE_ROWS))
        bytes = machine->l1_bytes / 2;
    int64_t unit = plan->along_k ? plan->kernels->lanes : plan->kernels->tile_cols;
    plan->group_cols = larger(bytes / real_size(plan) / plan->depth / unit, 1) * unit;
    // B is then read just once, and need not stay in any cache.
    if (!plan->b.packed && (plan->along_k || plan->a.count <= TILE_ROWS))
        plan->group_cols = STREAM_COLS;
}

static void set_blocks(Plan *plan, int64_t rows, int64_t cols) {
    plan->block_rows = smaller(rows, plan->a.count);
    plan->block_cols = smaller(cols, plan->b.count);
    plan->row_blocks = count_steps(plan->a.count, plan->block_rows);
    plan->col_blocks = count_steps(plan->b.count, plan->block_cols);
}

// Blocks are as large as scratch allows, since each packs its own copy of A and B.
static void size_blocks(Plan *plan) {
    if (plan->reduces) {
        plan->group_cols = MOST_CHUNK_COLS;
        set_blocks(plan, REDUCTION_BLOCK_ROWS, MOST_CHUNK_COLS);
        return;
    }
    int64_t unit = plan->kernels->tile_cols;
    int64_t rows =
        even_part(plan->a.count, plan->a.packed ? MOST_BLOCK_ROWS / 2 : MOST_BLOCK_ROWS, TILE_ROWS);
    int64_t cols = plan->group_cols;
    if (plan->a.packed || plan->prefetches_b)
        cols = 2048;
    cols = smaller(cols, MOST_BLOCK_BYTES / real_size(plan) / pad_to(rows, TILE_ROWS));
    set_blocks(plan, rows, even_part(plan->b.count, pad_to(cols, unit), unit));
}

// Cuts the blocks smaller for as long as that lets the last thread finish sooner.
static void share_blocks(Plan *plan) {
    Plan trial = *plan;
    int64_t threads = plan->threads;
    int64_t row_blocks = plan->row_blocks;
    int64_t col_blocks = plan->col_blocks;
    double least = (double)count_steps(plan_tasks(plan), threads) *
                   block_cycles(plan, plan->block_rows, plan->block_cols);
    for (int64_t across = col_blocks; across < col_blocks + threads; across++) {
        int64_t waves = count_steps(plan->batches * row_blocks * across, threads);
        int64_t down = waves * threads / (plan->batches * across);
        set_blocks(&trial, pad_to(count_steps(plan->a.count, down), TILE_ROWS),
                   pad_to(count_steps(plan->b.count, across), plan->kernels->lanes));
        double cycles = (double)count_steps(plan_tasks(&trial), threads) *
                        block_cycles(&trial, trial.block_rows, trial.block_cols);
        if (cycles < least) {
            least = cycles;
            *plan = trial;
        }
    }
}

static bool is_transposed_port(const Plan *plan, const View *view) {
    int64_t down = plan->transposed ? view->col : view->row;
    int64_t across = plan->transposed ? view->row : view->col;
    return down == 1 && across != 0 && across != 1;
}

// A chunk is wide, unless some tensor must be transposed on its way in or out.
static void size_chunks(Plan *plan) {
    const Call *call = &plan->problem->call;
    bool square = false;
    for (int i = 0; i < call->input_count; i++)
        square |= is_transposed_port(plan, &call->inputs[i]);
    for (int i = 0; i < call->output_count; i++)
        square |= is_transposed_port(plan, &call->outputs[i]);
    int64_t elements = CHUNK_BYTES / real_size(plan);
    int64_t cols = square && !plan->reduces ? elements / SQUARE_CHUNK_ROWS : MOST_CHUNK_COLS;
    plan->group_cols = smaller(plan->group_cols, pad_to(plan->block_cols, plan->kernels->lanes));
    plan->chunk_cols = smaller(cols, plan->group_cols);
    int64_t rows = larger(elements / plan->chunk_cols / TILE_ROWS, 1) * TILE_ROWS;
    plan->chunk_rows = smaller(rows, plan->block_rows);
    bool whole = plan->direct || plan->block_rows <= FEW_ROWS;
    plan->strip_rows = whole ? plan->block_rows : plan->chunk_rows;
}

tw_status cpu_plan(const Problem *problem, const Program *program, const tw_options *options,
                   const Machine *machine, Plan *plan, tw_error *error) {
    *plan = (Plan){
        .problem = problem,
        .program = program,
        .kernels = program->arithmetic == TW_F64 ? machine->isa->f64 : machine->isa->f32,
        .integers = DTYPES[problem->dtypes.a].accumulator == TW_S32,
        .identity = expr_is_identity(program),
        .batches = call_batches(&problem->call),
        .threads = 1,
    };
    for (int i = 0; i < program->signature.output_count; i++)
        plan->reduces |= program->signature.outputs[i].reduction != REDUCE_NONE;

    double cycles = choose_method(plan, machine, options->batch_invariant) * (double)plan->batches;
    size_slices(plan, machine, options->batch_invariant);
    size_groups(plan, machine);
    size_blocks(plan);
    if (cycles >= 2 * THREAD_CYCLES) {
        TRY(machine_threads(options, &plan->threads, error));
        if (cycles < (double)plan->threads * THREAD_CYCLES)
            plan->threads = (int)(cycles / THREAD_CYCLES);
        if (plan->threads > 1 && !plan->reduces)
            share_blocks(plan);
        plan->threads = (int)smaller(plan->threads, plan_tasks(plan));
    }
    size_chunks(plan);
    plan->whole_entries = plan->direct && plan->batches > 1 && plan_tasks(plan) == plan->batches &&
                          plan->depth == problem->call.k && plan->group_cols >= plan->b.count;
    return TW_OK;
}
