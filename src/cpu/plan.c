// Sizes the blocks of a product from the caches, and shares them among threads.
#include "cpu/plan.h"

#include "cpu/cores.h"
#include "cpu/method.h"

#include <math.h>

enum {
    THREAD_CYCLES = 12000,             // the least work that pays for another thread
    STREAM_DEPTH = 16,                 // rows of B that the hardware can prefetch at once
    STREAM_COLS = 4096,                // and how far each is read at a time
    BYTES_AHEAD = 8 << 10,             // how far ahead dot products fetch B
    SHALLOW_DEPTH = 32,                // with no more k, writing the result takes longest
    MOST_PREFETCHING_ROWS = 256,       // with more, waiting for B is a small part of the time
    LEAST_PREFETCHED_ENTRY = 4096,     // bytes of B; the hardware keeps up with smaller ones
    MOST_EXACT_DEPTH = 1024,           // s8 products whose sum is sure to be exact in f32
    MOST_BLOCK_ROWS = 342 * TILE_ROWS, // just over 2048
    MOST_BLOCK_COLS = 2048,
    TINY_SIZE = 32,             // three such squares fit in any L1, and k in one slice
    MOST_BLOCK_BYTES = 4 << 20, // of sums
    REDUCTION_BLOCK_ROWS = 64 * TILE_ROWS,
    CHUNK_BYTES = 6 << 10, // for each node, so that a usual epilogue stays in L1
    MOST_CHUNK_COLS = 256,
    MOST_PARTED_SUMS = 128 * 128, // a larger result has enough blocks for the threads
    MOST_SLICE_BYTES = 4096,      // of one row of words
    MOST_WORD_COLS = 512,
    MOST_PARTS = 32,
    LEAST_PART_K = 2048,
    SQUARE_CHUNK_ROWS = 48, // whole register tiles, and whole squares to transpose
};

// The fewest equal parts of at most `most`, each a multiple of `unit`.
static int64_t even_part(int64_t size, int64_t most, int64_t unit) {
    if (size <= most)
        return size;
    return round_up(ceil_div(size, ceil_div(size, most)), unit);
}

// Whether B is read so few times, and from so far, that how it is fetched sets the speed.
static bool b_is_bottleneck(const Plan *plan, const Machine *machine) {
    if (plan->coding)
        return false;
    const int64_t size = plan->b.packed ? real_size(plan) : dtype_size(plan->b.dtype);
    double bytes = (double)plan->b.count * (double)plan->problem->call.k * (double)size;
    if (plan->along_k)
        return 4 * bytes * (double)plan->batches > (double)machine->l2_bytes;
    return !plan->invariant && plan->a.count <= FEW_ROWS && factor_is_across_k(&plan->b) &&
           plan->b.count > plan->tile_cols && 2 * bytes > (double)machine->l2_bytes;
}

// A tile's rows of A take half of L1. The depth decides the order of each sum, so in an invariant
// plan it may depend on nothing but k.
static void size_slices(Plan *plan, const Machine *machine) {
    int64_t size = real_size(plan);
    bool streams = b_is_bottleneck(plan, machine);
    plan->b_streams = streams && !plan->b.packed;
    if (plan->b_streams && plan->along_k)
        plan->cols_ahead =
            round_up(ceil_div(BYTES_AHEAD, plan->problem->call.k * dtype_size(plan->b.dtype)), 4);
    double output_bytes = (double)plan->a.count * (double)plan->b.count * (double)size;
    plan->c_streams = plan->direct && plan->problem->call.k <= SHALLOW_DEPTH &&
                      output_bytes > (double)machine->l2_bytes;
    plan->prefetches_b =
        !plan->along_k && plan->b.packed && !plan->coding && plan->a.count <= MOST_PREFETCHING_ROWS;

    int64_t depth = machine->l1_bytes / size / 2 / TILE_ROWS;
    if (plan->along_k)
        depth = machine->l2_bytes / size / 4 / MOST_DOT_ROWS;
    else if (streams && (plan->a.count > 1 || plan->b.packed))
        depth = STREAM_DEPTH; // the kernel for one row streams by itself
    else if (plan->prefetches_b && !plan->invariant)
        depth /= 4; // for a wider group, whose rows are longer runs of memory
    if (plan->integers)
        depth = min64(depth, MOST_EXACT_DEPTH);
    plan->block_k = even_part(max64(plan->problem->call.k, 1), depth, CACHE_LINE / size);
    if (plan->coding)
        plan->block_k = round_up(plan->block_k, BRICK_K);
}

