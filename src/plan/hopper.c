// The Hopper kernel's blueprints: its menu of tiles, and what makes one legal. In that kernel a
// producer thread loads stages by TMA, and consumer warps multiply them with wgmma, an instruction
// that a warpgroup of four warps issues together.
#include "plan/gpus.h"
#include "plan/micro.h"
#include "plan/search.h"

enum {
    WIDEST_MMA = 256,       // The most columns of one wgmma.
    MOST_STAGES = 16,       // The most stages, unless a schedule asks for more.
    MOST_CTAS = 2,          // The most CTAs on an SM.
    FEW_SUMS = 64,          // With up to this many sums, a thread needs no extra registers.
    THIN_LAYER = 10 * 1024, // Up to this many bytes, a step may take two layers.
    LONG_K = 2048,          // The least K for two thin layers a step, or a CTA that only loads.
    LOOP_REGISTERS = 24,    // What a consumer needs beside its sums and its epilogue.
    BRICK_LAYERS = 2,       // The layers of 16-bit elements that are as long as a brick.
    BRICK_REGISTERS = 20,   // What a thread keeps for each brick of a stage that it unpacks.
    BATCH_REGISTERS = 32,   // The unpacked weights on their way to the tensor cores, at least.
    LEAST_WGMMA = 16        // The clocks of a wgmma whose A is in registers, however narrow it is.
};

// One entry of the menu. The fields are as in Variant.
typedef struct {
    int tile_m;
    int tile_n;
    int teams;
    int cluster_m;
    int cluster_n;
    int ctas;      // The CTAs on an SM.
    int finishing; // 1 if a second kernel adds up split tiles.
} Choice;

// Whether to stage a factor MN-major. wgmma can read that form only for 16-bit elements, so those
// keep the direction that they have in memory, even if they are repacked. All others are K-major.
static bool choose_major(const BlueprintSearch *search, int operand) {
    const Lines along_k = factor_lines(search->call, operand, false);
    const Lines across_k = factor_lines(search->call, operand, true);
    if (along_k.size != 2 || search->call->k == 0 || tma_can_read(search->call, &along_k) ||
        lines_are_cut(search->call, &across_k))
        return false;
    return tma_can_read(search->call, &across_k) || view_runs_across_k(across_k.view);
}

// With precision split, the repacking kernel writes each f32 as three limbs: device/repack.h.
static Refusal use_limbs(const BlueprintSearch *search, Variant *v) {
    if (search->task->batch_invariant || v->ragged == RAGGED_K || v->extra_ports[TENSOR_ROWS] ||
        call_is_scaled(search->call) || search->call->k < SHORTEST_LIMB_K)
        return "precision split needs a K of 192 or more, and has no ragged K, rows, scales or "
               "batch_invariant";
    if (!setting_allows(search->schedule->depth, LIMB_LAYERS))
        return "with precision split, the Hopper kernel has only depth=2";
    v->limbs = v->repacks = 1;
    return NULL;
}

