// The blueprints of the dot kernel, which multiplies a matrix by a few vectors without the tensor
// cores. Its threads form a grid, along K and down the tile. This file has the menu of grids, and
// what makes one legal.
#include "plan/micro.h"
#include "plan/search.h"

enum {
    MOST_COLUMNS = 4,    // The most columns of B in a pass, unless a schedule asks for more.
    DOT_DEPTH = 4,       // The elements of K that a thread takes in a step, at depth 1.
    DEEPEST = 4,         // The greatest depth.
    MOST_BANDS = 4,      // The most bands of 16 rows whose epilogue one warp runs.
    MOST_SM_WARPS = 48,  // The warps that an SM of every supported GPU can hold.
    MOST_CTAS = 8,       // The most CTAs on an SM, unless a schedule asks for more.
    LOOP_REGISTERS = 28, // What a thread needs beside its sums, loads and addresses.
    SLAB_REGISTERS = 16  // What an epilogue needs beside its own values.
};

typedef struct {
    int rows;      // The rows of a tile.
    int warps;     // The warps of a CTA.
    int k_threads; // The threads that share a row of A, each with a part of K.
} Grid;

// The first menu is for an A whose lines run along K, and the second for one whose lines run along
// M.
static const Grid MENUS[2][6] = {
    {{16, 16, 128}, {16, 8, 32}, {16, 4, 32}, {16, 4, 8}, {256, 4, 2}, {256, 4, 1}},
    {{16, 8, 16}, {64, 16, 16}, {64, 8, 8}, {64, 4, 4}, {256, 4, 2}, {256, 4, 1}},
};

// The same two, for a batch of tiny matrices. More warps would each repeat a tile's bookkeeping.
static const Grid LONE_WARPS[2] = {{16, 1, 4}, {16, 1, 2}};

static bool is_power_of_two(int x) {
    return x > 0 && (x & (x - 1)) == 0;
}

static bool runs_along_k(const BlueprintSearch *search, int operand) {
    const Lines lines = factor_lines(search->call, operand, false);
    return !search->task->any_layout && lines_are_contiguous(&lines);
}

static Refusal prepare(const BlueprintSearch *search, Blueprint *b) {
    Variant *v = &b->variant;
    const Schedule *schedule = search->schedule;
    if (schedule->cluster > 1 || schedule->teams > 1 || schedule->stages > 0)
        return "the dot kernel has no clusters or stages, and only one team";
    if (!setting_allows(schedule->store, 1 + ROUTE_DIRECT))
        return "the dot kernel has only store=direct";
    if (search->task->batch_invariant)
        return "the dot kernel would change the order of a sum, which batch_invariant forbids";
    if (v->ragged || v->extra_ports[TENSOR_ROWS] || call_is_scaled(search->call) || v->coding ||
        v->extra_ports[TENSOR_B_PART1] || v->extra_ports[TENSOR_A_UPDATE])
        return "the dot kernel takes no offsets, rows, scales, packed weights, parts or updates";
    v->a_mn_major = view_runs_across_k(call_factor(search->call, 0));
    v->factor_align[0] = !v->a_mn_major && runs_along_k(search, 0) ? factor_size(v, 0) : 0;
    v->factor_align[1] =
        runs_along_k(search, 1) && runs_along_k(search, v->sets) ? factor_size(v, 1) : 0;
    v->tile_n = v->warp_n = BLOCK_N;
    b->interleaved_warps = 1;
    return ports_route(search, b);
}

