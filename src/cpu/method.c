// Compares the ways to run a product, up to three kernels each transposed or not, by counting
// cycles.
#include "cpu/method.h"

#include <stdlib.h>

// Cycles, on a core that starts two multiply-adds and two loads in each.
enum {
    FMA_LATENCY = 4,
    COPY_CYCLES = 2,        // to pack one vector that is contiguous,
    TRANSPOSE_CYCLES = 6,   // or part of a square that is transposed,
    GATHER_CYCLES = 2,      // or one element that is neither
    MEMORY_CYCLES = 4,      // to bring in a vector from beyond L2
    TILE_CYCLES = 20,       // to start and store a register tile
    DOT_SUM_CYCLES = 3,     // to add up the lanes of one dot product
    CALL_CYCLES = 60,       // to get to a kernel
    WORD_CALL_CYCLES = 400, // and to get a kernel on words going
    PLANNING_CYCLES = 2000, // the least work that pays for comparing methods
};

enum { DOT_TILE = 4, COMPACT_PART_OF_L2 = 8, MOST_COLS_FOR_UNPACKED_WORDS = 256 };

static bool factor_is_along_k(const Plan *plan, const Factor *factor) {
    return plan->problem->call.k <= 1 || (factor->views[0]->col == 1 && factor->views[1]->col == 1);
}

bool factor_is_across_k(const Factor *factor) {
    return factor->count == 1 || (factor->views[0]->row == 1 && factor->views[1]->row == 1);
}

// Whether a factor that is contiguous across k is compact enough for the caches to hold unpacked.
static bool factor_is_compact(const Plan *plan, const Factor *factor, const Machine *machine) {
    double bytes = (double)llabs(factor->views[0]->col) * (double)plan->problem->call.k *
                   (double)real_size(plan);
    return bytes <= (double)machine->l2_bytes / COMPACT_PART_OF_L2;
}

// Whether the kernel can widen a narrow B in registers, and would do so only about once for each
// element. Short runs of B end in part of a vector too often, and that part is slow to read.
static bool widens_b(const Plan *plan) {
    const int64_t run = plan->along_k ? plan->problem->call.k : plan->b.count;
    return plan->a.count <= (plan->along_k ? DOT_TILE : 1) && run > plan->tile_cols;
}

// Whether a factor's rows are whole cache lines of words as they lie.
static bool is_made_of_words(const Plan *plan, const Factor *factor) {
    const int64_t size = dtype_size(factor->dtype);
    int64_t bits = 0;
    for (int set = 0; set < 2; set++) {
        bits |= (int64_t)(uintptr_t)factor->views[set]->data | factor->views[set]->row * size;
        for (int i = 0; i < plan->problem->call.batch_rank; i++)
            bits |= factor->views[set]->batch[i] * size;
    }
    return factor_is_along_k(plan, factor) && !plan->rows && bits % WORD_BYTES == 0 &&
           plan->problem->call.k * size % CACHE_LINE == 0;
}

static void choose_packing(Plan *plan, const Machine *machine) {
    Factor *a = &plan->a;
    Factor *b = &plan->b;
    if (plan->words) {
        a->packed = !is_made_of_words(plan, a) || b->count > MOST_COLS_FOR_UNPACKED_WORDS;
        b->packed = true;
        return;
    }
    if (plan->along_k) {
        a->packed = !factor_is_along_k(plan, a);
        b->packed = !factor_is_along_k(plan, b);
    } else {
        a->packed = !factor_is_along_k(plan, a) && !factor_is_compact(plan, a, machine);
        b->packed =
            !factor_is_across_k(b) || (a->count > FEW_ROWS && !factor_is_compact(plan, b, machine));
    }
    if (plan->coding) {
        a->packed = true;
        b->packed = !plan->along_k;
        return;
    }
    a->packed |= a->dtype != plan->kernels->real || plan->rows || a->scales[0];
    b->packed |= (b->dtype != plan->kernels->real && !widens_b(plan)) || b->scales[0];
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
    return (double)max64(max64(rows * vectors, rows + vectors), INT64_C(2) * FMA_LATENCY) / 2;
}