// Kernels on words are so fast that moving the sums between slices would take longer than the
// sums, so the slices are deep. An unpacked A comes from memory, and is read in the longest runs.
static void size_for_words(Plan *plan, const Machine *machine) {
    const int64_t size = dtype_size(plan->a.dtype);
    const int64_t k = plan->problem->call.k;
    const int64_t in_l1 = machine->l1_bytes * 5 / 6 / plan->tile_rows;
    int64_t bytes = min64(k * size <= 2 * in_l1 ? 2 * in_l1 : in_l1, MOST_SLICE_BYTES);
    if (!plan->a.packed && !plan->invariant)
        bytes = max64(bytes, machine->l2_bytes / 2 / round_up(plan->b.count, plan->tile_cols));
    plan->block_k = even_part(k, bytes / size, CACHE_LINE / size);
    const int64_t cols = machine->l2_bytes / 2 / (kernel_depth(plan, plan->block_k) * WORD_BYTES);
    plan->l2_cols = round_up(min64(max64(cols, 1), MOST_WORD_COLS), plan->tile_cols);
}

// A group of B's columns takes half of L2, or shares that with the next group.
static void size_groups(Plan *plan, const Machine *machine) {
    int64_t bytes = machine->l2_bytes / 2 / (plan->prefetches_b ? 2 : 1);
    if (plan->b.packed && (plan->along_k || plan->a.count <= TILE_ROWS))
        bytes = machine->l1_bytes / 2;
    int64_t unit = plan->along_k ? plan->kernels->lanes : plan->tile_cols;
    plan->l2_cols = max64(bytes / real_size(plan) / plan->block_k / unit, 1) * unit;
    // B is then read just once, and need not stay in any cache.
    if (!plan->b.packed && (plan->along_k || plan->a.count <= TILE_ROWS))
        plan->l2_cols = STREAM_COLS;
}

// The epilogue must meet each of its blocks of columns in one piece.
static int64_t in_whole_blocks(const Plan *plan, int64_t cols) {
    return plan->program->signature.has_blocks ? round_up(cols, 1 << MOST_BLOCK_SHIFT) : cols;
}

static void set_blocks(Plan *plan, int64_t rows, int64_t cols) {
    plan->block_rows = min64(rows, plan->a.count);
    plan->block_cols = min64(in_whole_blocks(plan, cols), plan->b.count);
    plan->row_blocks = ceil_div(plan->a.count, plan->block_rows);
    plan->col_blocks = ceil_div(plan->b.count, plan->block_cols);
}

// Blocks are as large as scratch allows, since each packs its own copy of A and B.
static void size_blocks(Plan *plan) {
    if (plan->reduces) {
        plan->l2_cols = MOST_CHUNK_COLS;
        set_blocks(plan, REDUCTION_BLOCK_ROWS, MOST_CHUNK_COLS);
        return;
    }
    int64_t unit = plan->tile_cols;
    int64_t most_rows = plan->a.packed ? MOST_BLOCK_ROWS / 2 : MOST_BLOCK_ROWS;
    int64_t rows = even_part(plan->a.count, most_rows, plan->tile_rows);
    // More than one group is of use only to share a packed A, or to prefetch the next.
    int64_t cols = plan->a.packed || plan->prefetches_b ? MOST_BLOCK_COLS : plan->l2_cols;
    cols = min64(cols, MOST_BLOCK_BYTES / real_size(plan) / round_up(rows, TILE_ROWS));
    set_blocks(plan, rows, even_part(plan->b.count, round_up(cols, unit), unit));
}

// Cuts the blocks smaller for as long as that lets the last thread finish sooner.
static void share_blocks(Plan *plan) {
    Plan trial = *plan;
    int64_t threads = plan->threads;
    int64_t row_blocks = plan->row_blocks;
    int64_t col_blocks = plan->col_blocks;
    double least = (double)ceil_div(plan_tasks(plan), threads) *
                   method_cycles(plan, plan->block_rows, plan->block_cols);
    for (int64_t across = col_blocks; across < col_blocks + threads; across++) {
        int64_t waves = ceil_div(plan->batches * row_blocks * across, threads);
        int64_t down = waves * threads / (plan->batches * across);
        set_blocks(&trial, round_up(ceil_div(plan->a.count, down), plan->tile_rows),
                   round_up(ceil_div(plan->b.count, across), plan->kernels->lanes));
        double cycles = (double)ceil_div(plan_tasks(&trial), threads) *
                        method_cycles(&trial, trial.block_rows, trial.block_cols);
        if (cycles < least) {
            least = cycles;
            *plan = trial;
        }
    }
}

