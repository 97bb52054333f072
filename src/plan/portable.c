// The portable kernel's blueprints: its menu of tiles, and what makes one legal. In that kernel
// every warp both copies factors to shared memory, with cp.async, and multiplies them, with
// mma.sync. True f32 has no tensor-core instruction, and uses FMA, the ordinary multiply-add.
#include "plan/gpus.h"
#include "plan/micro.h"
#include "plan/search.h"

enum {
    FEWEST_STAGES = 3,   // The stages that a step's length must leave room for.
    MOST_STAGES = 6,     // The most stages, unless a schedule asks for more.
    MOST_CTAS = 4,       // The most CTAs on an SM, unless a schedule asks for more.
    FEW_WARPS = 4,       // Up to this many warps are doubled, if they have much to relay.
    FEWEST_SPLITS = 4,   // The fewest warp splits that DEEP_MENU is offered with.
    MOST_SPLITS = 8,     // The most warp splits that DEEP_MENU is offered with.
    MOST_DEEP_WAVES = 4, // The most tiles on each SM for which DEEP_MENU is offered.
    LONE_BYTES = 3072,   // In a large batch, one warp may take a matrix whose sums fit in this.
    SLOT_BYTES = 2048,   // The shared memory that a warp's epilogue is likely to want.
    LOOP_REGISTERS = 56, // What a thread needs beside its sums and fragments.
    COPY_REGISTERS = 32, // What a thread needs to copy 8- or 16-bit elements of any strides.
    MOST_RELAYED = 64,   // The most registers for elements on their way to shared memory.
    MANY_SUMS = 64,      // From this many registers of sums in a thread, a tile is large.
    STEP_OVERHEAD = 100, // The clocks that a step takes, however small it is.
    SCALE_WAIT = 300,    // The clocks that a load of scales from L2 takes.
    SHARED_RATE = 128    // The bytes that shared memory moves in a clock.
};

typedef struct {
    int rows;
    int columns;
} Sides;

static const Sides MENU[] = {{128, 256}, {128, 128}, {128, 64}, {64, 128}, {64, 64},  {128, 32},
                             {32, 128},  {64, 32},   {32, 64},  {32, 32},  {128, 16}, {16, 128},
                             {64, 16},   {16, 64},   {64, 8},   {32, 16},  {16, 32}};
// Tiles for a small result with a long K. Each warp is then a warp split: it computes the whole
// tile for its own part of every step.
static const Sides DEEP_MENU[] = {{32, 32}, {32, 16}, {16, 32}, {32, 8}, {16, 16}, {16, 8}};

// ---- Factors ----

static bool is_aligned(const BlueprintSearch *search, int operand, bool mn_major) {
    const Lines lines = factor_lines(search->call, operand, mn_major);
    return lines_are_aligned(search->call, &lines, VECTOR_BYTES);
}

// Whether to stage a factor MN-major. A stage's lines run the way that the factor's do in memory,
// so that they can be copied in long pieces.
static bool choose_major(const BlueprintSearch *search, int operand) {
    const View *view = call_factor(search->call, operand);
    if (search->call->k == 0 || view->info.rows == DIM_SOURCE || view->info.coding ||
        is_aligned(search, operand, false))
        return false;
    return is_aligned(search, operand, true) || view_runs_across_k(view);
}

// Chooses a factor's Variant.factor_align. The more alignment a kernel may assume, the more bytes
// each of its copies moves.
static int choose_align(const BlueprintSearch *search, int operand, bool mn_major) {
    const Lines lines = factor_lines(search->call, operand, mn_major);
    if (search->task->any_layout || lines.view->info.coding)
        return 0;
    if (search->call->k == 0 || lines_are_whole(search->call, &lines, VECTOR_BYTES))
        return VECTOR_BYTES;
    // If lines start aligned and only their ends are not, assuming nothing is quicker than assuming
    // a small alignment: the kernel then checks as it runs, and copies all but the ends as vectors.
    // Gathered lines are likewise copied as vectors or as elements, and in no other way.
    if (!lines_are_contiguous(&lines) || lines.view->info.rows == DIM_SOURCE ||
        (lines.count > 1 && is_aligned(search, operand, mn_major)))
        return 0;
    for (int align = search->is_odd ? WORD_BYTES : VECTOR_BYTES / 2; align >= WORD_BYTES;
         align /= 2)
        if (lines_are_whole(search->call, &lines, align))
            return align;
    return lines.size;
}