// For `rows` by `vectors`, in tiles of `tile_rows` by `tile_vectors`.
static inline double tiles_cycles(int64_t rows, int64_t vectors, int64_t tile_rows,
                                  int64_t tile_vectors, int64_t steps, int64_t overhead) {
    int64_t down = rows / tile_rows;
    int64_t across = vectors / tile_vectors;
    int64_t last_rows = rows % tile_rows;
    int64_t last_vectors = vectors % tile_vectors;
    double whole_row = (double)across * step_cycles(tile_rows, tile_vectors) +
                       step_cycles(tile_rows, last_vectors);
    double last_row = (double)across * step_cycles(last_rows, tile_vectors) +
                      step_cycles(last_rows, last_vectors);
    double tiles = (double)(down + (last_rows > 0)) * (double)(across + (last_vectors > 0));
    return ((double)down * whole_row + last_row) * (double)steps + tiles * (double)overhead;
}

static bool output_is_along_rows(const Plan *plan) {
    const Call *call = &plan->problem->call;
    const View *out = call_output(call, 0);
    return plan->b.count == 1 || !call_has_result(call) ||
           (plan->transposed ? out->row : out->col) == 1;
}

static double kernel_cycles(const Plan *plan, int64_t rows, int64_t cols) {
    int64_t k = plan->problem->call.k;
    int64_t lanes = plan->kernels->lanes;
    if (plan->words) {
        // Less than half a tile, either way, takes about as long as half does.
        const double vectors = (double)round_up(rows, plan->tile_rows / 2) *
                               (double)ceil_div(max64(cols, plan->tile_cols / 2), lanes);
        return vectors * ((double)kernel_depth(plan, k) * plan->words->cycles + 2) +
               WORD_CALL_CYCLES;
    }
    if (plan->along_k)
        return tiles_cycles(rows, round_up(cols, DOT_TILE), DOT_TILE, DOT_TILE, ceil_div(k, lanes),
                            min64(rows, DOT_TILE) * DOT_TILE * DOT_SUM_CYCLES);
    return tiles_cycles(rows, ceil_div(cols, lanes), TILE_ROWS, plan->tile_cols / lanes, k,
                        TILE_CYCLES);
}

// To bring in `count` rows of a factor, and pack them in whole vectors that run along k or across.
static double factor_cycles(const Plan *plan, const Factor *factor, int64_t count, bool along_k) {
    int64_t lanes = plan->kernels->lanes;
    double depth = (double)round_up(kernel_depth(plan, plan->problem->call.k), lanes);
    double fetch = (double)MEMORY_CYCLES / (double)lanes;
    // A narrow factor has half the bytes, or else a quarter that are slower to widen.
    if (!factor->packed)
        return depth * (double)count *
               (plan->words || factor->dtype == plan->kernels->real ? fetch : fetch / 2);
    bool along = factor_is_along_k(plan, factor);
    bool across = factor_is_across_k(factor);
    double move = along_k ? move_cycles(plan, along, across) : move_cycles(plan, across, along);
    // A word's elements are then fetched one by one.
    if (plan->words && !along)
        move += (double)(WORD_BYTES - dtype_size(factor->dtype)) * COPY_CYCLES / (double)lanes;
    return depth * (double)round_up(count, lanes) * (fetch + move) + CALL_CYCLES;
}

static double epilogue_cycles(const Plan *plan, int64_t rows, int64_t cols) {
    int64_t lanes = plan->kernels->lanes;
    bool along_rows = output_is_along_rows(plan);
    double elements =
        (double)(along_rows ? rows : round_up(rows, lanes)) * (double)round_up(cols, lanes);
    int nodes = plan->program->node_count - plan->program->level_start[AXES_MN];
    double cycles = elements * nodes / (double)lanes;
    if (plan->direct)
        return cycles;
    // The sums are moved twice: out of the registers, and into the output.
    return cycles + 2 * elements * move_cycles(plan, along_rows, true) + CALL_CYCLES;
}

