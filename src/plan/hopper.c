// The Hopper kernel's blueprints: its menu of tiles, and what makes one legal.
#include "plan/gpus.h"
#include "plan/search.h"

enum {
    WIDEST_MMA = 256,
    MOST_STAGES = 16,
    MOST_CTAS = 2,
    FEW_SUMS = 64,
    THIN_LAYER = 10 * 1024, // bytes
    LONG_K = 2048,
    LOOP_REGISTERS = 24, // that a consumer needs beside its accumulators and its epilogue's
    LONE_PROMOTION = 130 // clocks, for the tensor cores to drain and fill again
};

typedef struct {
    int tile_m;
    int tile_n;
    int teams;
    int cluster_m;
    int cluster_n;
    int ctas;
    int finishing;
} Choice;

// wgmma transposes only 16-bit operands. Those are read, or else repacked, as they lie.
static bool choose_major(const BlueprintSearch *search, int operand) {
    const Lines along_k = factor_lines(search->call, operand, false);
    const Lines across_k = factor_lines(search->call, operand, true);
    if (along_k.size != 2 || search->call->k == 0 || tma_can_read(search->call, &along_k))
        return false;
    return tma_can_read(search->call, &across_k) || across_k.element_stride == 1;
}

static Refusal prepare(const BlueprintSearch *search, Blueprint *b) {
    Variant *v = &b->variant;
    if (search->task->gpu->capability != HOPPER)
        return "kernel=hopper needs sm_90a";
    if (b->a_dtype == TW_F64 || (b->a_dtype == TW_F32 && !v->tf32))
        return "the Hopper kernel has no f64, and takes f32 only with precision tf32";
    if (search->schedule->warps > 0 || search->schedule->groups > 1)
        return "warps and groups are settings of the portable kernel";
    if (search->schedule->ctas > MOST_CTAS)
        return "the Hopper kernel has ctas=1 or ctas=2";
    if (search->task->any_layout)
        return "the Hopper kernel needs aligned operands or a workspace";
    v->a_mn_major = choose_major(search, 0);
    v->b_mn_major = choose_major(search, 1);
    for (int i = 0; i <= v->sets && search->call->k > 0; i++) {
        const Lines lines = factor_lines(search->call, i, factor_is_mn_major(v, i));
        v->repacks |= !tma_can_read(search->call, &lines);
    }
    v->promote = dtype_is_fp8((tw_dtype)b->a_dtype) && !search->task->fast_accum;
    b->interleaved_warps = WARPGROUP_WARPS;
    return ports_route(search, b);
}

static Refusal set_tile(const Choice *c, Blueprint *b) {
    Variant *v = &b->variant;
    const int mma_n = c->tile_n * v->sets;
    if (c->tile_m % MMA_M != 0 || c->tile_m > 4 * MMA_M || c->tile_n % 8 != 0 || mma_n > WIDEST_MMA)
        return "a Hopper tile has 64, 128, 192 or 256 rows, and a multiple of 8 columns up to 256 "
               "(128 with acc2)";
    if (b->a_dtype == TW_S8 && mma_n > 24 && mma_n % 16 != 0)
        return "an s8 tile wider than 24 must be a multiple of 16 wide";
    if (v->b_mn_major && v->sets > 1 && c->tile_n % BOX_SIDE != 0)
        return "with acc2 and this layout of B, the tile must be 64 or 128 wide";
    // A team of ping-pong is one warpgroup. A lone team is up to three, with equal shares.
    const int bands = c->tile_m / MMA_M;
    const int warpgroups = c->teams > 1 ? 1 : bands == 4 ? 2 : bands;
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
    // Each CTA's share of B must be whole periods of the swizzle.
    const bool divides = v->b_mn_major || c->tile_n % (8 * c->cluster_m) == 0;
    return divides ? NULL : "the tile's width must be a multiple of 8 for each row of the cluster";
}

// Each quarter of an SM has 512 registers for each lane, to share among its warps.
static int launch_registers(const Variant *v) {
    const int64_t warps = ceil_div((int64_t)v->threads / WARP_SIZE * v->ctas_per_sm, 4);
    return (int)min64(512 / warps / 8 * 8, 255);
}

// Returns a consumer's registers. Where it needs many, the producer is a whole warpgroup, so that
// it can hand most of its own over. Otherwise what is left lets a neighbouring kernel overlap this
// one.
static int deal_registers(int sums, Blueprint *b) {
    Variant *v = &b->variant;
    const int warpgroups = v->teams * v->tile_warps / WARPGROUP_WARPS;
    if (warpgroups == 1 || v->ctas_per_sm > 1 || sums <= FEW_SUMS) {
        v->threads = (warpgroups * WARPGROUP_WARPS + 1) * WARP_SIZE;
        return launch_registers(v);
    }
    v->threads = (warpgroups + 1) * WARPGROUP_WARPS * WARP_SIZE;
    b->producer_registers = warpgroups == 3 ? 32 : sums >= 176 ? 24 : 40;
    b->consumer_registers = warpgroups == 3 ? 160 : sums >= 176 ? 240 : 232;
    return b->consumer_registers;
}