static Refusal prepare(const BlueprintSearch *search, Blueprint *b) {
    Variant *v = &b->variant;
    if (search->schedule->cluster > 1 || search->schedule->teams > 1)
        return "the portable kernel has no clusters, and only one team";
    if (search->schedule->groups > MOST_WARPS)
        return "the portable kernel has at most 32 groups";
    if (search->schedule->groups > 1 && search->task->batch_invariant)
        return "groups would change the order of a sum, which batch_invariant forbids";
    if (search->schedule->groups > 1 && (call_is_scaled(search->call) || v->coding))
        return "the portable kernel takes scales and packed weights only with groups=1";
    if (v->coding && search->schedule->depth % 2 != 0)
        return "with packed weights, the portable kernel has depth=2 or depth=4";
    v->a_mn_major = choose_major(search, 0);
    v->b_mn_major = choose_major(search, 1);
    v->factor_align[0] = choose_align(search, 0, v->a_mn_major);
    v->factor_align[1] = choose_align(search, 1, v->b_mn_major);
    if (v->sets > 1)
        v->factor_align[1] = (int)min64(v->factor_align[1], choose_align(search, 2, v->b_mn_major));
    // Odd sizes share a kernel that assumes the same of both factors.
    const int least = (int)min64(v->factor_align[0], v->factor_align[1]);
    if (search->is_odd && least > 0)
        v->factor_align[0] = v->factor_align[1] = least;
    b->interleaved_warps = 1;
    return NULL;
}

// ---- Time ----

// From Hopper until sm_120, only newer instructions reach the fp8 tensor cores, and mma.sync
// converts fp8 to f16 first.
static bool converts_fp8(const Gpu *gpu, const Micro *micro) {
    return dtype_is_fp8(micro->a_dtype) && gpu->capability >= HOPPER && gpu->capability < 120;
}

// The multiply-adds in a clock that one SM reaches with mma.sync, or with FMA. On Hopper, mma.sync
// gets only 63% of the tensor cores' rate. Where an SM can do 128 FMAs in a clock, loads and
// conflicts between registers take 15% of the turns.
static double macs_per_clock(const Gpu *gpu, const Micro *micro) {
    const bool is_hopper = gpu->capability == HOPPER;
    const bool is_datacentre = gpu->capability == 80 || is_hopper || gpu->capability == 100;
    if (micro->a_dtype == TW_F64)
        return is_hopper ? 128 : is_datacentre ? 64 : 2;
    if (!micro_uses_tensor_cores(micro))
        return gpu->capability == 80 ? 64 : 128 * 0.85;
    const double of_16_bits = gpu->macs_per_clock * (is_hopper ? 0.63 : 1);
    if (converts_fp8(gpu, micro))
        return of_16_bits / 2;
    return of_16_bits * 2 / dtype_size(micro->a_dtype);
}

static void estimate_step(const Gpu *gpu, const Micro *micro, const SharedMap *map, Variant *v) {
    const double macs = (double)v->tile_m * v->tile_n * v->sets * v->step_k;
    const int warps = v->threads / WARP_SIZE;
    // Each of an SM's four schedulers has a quarter of its arithmetic, and needs a warp to use it.
    const double busy_schedulers = warps < 4 ? warps / 4.0 : 1;
    const int multiplying = (int)(macs / macs_per_clock(gpu, micro) / busy_schedulers);
    const int reading = micro_load_clocks(micro) * v->step_k / micro_slice_k(micro) * v->tile_warps;
    const int copying = (map->a + v->sets * map->b) / SHARED_RATE;
    // The same warps multiply, read and copy, so those overlap only in part.
    const int moving = reading + copying;
    v->step_clocks = (int)(max64(multiplying, moving) + min64(multiplying, moving) / 3);
    v->step_clocks += STEP_OVERHEAD;
    // Scales take two more instructions for each sum in each slice, and a wait for their loads.
    if (v->scale_k > 0)
        v->step_clocks += (int)(macs / micro_slice_k(micro) / (2 * WARP_SIZE)) +
                          v->step_k / v->scale_k * SCALE_WAIT;
    // Each pair of packed weights takes about eight instructions, and each step waits for them.
    if (v->coding)
        v->step_clocks += v->tile_n * v->sets * v->step_k / WARP_SIZE + SCALE_WAIT;
    v->step_traffic = reading * SHARED_RATE;
}