static Refusal prepare(const BlueprintSearch *search, Blueprint *b) {
    Variant *v = &b->variant;
    if (search->task->gpu->capability != HOPPER)
        return "kernel=hopper needs sm_90a";
    if (b->a_dtype == TW_F64 || (b->a_dtype == TW_F32 && search->task->precision == 0))
        return "the Hopper kernel has no f64, and takes f32 only with precision tf32 or split";
    const Refusal of_limbs = b->a_dtype == TW_F32 && !v->tf32 ? use_limbs(search, v) : NULL;
    if (of_limbs)
        return of_limbs;
    if (search->schedule->warps > 0 || search->schedule->groups > 1)
        return "warps and groups are settings of the portable kernel";
    if (search->schedule->ctas > MOST_CTAS)
        return "the Hopper kernel has ctas=1 or ctas=2";
    if (v->coding && !setting_allows(search->schedule->depth, BRICK_LAYERS))
        return "with packed weights, the Hopper kernel has only depth=2";
    if (v->coding && search->program->signature.has_blocks)
        return "packed weights with blocks of columns need the portable kernel";
    if (search->task->any_layout)
        return "the Hopper kernel needs aligned operands or a workspace";
    // Where a group's steps of K begin depends here on the factors' layout.
    if (search->task->batch_invariant && v->ragged == RAGGED_K)
        return "batch_invariant with a ragged K needs the portable kernel";
    v->a_mn_major = choose_major(search, 0);
    v->b_mn_major = choose_major(search, 1);
    for (int i = 0; i <= v->sets && search->call->k > 0; i++) {
        const Lines lines = factor_lines(search->call, i, factor_is_mn_major(v, i));
        v->repacks |= !lines.view->info.coding && !hopper_can_read(search->call, &lines);
    }
    v->promote = v->limbs || (dtype_is_fp8((tw_dtype)b->a_dtype) && !search->task->fast_accum);
    if (call_is_scaled(search->call)) {
        v->promote = 1;
        // They take steps in turn, and the ring must have a stage for each.
        const int spare = WARPGROUP_WARPS - 1 - (v->extra_ports[TENSOR_ROWS] ? GATHER_WARPS : 0);
        b->scale_warps = search->schedule->stages == 2 ? 1 : spare;
    }
    b->interleaved_warps = WARPGROUP_WARPS;
    return ports_route(search, b);
}

static Refusal set_tile(const Choice *c, Blueprint *b) {
    Variant *v = &b->variant;
    const int mma_n = c->tile_n * side_factors(v, 1);
    if (c->tile_m % MMA_M != 0 || c->tile_m > 4 * MMA_M || c->tile_n % 8 != 0 || mma_n > WIDEST_MMA)
        return "a Hopper tile has 64, 128, 192 or 256 rows, and a multiple of 8 columns up to 256 "
               "(128 with acc2)";
    if (dtype_is_integer(b->a_dtype) && mma_n > 24 && mma_n % 16 != 0)
        return "an s8 tile wider than 24 must be a multiple of 16 wide";
    if (v->b_mn_major && side_factors(v, 1) > 1 && c->tile_n % BOX_SIDE != 0)
        return "with acc2 and this layout of B, the tile must be 64 or 128 wide";
    // In ping-pong each team is one warpgroup. A lone team has up to three, which share the tile's
    // rows equally, 64 at a time. Unpacking needs many warps to hide its waits, and gets four if
    // their sums are few.
    const int bands = c->tile_m / MMA_M;
    const bool is_light = v->coding && c->tile_n * v->sets <= 32 && c->ctas == 1;
    const int warpgroups = c->teams > 1 ? 1 : bands == 4 && !is_light ? 2 : bands;
    v->tile_m = c->tile_m;
    v->tile_n = v->warp_n = c->tile_n;
    v->teams = c->teams;
    v->ctas_per_sm = c->ctas;
    v->tile_warps = warpgroups * WARPGROUP_WARPS;
    b->bands = bands / warpgroups;
    return NULL;
}

static Refusal set_cluster(const Choice *c, Variant *v) {
    v->cluster_m = c->cluster_m;
    v->cluster_n = c->cluster_n;
    if ((factor_is_gathered(v, 0) && c->cluster_n > 1) ||
        (factor_is_gathered(v, 1) && c->cluster_m > 1))
        return "a cluster cannot share the rows that it gathers";
    if (v->coding && c->cluster_n > 1)
        return "a cluster cannot share packed weights";
    // The CTAs that share B each load a part of it. The swizzle repeats every 8 lines, so a part
    // must be a multiple of 8 lines.
    const bool divides = v->b_mn_major || c->tile_n % (8 * c->cluster_m) == 0;
    return divides ? NULL : "the tile's width must be a multiple of 8 for each row of the cluster";
}

// The registers that each thread starts with.
static int launch_registers(const Variant *v) {
    return registers_for_warps(v->threads / WARP_SIZE * v->ctas_per_sm);
}