static void estimate_step(Blueprint *b) {
    Variant *v = &b->variant;
    const int mma_n = v->tile_n * v->sets;
    const int mmas = v->tile_m / MMA_M * b->depth; // of a line each
    v->step_traffic = mmas * (MMA_M + mma_n) * SWIZZLE_BYTES;
    v->step_clocks = 2 * mmas * mma_n;
    // A promoting warpgroup leaves the tensor cores while it adds. Another can fill most of that.
    if (v->promote)
        v->step_clocks += v->tile_warps > WARPGROUP_WARPS ? v->step_clocks / 8
                                                          : v->step_clocks / 2 + LONE_PROMOTION;
}

static Refusal complete(const BlueprintSearch *search, const Choice *c, Blueprint *b) {
    Variant *v = &b->variant;
    Refusal refusal = set_tile(c, b);
    if (refusal)
        return refusal;
    const int band_sums = v->tile_n * v->sets / 2;
    const int sums = b->bands * band_sums;
    const int held = sums + (v->promote ? band_sums : 0);
    const int registers = deal_registers(held, b) - LOOP_REGISTERS;
    // ptxas also wants each instruction to fit in the registers that the kernel starts with.
    if (held + 8 > registers || band_sums + 28 > launch_registers(v))
        return "this tile's accumulators do not fit in the registers";
    refusal = ports_choose_slab(search, registers - sums, c->finishing, b);
    if (refusal)
        return refusal;

    b->shared.a = v->tile_m * SWIZZLE_BYTES;
    b->shared.b = staged_lines(v->tile_n, v->b_mn_major) * SWIZZLE_BYTES;
    const int layer = b->shared.a + v->sets * b->shared.b;
    // Two thin layers in a step halve the barriers, and read longer runs of each line from DRAM.
    const bool thin = layer <= THIN_LAYER && search->call->k >= LONG_K && !v->promote;
    b->depth = search->schedule->depth > 0 ? search->schedule->depth : 1 + thin;
    v->step_k = b->depth * SWIZZLE_BYTES / factor_size(v, 0);
    estimate_step(b);
    const int budget = shared_budget(search->task->gpu, c->ctas);
    return shared_divide(search, budget, b->depth * layer, MOST_STAGES, c->finishing, b);
}

// A cluster pays only where each of its CTAs has a tile.
static bool cluster_wanted(const BlueprintSearch *search, const Choice *c) {
    const Schedule *schedule = search->schedule;
    if (schedule->cluster > 0)
        return schedule->cluster == c->cluster_m * c->cluster_n &&
               setting_allows(schedule->cluster_m, c->cluster_m);
    return search->call->m > (int64_t)(c->cluster_m - 1) * c->tile_m &&
           search->call->n > (int64_t)(c->cluster_n - 1) * c->tile_n;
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
    const bool is_asked_for = schedule->tile_m > 0 || schedule->stages > 0 || schedule->ctas > 0;
    for (size_t i = 0;
         i < sizeof CLUSTERS / sizeof CLUSTERS[0] && (b.variant.stages > 3 || is_asked_for); i++) {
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

// Widths go in small steps, so that some tile fills the last wave.
static int next_width(int width) {
    return width + (width < 32 ? 8 : 16);
}

static void offer_tiles(BlueprintSearch *search, const Blueprint *prepared) {
    if (search->schedule->tile_m > 0) {
        offer_tile(search, prepared, search->schedule->tile_m, search->schedule->tile_n);
        return;
    }
    // Past the first tile that covers the matrix, wider ones help only to stay legal.
    const int64_t widest =
        min64(round_up(search->call->n, BOX_SIDE), WIDEST_MMA / prepared->variant.sets);
    for (int rows = MMA_M; rows <= 4 * MMA_M && rows - MMA_M < search->call->m; rows += MMA_M)
        for (int width = 8; width <= widest; width = next_width(width))
            offer_tile(search, prepared, rows, width);
}

// A few rows fill little of a 64-row stage, and so keep few bytes in flight. As columns they take
// only the room that they need.
static bool is_better_swapped(const BlueprintSearch *search) {
    const Schedule *schedule = search->schedule;
    const Variant *v = &search->base.variant;
    const bool is_open = schedule->swap == 0 && schedule->tile_m == 0 && schedule->cluster == 0;
    return is_open && !v->swapped && v->sets == 1 && !variant_reduces(v) &&
           search->call->m <= MMA_M / 2 && search->call->n > MMA_M;
}

static void offer(BlueprintSearch *search) {
    if (search->schedule->family == FAMILY_ANY && search->task->gpu->capability != HOPPER)
        return;
    Blueprint prepared = search->base;
    const Refusal refusal = prepare(search, &prepared);
    if (refusal)
        search_offer(search, NULL, refusal);
    else if (!is_better_swapped(search))
        offer_tiles(search, &prepared);
}

static void print_settings(const Variant *v, Text *schedule) {
    text_printf(schedule, ",cluster=%dx%d,teams=%d,ctas=%d", v->cluster_m, v->cluster_n, v->teams,
                v->ctas_per_sm);
}

const FamilyPlanner HOPPER_PLANNER = {offer, print_settings, .unroll_budget = WHOLE_UNROLL_BUDGET};