// mma.sync and wgmma give the same bits, except for fp8 and with scales. So on Hopper,
// batch_invariant keeps those to wgmma, unless the schedule names a kernel.
static bool would_change_bits(const BlueprintSearch *search) {
    const Variant *v = &search->base.variant;
    const bool scales_on_tensor_cores =
        call_is_scaled(search->call) && (factor_size(v, 0) < 4 || v->tf32);
    return search->task->batch_invariant && search->task->gpu->capability == HOPPER &&
           search->schedule->family == 0 && search->call->ragged != RAGGED_K &&
           (dtype_is_fp8((tw_dtype)search->base.a_dtype) || scales_on_tensor_cores);
}

// ---- Space ----

// The bytes of K that one warp split takes in a step. FMA is slower than the tensor cores, so half
// as many make its step long enough.
static int step_bytes(const Micro *micro, int depth) {
    return depth * (micro_uses_tensor_cores(micro) ? 64 : 32);
}

// A factor that cp.async cannot copy is relayed through registers. That takes one register for each
// element that a thread copies in a step.
static int relay_registers(const Micro *micro, const Variant *v, int depth) {
    const int extent =
        variant_relays(v, 0) * micro->tile_m + variant_relays(v, 1) * micro->tile_n * micro->sets;
    return extent * step_bytes(micro, depth) / factor_size(v, 0) / (micro_warps(micro) * WARP_SIZE);
}

static int other_registers(const Variant *v) {
    const bool gathers =
        factor_size(v, 0) < WORD_BYTES && min64(v->factor_align[0], v->factor_align[1]) == 0;
    return LOOP_REGISTERS + (gathers ? COPY_REGISTERS : 0);
}

// With scales, a thread holds each slice's sums apart, and a scale for each of its rows and
// columns.
static int scale_registers(const Micro *micro, const Variant *v) {
    const int lines =
        micro->tile_m / micro->warps_m / 8 + micro->tile_n / micro->warps_n * micro->sets / 4;
    return factor_scale_port(v, 0) || factor_scale_port(v, 1)
               ? micro_sum_registers(micro) / 2 + lines
               : 0;
}

static int loop_registers(const Micro *micro, const Blueprint *b) {
    return micro_registers(micro) + other_registers(&b->variant) +
           scale_registers(micro, &b->variant) + relay_registers(micro, &b->variant, b->depth);
}

// More stages help only if more steps can be on their way at once, and a relayed factor has just
// one. Warp splits make a step so long that a few stages are enough.
static int most_stages(const Variant *v) {
    const int relays = variant_relays(v, 0) + variant_relays(v, 1);
    if (relays == 2 || v->warp_splits > FEWEST_SPLITS)
        return 2;
    return relays == 1 || v->warp_splits > 1 || v->coding ? FEWEST_STAGES : MOST_STAGES;
}

static bool stages_fit(const BlueprintSearch *search, const Micro *micro, const Variant *v,
                       int depth, int ctas) {
    const int stages = search->schedule->stages > 0 ? search->schedule->stages
                                                    : (int)min64(FEWEST_STAGES, most_stages(v));
    const int stage_bytes =
        (micro->tile_m + micro->sets * micro->tile_n) * step_bytes(micro, depth) * v->warp_splits;
    return stages * stage_bytes + micro_warps(micro) * SLOT_BYTES <=
           shared_budget(search->task->gpu, ctas);
}

static int choose_depth(const BlueprintSearch *search, const Micro *micro, const Variant *v) {
    if (search->schedule->depth > 0)
        return search->schedule->depth;
    if (v->coding)
        return stages_fit(search, micro, v, 4, 2) && relay_registers(micro, v, 4) <= MOST_RELAYED
                   ? 4
                   : 2;
    if (v->warp_splits > 1)
        return SWIZZLE_BYTES / step_bytes(micro, 1);
    if (!search->task->any_size && search->call->k * factor_size(v, 0) <= step_bytes(micro, 1))
        return 1;
    // Converting fp8 to f16 takes registers. With a large tile and a longer step they run out, and
    // the compiler spills values to memory.
    if (converts_fp8(search->task->gpu, micro) && micro_sum_registers(micro) >= MANY_SUMS)
        return 1;
    const int ctas = (int)max64(search->schedule->ctas, 1);
    return stages_fit(search, micro, v, 2, ctas) && relay_registers(micro, v, 2) <= MOST_RELAYED
               ? 2
               : 1;
}