// A small result with a deep k makes too few blocks to share, so its tasks are parts of k. They
// shape the sums, and so must not depend on the number of threads.
static void cut_into_parts(Plan *plan, double cycles) {
    const Call *call = &plan->problem->call;
    const int64_t worth = (int64_t)fmin(cycles / (4 * THREAD_CYCLES), MOST_PARTS);
    const int64_t parts = min64(worth, call->k / max64(LEAST_PART_K, 16 * max64(call->m, call->n)));
    if (plan->invariant || parts < 2 || plan_tasks(plan) > 1 ||
        plan->a.count * round_up(plan->b.count, BRICK_K) > MOST_PARTED_SUMS)
        return;
    plan->part_k = round_up(ceil_div(call->k, parts), BRICK_K);
    plan->direct = false;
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
        square |= is_transposed_port(plan, call_input(call, i));
    for (int i = 0; i < call->output_count; i++)
        square |= is_transposed_port(plan, call_output(call, i));
    int64_t elements = CHUNK_BYTES / real_size(plan);
    int64_t cols = square && !plan->reduces ? elements / SQUARE_CHUNK_ROWS : MOST_CHUNK_COLS;
    plan->l2_cols = min64(in_whole_blocks(plan, plan->l2_cols),
                          round_up(plan->block_cols, plan->kernels->lanes));
    plan->chunk_cols = min64(in_whole_blocks(plan, cols), plan->l2_cols);
    int64_t rows = max64(elements / plan->chunk_cols / TILE_ROWS, 1) * TILE_ROWS;
    plan->chunk_rows = min64(rows, plan->block_rows);
    bool whole = plan->direct || plan->block_rows <= FEW_ROWS;
    plan->strip_rows = whole ? plan->block_rows
                             : min64(round_up(plan->chunk_rows, plan->tile_rows), plan->block_rows);
}

static void find_whole_entries(Plan *plan, const Machine *machine) {
    plan->whole_entries = plan->direct && !plan->rows && !plan->coding &&
                          !call_is_scaled(&plan->problem->call) && plan->batches > 1 &&
                          plan_tasks(plan) == plan->batches &&
                          plan->block_k == plan->problem->call.k && plan->l2_cols >= plan->b.count;
    double bytes = (double)(plan->block_k * plan->block_cols * dtype_size(plan->b.dtype));
    plan->prefetches_entries = bytes >= LEAST_PREFETCHED_ENTRY &&
                               bytes * (double)plan->batches > 2 * (double)machine->l2_bytes;
}

// Whether the register kernel would spend its time waiting on a few long chains.
static bool is_narrow_row(const Plan *plan) {
    return !plan->invariant && !plan->along_k && !plan->coding && !plan->words &&
           plan->a.count == 1 && plan->b.count <= plan->kernels->lanes &&
           plan->problem->call.k > SHALLOW_DEPTH;
}

// Too little work for a second thread, and too little memory for any cache to notice.
static bool is_tiny(const Plan *plan, double cycles) {
    const Call *call = &plan->problem->call;
    return cycles < 2 * THREAD_CYCLES && plan->direct && !plan->coding && plan->batches == 1 &&
           call->k > 0 && call->k <= TINY_SIZE && call->m <= TINY_SIZE && call->n <= TINY_SIZE;
}

// Sizing the blocks would take as long as the product does.
static void use_one_block(Plan *plan) {
    plan->block_rows = plan->a.count;
    plan->block_cols = plan->b.count;
    plan->row_blocks = 1;
    plan->col_blocks = 1;
    plan->block_k = plan->problem->call.k;
    plan->l2_cols = round_up(plan->b.count, plan->kernels->lanes);
    plan->strip_rows = plan->a.count;
}

tw_status cpu_plan(const Problem *problem, const Program *program, const tw_options *options,
                   const Machine *machine, Plan *plan, tw_error *error) {
    *plan = (Plan){
        .problem = problem,
        .program = program,
        .kernels = program->arithmetic == TW_F64 ? machine->isa->f64 : machine->isa->f32,
        .integers = DTYPES[call_factor(&problem->call, 0)->info.dtype].accumulator == TW_S32,
        .identity = expr_is_identity(program) && problem->call.rank == 0,
        .coding = call_coding(&problem->call),
        .rows = call_extra(&problem->call, TENSOR_ROWS),
        .out_rows = call_extra(&problem->call, TENSOR_OUT_ROWS),
        .invariant = options->batch_invariant,
        .batches = call_batches(&problem->call),
        .threads = 1,
    };
    for (int i = 0; i < program->signature.output_count; i++)
        plan->reduces |= program->signature.outputs[i].reduction != REDUCE_NONE;

    double cycles = method_choose(plan, machine) * (double)plan->batches;
    if (is_tiny(plan, cycles)) {
        use_one_block(plan);
        return TW_OK;
    }
    plan->narrow_row = is_narrow_row(plan);
    if (plan->words) {
        size_for_words(plan, machine);
    } else {
        size_slices(plan, machine);
        size_groups(plan, machine);
    }
    size_blocks(plan);
    cut_into_parts(plan, cycles);
    if (cycles >= 2 * THREAD_CYCLES) {
        TRY(cores_for_call(options, &plan->threads, error));
        if (cycles < (double)plan->threads * THREAD_CYCLES)
            plan->threads = (int)(cycles / THREAD_CYCLES);
        if (plan->threads > 1 && !plan->reduces && plan->part_k == 0)
            share_blocks(plan);
        plan->threads = (int)min64(plan->threads, plan_tasks(plan));
    }
    size_chunks(plan);
    find_whole_entries(plan, machine);
    return TW_OK;
}