double method_cycles(const Plan *plan, int64_t rows, int64_t cols) {
    double product = CALL_CYCLES + kernel_cycles(plan, rows, cols) +
                     factor_cycles(plan, &plan->a, rows, true) +
                     factor_cycles(plan, &plan->b, cols, plan->along_k);
    return product * plan->problem->call.b_count + epilogue_cycles(plan, rows, cols);
}

static double try_method(Plan *plan, const Machine *machine, bool transposed, bool along_k,
                         const WordKernel *words) {
    const Problem *problem = plan->problem;
    const Call *call = &problem->call;
    Factor a = {{call_factor(call, 0), call_factor(call, 0)},
                {call_extra(call, TENSOR_A_SCALE), call_extra(call, TENSOR_A_SCALE)},
                call_factor(call, 0)->info.dtype,
                call->m,
                false};
    Factor b = {
        {call_factor(call, 1), call_factor(call, call->b_count)},
        {call_extra(call, TENSOR_B_SCALE), call_extra(call, TENSOR_A_SCALE + call->b_count)},
        call_factor(call, 1)->info.dtype,
        call->n,
        false};
    plan->words = words;
    plan->tile_rows = words ? words->tile_rows : TILE_ROWS;
    plan->tile_cols = words ? words->tile_cols : plan->kernels->tile_cols;
    plan->transposed = transposed;
    plan->along_k = along_k;
    plan->a = transposed ? b : a;
    plan->b = transposed ? a : b;
    plan->direct =
        plan->identity && (words || !plan->integers) && !plan->out_rows &&
        output_is_along_rows(plan) &&
        call_output(call, 0)->info.dtype == (plan->integers ? TW_S32 : plan->kernels->real);
    choose_packing(plan, machine);
    return method_cycles(plan, plan->a.count, plan->b.count);
}

static const WordKernel *word_kernel_for(const Plan *plan, const Machine *machine) {
    const Call *call = &plan->problem->call;
    const tw_dtype dtype = call_factor(call, 0)->info.dtype;
    const bool fits = call_factor(call, 1)->info.dtype == dtype && !call_is_scaled(call) &&
                      plan->kernels->real == TW_F32 && call->k > 0;
    return fits ? machine_word_kernel(machine, dtype) : NULL;
}

// Dot products that read B where it lies are as quick as copying it for a kernel on words.
static bool copies_in_vain(const Plan *best, const Plan *trial) {
    const Factor *same = trial->transposed == best->transposed ? &trial->b : &trial->a;
    return trial->words && same->packed && best->along_k && !best->b.packed;
}

// A register kernel gives the same sums either way round, but two kernels differ unless the sums
// are integers, and a reduction follows the order of the rows. So `invariant` rules those out.
double method_choose(Plan *plan, const Machine *machine) {
    const Call *call = &plan->problem->call;
    const WordKernel *words = word_kernel_for(plan, machine);
    const WordKernel *first = plan->invariant && !plan->integers ? words : NULL;
    const bool uses_bricks = plan->coding && call->m <= MOST_BRICK_ROWS && !plan->invariant;
    double least = try_method(plan, machine, false, uses_bricks, first);
    const bool compares = least * (double)plan->batches >= PLANNING_CYCLES && !plan->coding;
    for (int method = 1; compares && method < (words && !first ? 6 : 4); method++) {
        bool transposed = method & 1;
        bool along_k = method & 2;
        if (plan->invariant && (along_k || (transposed && plan->reduces)))
            continue;
        if (transposed && (plan->rows || plan->out_rows || plan->program->signature.has_blocks))
            continue;
        if (along_k && (transposed ? call->n : call->m) > MOST_DOT_ROWS)
            continue;
        Plan trial = *plan;
        double cycles =
            try_method(&trial, machine, transposed, along_k, method & 4 ? words : first);
        if (cycles < least && !copies_in_vain(plan, &trial)) {
            least = cycles;
            *plan = trial;
        }
    }
    return machine_permits(plan->words) ? least : method_choose(plan, machine);
}
