// The portable kernel's blueprints: its menu of tiles, and what makes one legal.
#include "plan/draft.h"
#include "plan/gpus.h"
#include "plan/micro.h"

#include <stdlib.h>

enum {
    LARGEST_SIDE = 512,
    DEPTH_BYTES = 64, // of K; a step is `depth` times this
    FEWEST_STAGES = 3,
    MOST_STAGES = 6,
    MOST_CTAS = 4,
    SLOT_BYTES = 2048,   // that a warp's epilogue is likely to want
    LOOP_REGISTERS = 56, // that a thread needs beside its accumulators and fragments
    GATHER_REGISTERS = 32,
    STEP_OVERHEAD = 100, // clocks that a step takes, however small
    SHARED_RATE = 128    // bytes a clock
};

static const struct {
    int rows;
    int columns;
} MENU[] = {{128, 256}, {128, 128}, {128, 64}, {64, 128}, {64, 64},
            {32, 128},  {32, 32},   {16, 128}, {16, 64},  {128, 16}};

// ---- Operands ----

static bool is_aligned(const Draft *draft, int operand, bool mn_major) {
    const Lines lines = input_lines(draft->call, operand, draft->base.variant.input_size, mn_major);
    return lines_are_aligned(draft->call, &lines, VECTOR_BYTES);
}

// A tile's lines run the way that the operand's do. A stride of 0 says nothing about that.
static bool choose_major(const Draft *draft, int operand) {
    const View *view = operand == 0 ? &draft->call->a : &draft->call->b[0];
    if (draft->call->k == 0 || is_aligned(draft, operand, false))
        return false;
    return is_aligned(draft, operand, true) ||
           (view->row != 0 && (view->col == 0 || llabs(view->row) < llabs(view->col)));
}

static Refusal prepare(const Draft *draft, Blueprint *b) {
    Variant *v = &b->variant;
    if (draft->schedule->cluster > 1 || draft->schedule->teams > 1)
        return "the portable kernel has no clusters, and only one team";
    v->family = FAMILY_PORTABLE;
    v->a_mn_major = choose_major(draft, 0);
    v->b_mn_major = choose_major(draft, 1);
    bool aligned = !draft->task->any_layout;
    for (int i = 0; i <= v->sets && draft->call->k > 0; i++)
        aligned &= is_aligned(draft, i, i == 0 ? v->a_mn_major : v->b_mn_major);
    v->input_align = aligned ? VECTOR_BYTES : 0;
    b->group_warps = 1;
    return ports_route(draft, false, b);
}

// ---- Time ----

// What one SM reaches with mma.sync, or with FMA.
static double macs_per_clock(const Gpu *gpu, const Micro *micro) {
    const bool is_hopper = gpu->capability == HOPPER;
    const bool is_datacentre = gpu->capability == 80 || is_hopper || gpu->capability == 100;
    if (micro->a_dtype == TW_F64)
        return is_hopper ? 128 : is_datacentre ? 64 : 2;
    if (!micro_uses_tensor_cores(micro))
        return gpu->capability == 80 ? 64 : 128;
    const double of_16_bits = gpu->macs_per_clock * (is_hopper ? 0.63 : 1);
    // Where other instructions have the fp8 tensor cores, mma.sync converts to f16 first.
    if (dtype_is_fp8(micro->a_dtype) && is_datacentre)
        return of_16_bits / 2;
    return of_16_bits * 2 / DTYPES[micro->a_dtype].size;
}

// Clocks of shared memory in which a warp loads its fragments for a step.
static int fragment_clocks(const Micro *micro) {
    const int size = DTYPES[micro->a_dtype].size;
    const int rows = micro->tile_m / micro->warps_m;
    const int columns = micro->tile_n / micro->warps_n * micro->sets;
    if (!micro_uses_tensor_cores(micro))
        return (rows / 8 + columns / 4) * micro->tile_k;
    const int bytewise = size == 1 ? 4 : 1; // ldmatrix cannot transpose bytes
    const int lines =
        rows * (micro->a_mn_major ? bytewise : 1) + columns * (micro->b_mn_major ? bytewise : 1);
    return lines * micro->tile_k * size / SHARED_RATE;
}

static void estimate_step(const Gpu *gpu, const Micro *micro, int stage_bytes, Variant *v) {
    const double macs = (double)v->tile_m * v->tile_n * v->sets * v->step_k;
    const double busy_schedulers = v->tile_warps < 4 ? v->tile_warps / 4.0 : 1;
    const int multiplying = (int)(macs / macs_per_clock(gpu, micro) / busy_schedulers);
    const int reading = fragment_clocks(micro) * v->tile_warps;
    // Unaligned copies move an element at a time, at about 8 instructions each.
    const int copying = v->input_align ? stage_bytes / SHARED_RATE
                                       : stage_bytes / v->input_size * 8 / (4 * WARP_SIZE);
    // The same warps issue all three, so they overlap only in part.
    const int moving = reading + copying;
    v->step_clocks = (int)(max64(multiplying, moving) + min64(multiplying, moving) / 3);
    v->step_clocks += STEP_OVERHEAD;
    v->step_traffic = reading * SHARED_RATE;
}

// ---- Space ----

static int other_registers(const Variant *v) {
    const bool gathers =
        v->input_size < 4 &&
        (!v->input_align || (v->input_size == 1 && (v->a_mn_major || v->b_mn_major)));
    return LOOP_REGISTERS + (gathers ? GATHER_REGISTERS : 0);
}

static int loop_registers(const Micro *micro, const Variant *v) {
    return micro_sum_registers(micro) + 2 * micro_fragment_registers(micro) + other_registers(v);
}