// Takes as many CTAs as fit on an SM, since one can multiply while another waits at a barrier or
// runs its epilogue.
static int choose_ctas(const BlueprintSearch *search, const Micro *micro, const Blueprint *b) {
    const Variant *v = &b->variant;
    if (search->schedule->ctas > 0)
        return search->schedule->ctas;
    int ctas = v->threads == WARP_SIZE ? MOST_LONE_WARPS : MOST_CTAS;
    while (ctas > 1 &&
           (loop_registers(micro, b) > registers_for_warps(ctas * v->threads / WARP_SIZE) ||
            !stages_fit(search, micro, v, b->depth, ctas)))
        ctas--;
    return ctas;
}

static void choose_warps(Micro *micro, const Variant *v) {
    const bool is_least = micro->tile_m == BLOCK_M && micro->tile_n <= BLOCK_M;
    if (v->warp_splits > 1 || v->tile_warps == 1 || is_least)
        return;
    micro_choose_warps(micro, other_registers(v));
    if (micro_warps(micro) <= FEW_WARPS && relay_registers(micro, v, 2) > MOST_RELAYED * 3 / 4)
        micro_arrange(micro, 2 * micro_warps(micro));
}

static Refusal set_tile(const BlueprintSearch *search, Micro *micro, Blueprint *b) {
    Variant *v = &b->variant;
    if (!micro_is_whole(micro) || max64(micro->tile_m, micro->tile_n) > LARGEST_SIDE)
        return "a portable tile has a multiple of 16 rows and of 8 columns (16 with some 8-bit "
               "operands, or a whole block of them), and up to 512 of each";
    if (search->schedule->warps == 0)
        choose_warps(micro, v);
    else if (!micro_arrange(micro, search->schedule->warps))
        return "these warps cannot share the tile equally, in multiples of 16 rows by 8 columns";
    v->tile_m = micro->tile_m;
    v->tile_n = micro->tile_n;
    v->tile_warps = micro_warps(micro);
    v->threads = v->warp_splits * v->tile_warps * WARP_SIZE;
    v->warp_n = micro->tile_n / micro->warps_n;
    b->bands = micro->tile_m / micro->warps_m / BLOCK_M;
    b->depth = choose_depth(search, micro, v);
    if (v->warp_splits > 1 && step_bytes(micro, b->depth) % SWIZZLE_BYTES != 0)
        return "with groups, the depth must be 2 or 4 (4 for true f32)";
    if (v->warp_splits > 1 && search->schedule->tile_m == 0 &&
        relay_registers(micro, v, b->depth) > MOST_RELAYED)
        return "a step of this tile does not fit in the registers";
    // If a step is too much to relay, the kernel assumes no alignment, and copies a little at a
    // time.
    for (int i = 0; i < 2 && relay_registers(micro, v, b->depth) > MOST_RELAYED; i++)
        v->factor_align[i] = variant_relays(v, i) ? 0 : v->factor_align[i];
    v->step_k = micro->tile_k = v->warp_splits * step_bytes(micro, b->depth) / factor_size(v, 0);
    search_set_scales(search, v->step_k & -v->step_k, v);
    v->ctas_per_sm = choose_ctas(search, micro, b);
    return NULL;
}