// Sets the CTA's threads, and returns the registers of a consumer thread that holds `sums` sums.
//
// All threads start with equally many, though the producer needs few. It can give the rest to the
// consumers, but only as a whole warpgroup, so it is one where they need that. Otherwise it is one
// warp, and the registers left on the SM let the next kernel start before this one ends.
static int deal_registers(int sums, Blueprint *b) {
    Variant *v = &b->variant;
    const int warpgroups = v->teams * v->tile_warps / WARPGROUP_WARPS;
    if (warpgroups == 1 || v->ctas_per_sm > 1 || sums <= FEW_SUMS) {
        const int producers = 1 + (v->extra_ports[TENSOR_ROWS] ? GATHER_WARPS : 0) + b->scale_warps;
        v->threads = (warpgroups * WARPGROUP_WARPS + producers) * WARP_SIZE;
        return launch_registers(v);
    }
    v->threads = (warpgroups + 1) * WARPGROUP_WARPS * WARP_SIZE;
    // A producer that finds groups, gathers rows or brings scales cannot do with the fewest.
    const bool is_tight =
        sums >= 176 && !v->ragged && !v->extra_ports[TENSOR_ROWS] && b->scale_warps == 0;
    b->producer_registers = warpgroups >= 3 ? 32 : is_tight ? 24 : 40;
    b->consumer_registers = warpgroups == 4 ? 112 : warpgroups == 3 ? 160 : is_tight ? 240 : 232;
    return b->consumer_registers;
}

// The scales of a tile's rows, for factor 0, or of its columns in all the Bs, for one run of K.
static int run_scales(const Variant *v, int factor) {
    const int lines = factor_extent(v, factor) * (factor == 0 ? 1 : v->sets);
    return v->scale_lines[factor] > 0 ? lines / v->scale_lines[factor] : 0;
}

// The column scales that a thread holds while it waits for a product. It reads any more one by one.
static int held_scales(const Variant *v) {
    return run_scales(v, 1) <= MOST_HELD_SCALES ? run_scales(v, 1) : 0;
}

// The instructions that a warp issues for its 16 rows of a brick, which are 32 pairs in each lane.
// device/packed/unpack.h has the ways to unpack a pair.
static int unpacking_instructions(const Blueprint *b) {
    const Coding c = coding_from(b->variant.coding);
    const bool has_float_zeros = c.zero_dtype && !dtype_is_integer(c.zero_dtype);
    const bool scales_in_f32 = has_float_zeros || (b->a_dtype == TW_F16 && code_bits(c) == 8);
    const bool takes_one_fma = b->a_dtype == TW_BF16 && !c.zero_dtype;
    const bool is_ready = c.format == CODES_E2M1 && b->a_dtype == TW_BF16;
    const int each = scales_in_f32 ? 9 : codes_are_whole(c) ? 3 - takes_one_fma : is_ready ? 3 : 5;
    return 32 * each + 2 * code_bits(c) + 6 * brick_runs(c) + 64;
}

// Each of an SM's schedulers has one warp of every warpgroup, and so a quarter of every brick.
static void estimate_unpacking(Blueprint *b) {
    Variant *v = &b->variant;
    const int bricks = v->tile_m / BRICK_N * v->sets;
    v->step_traffic = bricks * (v->tile_n * BRICK_LAYERS * SWIZZLE_BYTES) + b->shared.stage_extras;
    v->step_clocks = bricks * BRICK_K / 16 * (int)max64(v->tile_n / 2, LEAST_WGMMA);
    v->step_instructions = bricks * unpacking_instructions(b);
}