static Refusal set_grid(const BlueprintSearch *search, Grid grid, Blueprint *b) {
    Variant *v = &b->variant;
    const Schedule *schedule = search->schedule;
    v->threads = grid.warps * WARP_SIZE;
    const int row_threads = v->threads / grid.k_threads;
    if (!is_power_of_two(grid.warps) || !is_power_of_two(row_threads) ||
        !is_power_of_two(grid.k_threads) || !is_power_of_two(grid.rows) ||
        grid.rows < max64(row_threads, SLAB_M) || grid.rows > grid.warps * MOST_BANDS * SLAB_M)
        return "the dot kernel's rows, warps and groups are powers of two; it has a row for each "
               "thread of a group, 16 at least, and 64 at most for each warp";
    if (schedule->tile_n > BLOCK_N || (schedule->tile_n > 0 && !is_power_of_two(schedule->tile_n)))
        return "a dot tile has 1, 2, 4 or 8 columns";
    v->dot_columns = schedule->tile_n > 0  ? schedule->tile_n
                     : search->call->n > 2 ? MOST_COLUMNS
                                           : (int)max64(search->call->n, 1);
    v->tile_m = grid.rows;
    v->tile_warps = (int)min64(grid.rows / SLAB_M, grid.warps);
    b->bands = grid.rows / SLAB_M / v->tile_warps;
    v->k_threads = grid.k_threads;
    // Neighbouring threads read neighbouring elements of A. So A's layout decides how many lanes of
    // a warp can share a row, and with that how many warps do.
    const int k_lanes = v->a_mn_major ? (int)ceil_div(WARP_SIZE, row_threads) : WARP_SIZE;
    v->warp_splits = (int)ceil_div(grid.k_threads, k_lanes);
    b->shared.sum_tiles = v->warp_splits;
    v->step_k = grid.k_threads * b->depth * DOT_DEPTH;
    return NULL;
}

// The rows of A that each thread multiplies.
static int thread_rows(const Variant *v) {
    return v->tile_m * v->k_threads / v->threads;
}

// A thread holds its sums, a step's elements of each line that it reads, and a 64-bit address for
// each of those lines.
static int loop_registers(const Variant *v) {
    const int columns = v->sets * v->dot_columns;
    const int lines = thread_rows(v) + columns;
    const int values = thread_rows(v) * columns + lines * v->step_k / v->k_threads;
    return LOOP_REGISTERS + 2 * lines + values * v->sum_size / WORD_BYTES;
}

static int epilogue_registers(const BlueprintSearch *search, const Blueprint *b) {
    const Variant *v = &b->variant;
    const int later_sums = (b->bands - 1) * v->sets * SLAB_M * BLOCK_N / WARP_SIZE;
    return LOOP_REGISTERS + SLAB_REGISTERS + later_sums * v->sum_size / WORD_BYTES +
           ports_registers(search, b);
}

// Estimates the instructions that a warp issues in a step: to load each element, to convert it to
// the sums' type, to step along a stride that is not a constant, and to multiply.
static int step_instructions(const Blueprint *b) {
    const Variant *v = &b->variant;
    const int columns = v->sets * v->dot_columns;
    const int decoding = dtype_is_fp8((tw_dtype)b->a_dtype) ? 5 : factor_size(v, 0) < 4 || v->tf32;
    const int strided =
        (v->factor_align[0] == 0) * thread_rows(v) + (v->factor_align[1] == 0) * columns;
    const int each = 1 + (thread_rows(v) + columns) * (2 + decoding) + 2 * strided +
                     thread_rows(v) * columns * v->sum_size / WORD_BYTES;
    return each * v->step_k / v->k_threads;
}

// The 128-byte lines of the SM's L1 cache that a warp's loads touch in a step.
static int step_lines(const Variant *v) {
    const int k_lanes = v->k_threads / v->warp_splits;
    const int a = v->a_mn_major ? k_lanes : WARP_SIZE / k_lanes;
    return (thread_rows(v) * a + v->sets * v->dot_columns) * v->step_k / v->k_threads;
}

// Estimates the instructions that add up the threads' sums. Each warp adds its own lanes' by
// shuffles, and the warps that run the epilogue then add what all the warps left.
static int summing_instructions(const Blueprint *b) {
    const Variant *v = &b->variant;
    int shuffles = 0;
    for (int lanes = v->k_threads / v->warp_splits; lanes > 1; lanes /= 2)
        shuffles++;
    const int sums = thread_rows(v) * v->dot_columns * (int)ceil_div(v->threads, 4 * WARP_SIZE);
    return 2 * v->sets * (sums * (shuffles + 1) + 4 * b->bands * v->warp_splits);
}