static Refusal complete(const BlueprintSearch *search, Micro *micro, bool finishing, Blueprint *b) {
    Variant *v = &b->variant;
    Refusal refusal = ports_route(search, b);
    if (!refusal)
        refusal = set_tile(search, micro, b);
    if (refusal)
        return refusal;
    const int warps = v->ctas_per_sm * v->threads / WARP_SIZE;
    if (warps > MOST_WARPS)
        return "the portable kernel has at most 32 warps on an SM";
    // A tile that the user asked for need only hold its sums and fragments. The rest may spill to
    // memory, which is slow but right.
    const int registers = registers_for_warps(warps);
    const int sums = micro_sum_registers(micro);
    const int needed = search->schedule->tile_m > 0 ? sums + micro_fragment_registers(micro)
                                                    : loop_registers(micro, b);
    // Wide blocks may leave no smaller share for a warp than one that spills.
    const bool is_least = b->bands == 1 && v->warp_n == search->program->signature.reduced_columns;
    if (needed > registers && !(is_least && registers == MOST_REGISTERS))
        return "this tile's accumulators do not fit in the registers";
    refusal = ports_choose_slab(search, registers - sums - LOOP_REGISTERS, finishing, b);
    if (refusal)
        return refusal;

    // The warp splits add up their sums through shared memory, but the first keeps its own in
    // registers.
    b->shared.sum_tiles = v->warp_splits - 1;
    b->shared.a = v->tile_m * v->step_k * factor_size(v, 0);
    b->shared.b = v->tile_n * v->step_k * factor_size(v, 1);
    const int stage_bytes = b->shared.a + v->sets * b->shared.b;
    estimate_step(search->task->gpu, micro, &b->shared, v);
    // choose_ctas() only guessed what the epilogue and a table of groups take.
    for (;; v->ctas_per_sm /= 2) {
        const int budget = shared_budget(search->task->gpu, v->ctas_per_sm);
        refusal = shared_divide(search, budget, stage_bytes, most_stages(v), finishing, b);
        if (!refusal || search->schedule->ctas > 0 || v->ctas_per_sm <= MOST_CTAS)
            return refusal;
    }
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

static void offer_tile(BlueprintSearch *search, const Blueprint *prepared, Sides tile,
                       int warp_splits) {
    for (int finishing = 0; finishing < 2; finishing++) {
        if (!search_wants(search, finishing))
            continue;
        Blueprint b = *prepared;
        b.variant.warp_splits = warp_splits;
        Micro micro = portable_micro(&b);
        micro.tile_m = tile.rows;
        micro.tile_n = tile.columns;
        micro.slab_n = least_slab(search);
        const Refusal refusal = complete(search, &micro, finishing, &b);
        search_offer(search, &b, refusal);
    }
}

// Warp splits are for a result with few tiles, and a K long enough to give most of them work.
static bool splits_wanted(const BlueprintSearch *search, Sides tile, int warp_splits) {
    const Call *call = search->call;
    const double tiles = (double)call_batches(call) * (double)ceil_div(call->m, tile.rows) *
                         (double)ceil_div(call->n, tile.columns);
    return !search->task->batch_invariant && !call_is_scaled(call) && !call_coding(call) &&
           tiles <= MOST_DEEP_WAVES * search->task->gpu->sms &&
           call->k > warp_splits * SWIZZLE_BYTES / factor_size(&search->base.variant, 0) / 2;
}

// Whether to leave out MENU. If the Hopper kernel can read the factors where they lie, this kernel
// beats it only with warp splits, or where K is shorter than the 128 bytes of a Hopper layer.
static bool is_outclassed(const BlueprintSearch *search) {
    const bool is_short = search->call->k * factor_size(&search->base.variant, 0) < SWIZZLE_BYTES;
    return search->offered_in_place && (search->task->any_size || !is_short);
}

// f64 is so slow that padding a few dozen rows to 128 costs much, and with several smaller tiles
// each would read all of B. So this offers one that is just as tall as the result, or as wide.
static void offer_fitted_tiles(BlueprintSearch *search, const Blueprint *prepared) {
    const int64_t sizes[] = {search->call->m, search->call->n};
    for (int i = 0; i < 2; i++) {
        const int side = (int)round_up(min64(sizes[i], 128), BLOCK_M);
        if (side & (side - 1))
            offer_tile(search, prepared, i == 0 ? (Sides){side, 128} : (Sides){128, side}, 1);
    }
}

// In a large batch of tiny matrices, nearly all of a matrix's time is spent waiting, or on padding.
// So each warp is a CTA with a tile that just holds one, and an SM works on many at once.
static void offer_lone_warp(BlueprintSearch *search, const Blueprint *prepared) {
    const Call *call = search->call;
    const Micro micro = portable_micro(prepared);
    const int64_t rows = round_up(max64(call->m, 1), BLOCK_M);
    const int64_t columns = round_up(max64(call->n, 1), micro_column_step(&micro));
    const int most_sums = LONE_BYTES / prepared->variant.sum_size;
    if (rows > most_sums / columns || call_batches(call) <= search->task->gpu->sms)
        return;
    Blueprint b = *prepared;
    b.variant.tile_warps = 1;
    offer_tile(search, &b, (Sides){(int)rows, (int)columns}, 1);
}

static void offer_menus(BlueprintSearch *search, const Blueprint *prepared) {
    const int asked = search->schedule->groups;
    for (size_t i = 0; i < sizeof MENU / sizeof *MENU && asked <= 1 && !is_outclassed(search); i++)
        offer_tile(search, prepared, MENU[i], 1);
    if (search->base.a_dtype == TW_F64 && asked <= 1)
        offer_fitted_tiles(search, prepared);
    if (asked <= 1)
        offer_lone_warp(search, prepared);
    for (size_t i = 0; i < sizeof DEEP_MENU / sizeof *DEEP_MENU; i++) {
        if (asked > 1)
            offer_tile(search, prepared, DEEP_MENU[i], asked);
        for (int warp_splits = FEWEST_SPLITS; asked == 0 && warp_splits <= MOST_SPLITS;
             warp_splits *= 2)
            if (splits_wanted(search, DEEP_MENU[i], warp_splits))
                offer_tile(search, prepared, DEEP_MENU[i], warp_splits);
    }
}

static void offer_tiles(BlueprintSearch *search, const Blueprint *prepared) {
    const Schedule *schedule = search->schedule;
    if (schedule->tile_m == 0)
        offer_menus(search, prepared);
    else if (!search->offered_in_place)
        offer_tile(search, prepared, (Sides){schedule->tile_m, schedule->tile_n},
                   (int)max64(schedule->groups, 1));
}

// Unaligned lines are copied to a stage in small pieces, and each copy takes an instruction's turn
// from the FMAs, for every tile that reads the line. So it may pay to align the lines first, once.
static bool might_repack(const BlueprintSearch *search, const Variant *v) {
    return min64(v->factor_align[0], v->factor_align[1]) < VECTOR_BYTES && !v->ragged &&
           !v->extra_ports[TENSOR_ROWS] && !search->task->any_layout;
}

static void offer(BlueprintSearch *search) {
    const Schedule *schedule = search->schedule;
    // The menu has both tall and wide tiles, so a swap gains little unless it makes the result's
    // rows contiguous, and so quick to store. A swap that scatters them is left out. But FMA is so
    // slow that stores hardly count, and is quickest with A along K and B across it.
    const Call *call = search->call;
    const View *out = call_output(call, 0);
    const bool rows_are_scattered = call->n > 1 && out->col != 1 && out->row == 1;
    const bool is_fma = variant_uses_fma(&search->base.variant);
    const bool suits_fma = is_fma && !view_runs_across_k(call_factor(call, 0)) &&
                           view_runs_across_k(call_factor(call, 1));
    if (search->base.variant.swapped && schedule->swap == 0 && rows_are_scattered && !suits_fma)
        return;
    Blueprint prepared = search->base;
    const Refusal refusal = would_change_bits(search)
                                ? "batch_invariant with fp8 or scales needs the Hopper kernel"
                                : prepare(search, &prepared);
    if (refusal) {
        search_offer(search, NULL, refusal);
        return;
    }
    offer_tiles(search, &prepared);
    Variant *v = &prepared.variant;
    if (is_fma && might_repack(search, v)) {
        v->repacks = 1;
        v->factor_align[0] = v->factor_align[1] = VECTOR_BYTES;
        offer_tiles(search, &prepared);
    }
}

static void print_settings(const Variant *v, Text *schedule) {
    text_printf(schedule, ",warps=%d", v->tile_warps);
    if (v->warp_splits > 1)
        text_printf(schedule, ",groups=%d", v->warp_splits);
}

// Its main loop is long, and leaves less of a second's compile for the epilogue.
const FamilyPlanner PORTABLE_PLANNER = {offer, print_settings,
                                        .unroll_budget = WHOLE_UNROLL_BUDGET / 4};