static void estimate_step(Blueprint *b) {
    Variant *v = &b->variant;
    const int mma_n = v->tile_n * v->sets;
    // This counts products of 64 rows by one layer. Each is four wgmmas, of mma_n / 2 clocks each.
    // Limbs make six products of half a layer.
    const int mmas = v->tile_m / MMA_M * (v->limbs ? 3 : b->depth);
    v->step_traffic = mmas * (MMA_M + mma_n) * SWIZZLE_BYTES;
    v->step_clocks = 2 * mmas * mma_n;
    if (!v->promote)
        return;
    // The tensor cores sum fp8 with few bits, so a warpgroup promotes each run's sums: it adds them
    // to f32 sums of its own. Each column scale costs a load and two multiplications more.
    const int runs = v->scale_k > 0 ? v->step_k / v->scale_k : 1;
    const int scaling = 3 * (int)min64(run_scales(v, 1), mma_n / 4);
    v->step_instructions = runs * (v->tile_m / MMA_M) * (mma_n / 2 + scaling);
    v->step_waits = runs * b->bands;
}

static Refusal complete(const BlueprintSearch *search, const Choice *c, Blueprint *b) {
    Variant *v = &b->variant;
    Refusal refusal = set_tile(c, b);
    if (refusal)
        return refusal;
    // A band's 16 rows are spread over 32 lanes, so a thread has one sum for every two columns.
    const int band_sums = v->tile_n * v->sets / 2;
    const int sums = b->bands * band_sums;
    search_set_scales(search, SWIZZLE_BYTES / factor_size(v, 0), v);
    const int bricks = v->coding ? b->bands * v->sets : 0;
    const int unpacking =
        bricks * BRICK_REGISTERS + (bricks ? (int)max64(BATCH_REGISTERS, 8 * bricks) : 0);
    const int held = sums + (v->promote ? band_sums : 0) + held_scales(v) + unpacking;
    const int registers = deal_registers(held, b) - LOOP_REGISTERS;
    // The assembler, ptxas, also wants each wgmma to fit in the registers that a thread starts
    // with.
    if (held + 4 > registers || band_sums / side_factors(v, 0) + 28 > launch_registers(v))
        return "this tile's accumulators do not fit in the registers";
    refusal = ports_choose_slab(search, registers - sums, c->finishing, b);
    if (refusal)
        return refusal;

    b->shared.a = v->coding ? 0 : v->tile_m * SWIZZLE_BYTES;
    b->shared.b = staged_lines(v->tile_n, v->b_mn_major) * SWIZZLE_BYTES;
    const int layer = b->shared.a + side_factors(v, 1) * b->shared.b;
    // Each step costs a wait on a barrier, which weighs most if the step is small. Two layers in a
    // step halve those waits, and read longer runs of each line from DRAM.
    const bool thin =
        layer <= THIN_LAYER && search->call->k >= LONG_K && (!v->promote || v->scale_k > 0);
    b->depth = v->coding                     ? BRICK_LAYERS
               : v->limbs                    ? LIMB_LAYERS
               : search->schedule->depth > 0 ? search->schedule->depth
                                             : 1 + thin;
    v->step_k = b->depth / variant_growth(v) * SWIZZLE_BYTES / factor_size(v, 0);
    if (v->scale_k > 0)
        b->shared.stage_extras = v->step_k / v->scale_k *
                                 (int)round_up(run_scales(v, 0) + run_scales(v, 1), 2) * WORD_BYTES;
    if (v->coding)
        b->shared.stage_extras =
            v->tile_m / BRICK_N * v->sets * brick_bytes(coding_from(v->coding));
    (v->coding ? estimate_unpacking : estimate_step)(b);
    const int budget = shared_budget(search->task->gpu, c->ctas);
    refusal = shared_divide(search, budget, b->depth * layer, MOST_STAGES, c->finishing, b);
    return refusal || v->stages >= b->scale_warps ? refusal
                                                  : "with scales, this tile needs stages=2";
}