static bool stages_fit(const Draft *draft, const Variant *v, int depth, int ctas) {
    const int stages = draft->schedule->stages > 0 ? draft->schedule->stages : FEWEST_STAGES;
    const int stage_bytes = (v->tile_m + v->sets * v->tile_n) * depth * DEPTH_BYTES;
    return stages * stage_bytes + v->tile_warps * SLOT_BYTES <=
           shared_budget(draft->task->gpu, ctas);
}

// Whole 128-byte lines where they fit. A step of FMA is long enough with less.
static int choose_depth(const Draft *draft, const Micro *micro, const Variant *v) {
    if (draft->schedule->depth > 0)
        return draft->schedule->depth;
    const int ctas = (int)max64(draft->schedule->ctas, 1);
    return micro_uses_tensor_cores(micro) && stages_fit(draft, v, 2, ctas) ? 2 : 1;
}

// CTAs that share an SM hide each other's barriers and epilogues.
static int choose_ctas(const Draft *draft, const Micro *micro, const Blueprint *b) {
    const Variant *v = &b->variant;
    if (draft->schedule->ctas > 0)
        return draft->schedule->ctas;
    int ctas = MOST_CTAS;
    while (ctas > 1 && (loop_registers(micro, v) > registers_for_warps(ctas * v->tile_warps) ||
                        !stages_fit(draft, v, b->depth, ctas)))
        ctas--;
    return ctas;
}

static Refusal set_tile(const Draft *draft, Micro *micro, Blueprint *b) {
    Variant *v = &b->variant;
    if (!micro_is_whole(micro) || max64(micro->tile_m, micro->tile_n) > LARGEST_SIDE)
        return "a portable tile has a multiple of 16 rows and of 8 columns (16 with some 8-bit "
               "operands), and up to 512 of each";
    if (draft->schedule->warps == 0)
        micro_choose_warps(micro, other_registers(v));
    else if (!micro_arrange(micro, draft->schedule->warps))
        return "these warps cannot share the tile equally, in multiples of 16 rows by 8 columns";
    v->tile_m = micro->tile_m;
    v->tile_n = micro->tile_n;
    v->tile_warps = micro_warps(micro);
    v->threads = v->tile_warps * WARP_SIZE;
    v->warp_n = micro->tile_n / micro->warps_n;
    b->bands = micro->tile_m / micro->warps_m / BLOCK_M;
    b->depth = choose_depth(draft, micro, v);
    v->step_k = micro->tile_k = b->depth * DEPTH_BYTES / v->input_size;
    v->ctas_per_sm = choose_ctas(draft, micro, b);
    return NULL;
}

static Refusal complete(const Draft *draft, Micro *micro, bool finishing, Blueprint *b) {
    Variant *v = &b->variant;
    Refusal refusal = set_tile(draft, micro, b);
    if (refusal)
        return refusal;
    const int warps = v->ctas_per_sm * v->tile_warps;
    if (warps > MOST_WARPS)
        return "the portable kernel has at most 32 warps on an SM";
    // A tile that was asked for may spill a little.
    const int registers = registers_for_warps(warps);
    const int sums = micro_sum_registers(micro);
    const int needed = draft->schedule->tile_m > 0 ? sums + micro_fragment_registers(micro)
                                                   : loop_registers(micro, v);
    if (needed > registers)
        return "this tile's accumulators do not fit in the registers";
    refusal = ports_choose_slab(draft, registers - sums - LOOP_REGISTERS, finishing, b);
    if (refusal)
        return refusal;

    b->shared.a = v->tile_m * b->depth * DEPTH_BYTES;
    b->shared.b = v->tile_n * b->depth * DEPTH_BYTES;
    const int stage_bytes = b->shared.a + v->sets * b->shared.b;
    estimate_step(draft->task->gpu, micro, stage_bytes, v);
    const int budget = shared_budget(draft->task->gpu, v->ctas_per_sm);
    return shared_divide(draft, budget, stage_bytes, MOST_STAGES, finishing, b);
}

Micro portable_micro(const Blueprint *b) {
    const Variant *v = &b->variant;
    return (Micro){
        .a_dtype = (tw_dtype)b->a_dtype,
        .b_dtype = (tw_dtype)b->b_dtype,
        .tf32 = v->tf32,
        .a_mn_major = v->a_mn_major,
        .b_mn_major = v->b_mn_major,
        .sets = v->sets,
        .tile_k = v->step_k,
        .warps_m = 1,
        .warps_n = 1,
    };
}

static void offer_tile(Draft *draft, const Blueprint *prepared, int tile_m, int tile_n) {
    for (int finishing = 0; finishing < 2; finishing++) {
        if (!draft_wants(draft, finishing))
            continue;
        Blueprint b = *prepared;
        Micro micro = portable_micro(&b);
        micro.tile_m = tile_m;
        micro.tile_n = tile_n;
        const Refusal refusal = complete(draft, &micro, finishing, &b);
        draft_offer(draft, &b, refusal);
    }
}

void portable_offer(Draft *draft) {
    Blueprint prepared = draft->base;
    const Refusal refusal = prepare(draft, &prepared);
    if (refusal)
        draft_offer(draft, NULL, refusal);
    else if (draft->schedule->tile_m > 0)
        offer_tile(draft, &prepared, draft->schedule->tile_m, draft->schedule->tile_n);
    else
        for (size_t i = 0; i < sizeof MENU / sizeof MENU[0]; i++)
            offer_tile(draft, &prepared, MENU[i].rows, MENU[i].columns);
}