static Refusal complete(const BlueprintSearch *search, Grid grid, bool finishing, Blueprint *b) {
    Variant *v = &b->variant;
    Refusal refusal = set_grid(search, grid, b);
    if (!refusal)
        refusal = ports_choose_slab(search, MOST_REGISTERS, finishing, b);
    if (refusal)
        return refusal;
    const int64_t needed = max64(loop_registers(v), epilogue_registers(search, b));
    int ctas = (int)min64(MOST_SM_WARPS / grid.warps, grid.warps > 1 ? MOST_CTAS : MOST_LONE_WARPS);
    while (ctas > 1 && needed > registers_for_warps(ctas * grid.warps))
        ctas--;
    v->ctas_per_sm = search->schedule->ctas > 0 ? search->schedule->ctas : ctas;
    if (v->ctas_per_sm * grid.warps > MOST_SM_WARPS)
        return "the dot kernel has at most 48 warps on an SM";
    if (loop_registers(v) > registers_for_warps(v->ctas_per_sm * grid.warps))
        return "a step of this tile does not fit in the registers";
    // An SM has four schedulers, and each issues one warp's instruction in a clock.
    v->step_clocks = step_instructions(b) * (int)ceil_div(grid.warps, 4);
    v->step_traffic = step_lines(v) * grid.warps * L2_LINE_BYTES;
    const int budget = shared_budget(search->task->gpu, v->ctas_per_sm);
    refusal = shared_divide(search, budget, 0, 0, finishing, b);
    v->epilogue_instructions += summing_instructions(b);
    return refusal;
}

static int or_else(int setting, int otherwise) {
    return setting > 0 ? setting : otherwise;
}

static void offer_grid(BlueprintSearch *search, const Blueprint *prepared, Grid grid) {
    for (int depth = 1; depth <= DEEPEST; depth++) {
        for (int finishing = 0; finishing < 2; finishing++) {
            if (!setting_allows(search->schedule->depth, depth) || !search_wants(search, finishing))
                continue;
            Blueprint b = *prepared;
            b.depth = depth;
            const Refusal refusal = complete(search, grid, finishing, &b);
            search_offer(search, &b, refusal);
        }
    }
}

static void offer(BlueprintSearch *search) {
    const Schedule *schedule = search->schedule;
    const bool is_named = schedule->family == FAMILY_DOT;
    // This kernel is offered unasked only for a few columns. A schedule's `tile`, `warps` and
    // `groups` are meant for another kernel, unless it says kernel=dot.
    if (!is_named && (search->call->n > MOST_COLUMNS || search->task->any_layout ||
                      schedule->tile_m > 0 || schedule->warps > 0 || schedule->groups > 0))
        return;
    Blueprint prepared = search->base;
    const Refusal refusal = prepare(search, &prepared);
    if (refusal) {
        search_offer(search, NULL, refusal);
        return;
    }
    const Grid *menu = MENUS[prepared.variant.a_mn_major];
    const bool is_fixed = schedule->tile_m > 0 && schedule->warps > 0 && schedule->groups > 0;
    for (size_t i = 0; i < (is_fixed ? 1 : sizeof MENUS[0] / sizeof *menu); i++) {
        const Grid grid = {or_else(schedule->tile_m, menu[i].rows),
                           or_else(schedule->warps, menu[i].warps),
                           or_else(schedule->groups, menu[i].k_threads)};
        offer_grid(search, &prepared, grid);
    }
    if (search_has_tiny_matrices(search) && !schedule->tile_m && !schedule->warps &&
        !schedule->groups)
        offer_grid(search, &prepared, LONE_WARPS[prepared.variant.a_mn_major]);
}

static void print_settings(const Variant *v, Text *schedule) {
    text_printf(schedule, ",warps=%d,groups=%d,depth=%d", v->threads / WARP_SIZE, v->k_threads,
                v->step_k / v->k_threads / DOT_DEPTH);
}

const FamilyPlanner DOT_PLANNER = {offer, print_settings, WHOLE_UNROLL_BUDGET,
                                   .stores_directly = true};