// A cluster's CTAs share their loads, which mostly pays only if each has a part of the result. But
// a few tokens may leave SMs idle, and then even a CTA with no part can load half of the weights.
static bool cluster_wanted(const BlueprintSearch *search, const Choice *c) {
    const Schedule *schedule = search->schedule;
    if (schedule->cluster > 0)
        return schedule->cluster == c->cluster_m * c->cluster_n &&
               setting_allows(schedule->cluster_m, c->cluster_m);
    const Call *call = search->call;
    if (c->cluster_m == 1 && c->cluster_n == 2 && min64(call->m, call->k) >= LONG_K)
        return true;
    return call->m > (int64_t)(c->cluster_m - 1) * c->tile_m &&
           call->n > (int64_t)(c->cluster_n - 1) * c->tile_n;
}

static void offer_choice(BlueprintSearch *search, const Blueprint *prepared, Choice c) {
    static const int CLUSTERS[][2] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}};
    const Schedule *schedule = search->schedule;
    if (!setting_allows(schedule->teams, c.teams) || !setting_allows(schedule->ctas, c.ctas) ||
        !search_wants(search, c.finishing))
        return;
    Blueprint b = *prepared;
    const Refusal refusal = complete(search, &c, &b);
    if (refusal) {
        search_offer(search, NULL, refusal);
        return;
    }
    // Few stages hide too little of a load's latency, so the menu has nothing with three or fewer,
    // unless they are long ones, of bricks or of limbs.
    const bool is_asked_for = schedule->tile_m > 0 || schedule->stages > 0 || schedule->ctas > 0;
    const bool has_enough = b.variant.stages > (b.variant.coding || b.variant.limbs ? 2 : 3);
    for (size_t i = 0; i < sizeof CLUSTERS / sizeof CLUSTERS[0] && (has_enough || is_asked_for);
         i++) {
        c.cluster_m = CLUSTERS[i][0];
        c.cluster_n = CLUSTERS[i][1];
        if (cluster_wanted(search, &c))
            search_offer(search, &b, set_cluster(&c, &b.variant));
    }
}

static void offer_tile(BlueprintSearch *search, const Blueprint *prepared, int tile_m, int tile_n) {
    Choice c = {.tile_m = tile_m, .tile_n = tile_n};
    for (c.teams = 1; c.teams <= 2; c.teams++)
        for (c.ctas = 1; c.ctas <= MOST_CTAS; c.ctas++)
            for (c.finishing = 0; c.finishing <= 1; c.finishing++)
                offer_choice(search, prepared, c);
}

// The SMs work through the tiles in waves, and a last wave with few tiles leaves most of them idle.
// Widths go in small steps, so that some width nearly fills it.
static int next_width(int width) {
    return width + (width < 32 ? 8 : 16);
}

static void offer_tiles(BlueprintSearch *search, const Blueprint *prepared) {
    if (search->schedule->tile_m > 0) {
        offer_tile(search, prepared, search->schedule->tile_m, search->schedule->tile_n);
        return;
    }
    // A tile wider than the result does no more work, but may be the first that is legal. So the
    // menu goes on to the next multiple of 64.
    const int64_t widest = min64(round_up(search->call->n, greater(BOX_SIDE, least_slab(search))),
                                 WIDEST_MMA / side_factors(&prepared->variant, 1));
    for (int rows = MMA_M; rows <= 4 * MMA_M && rows - MMA_M < search->call->m; rows += MMA_M)
        for (int width = 8; width <= widest; width = next_width(width))
            offer_tile(search, prepared, rows, width);
}

static void offer(BlueprintSearch *search) {
    if (search->schedule->family == FAMILY_ANY && search->task->gpu->capability != HOPPER)
        return;
    Blueprint prepared = search->base;
    const Refusal refusal = prepare(search, &prepared);
    if (refusal)
        search_offer(search, NULL, refusal);
    else
        offer_tiles(search, &prepared);
}

static void print_settings(const Variant *v, Text *schedule) {
    text_printf(schedule, ",cluster=%dx%d,teams=%d,ctas=%d", v->cluster_m, v->cluster_n, v->teams,
                v->ctas_per_sm);
}

const FamilyPlanner HOPPER_PLANNER = {offer, print_settings, .unroll_budget = WHOLE_UNROLL_BUDGET,
                                      .swaps_packed = true};
