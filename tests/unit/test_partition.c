// Walks the device's scheduler over the tactics that the host offers, as every unit would.
#include "tests/unit/planning.h"

#include <stdio.h>

enum { TRIALS = 1500, MOST_WALKED_STEPS = 30000, BLUEPRINTS_PER_SAMPLE = 40 };

// A piece's partial sum, in the workspace.
typedef struct {
    u32 tile;
    u32 steps; // 0 until it is published
    bool taken;
} Slot;

typedef struct {
    const Gpu *gpu;
    const Variant *variant;
    Workload work;
    Limits limits;
    Partition partition;
    unsigned char *loads; // of each step of each tile
    unsigned char *epilogues;
    Slot *slots;
    char label[256];
    // What the trials have reached, so that a change in the planner cannot leave them hollow.
    struct {
        int whole, stream_k, owned, finished, rotated, lapped, tight, one_for_each;
    } seen;
} Walk;

#define CHECK(condition) REQUIRE(condition, "%s fails for %s", #condition, w->label)

static void publish(Walk *w, const Work *work) {
    CHECK(work->piece < w->partition.pieces.value && w->slots[work->piece].steps == 0);
    w->slots[work->piece] = (Slot){work->tile, work->end_step - work->first_step, false};
}

static u32 take(Walk *w, u32 piece, u32 tile) {
    CHECK(piece < w->partition.pieces.value);
    Slot *slot = &w->slots[piece];
    CHECK(slot->steps > 0 && slot->tile == tile && !slot->taken);
    slot->taken = true;
    return slot->steps;
}

// As fixup.h does. Units are walked in order, so a sum that is there came from an earlier one.
static void collect(Walk *w, const Work *work) {
    u32 piece = work->piece - 1;
    u32 steps = take(w, piece, work->tile);
    while (piece_starts_inside(&w->partition, piece, work))
        steps += take(w, --piece, work->tile);
    CHECK(steps == work->first_step);
}

static void walk_unit(Walk *w, u32 unit) {
    const Partition *p = &w->partition;
    const u32 steps = p->steps.value;
    bool has_waited = false;
    int turns = 0;
    Cursor cursor = first_work(p, unit);
    for (Work work; next_work(p, &cursor, &work); turns++) {
        CHECK(work.tile < p->tiles && work.first_step < work.end_step && work.end_step <= steps);
        for (u32 step = work.first_step; step < work.end_step; step++) {
            const u32 loaded = rotated_step(p, &work, step);
            CHECK(loaded < steps && w->loads[work.tile * steps + loaded]++ == 0);
        }
        w->seen.rotated += work.rotation > 0;
        const bool is_owner = work.end_step == steps && w->variant->fixup == FIXUP_OWNER;
        if (work.end_step - work.first_step == steps) {
            w->epilogues[work.tile]++;
        } else if (is_owner) {
            collect(w, &work);
            has_waited = true;
            w->epilogues[work.tile]++;
            w->seen.owned++;
        } else {
            CHECK(!has_waited);
            publish(w, &work);
        }
    }
    CHECK(turns > 0);
}

// As finish.h does.
static void finish(Walk *w) {
    const Partition *p = &w->partition;
    for (u32 tile = 0; tile < p->split_tiles; tile++) {
        const u32 count = p->pieces.value / p->split_tiles;
        u32 steps = 0;
        for (u32 i = 0; i < count; i++)
            steps += take(w, tile * count + i, tile);
        CHECK(steps == p->steps.value);
        w->epilogues[tile]++;
        w->seen.finished++;
    }
}

static void check_places(Walk *w) {
    const Workload *work = &w->work;
    unsigned char *visits = test_calloc((size_t)work->tiles, 1);
    for (u32 tile = 0; tile < work->tiles; tile++) {
        const TileIndex at = locate_tile(&w->partition, tile);
        CHECK(at.entry < work->entries && at.row < work->rows && at.column < work->columns);
        CHECK(visits[(at.entry * work->rows + at.row) * work->columns + at.column]++ == 0);
    }
    test_free(visits);
}

static void check_resources(Walk *w, const Tactic *tactic) {
    const Variant *v = w->variant;
    const int64_t ctas = (int64_t)tactic->pieces * variant_cluster(v);
    const WorkspaceMap map = workspace_map(v, &w->work, tactic->pieces);
    const bool has_counter = tactic->claims && variant_uses_tma(v);
    CHECK(has_counter ? tactic->workspace >= map.counter + (int64_t)sizeof(Counter)
                      : tactic->workspace == map.size);
    CHECK(tactic->workspace <= w->limits.workspace);
    CHECK(map.size - workspace_map(v, &w->work, 0).size <= SPLIT_WORKSPACE_LIMIT);
    CHECK(map.partials - map.flags >= ctas * v->tile_warps * (int64_t)sizeof(u64));
    CHECK(map.reductions - map.partials >= ctas * v->tile_m * v->tile_n * v->sets * v->sum_size);
    const bool capped = w->limits.max_sms > 0 && w->limits.max_sms < w->gpu->sms;
    CHECK(tactic->clusters * variant_cluster(v) <=
          (capped ? w->limits.max_sms : w->gpu->sms * v->ctas_per_sm));
    w->seen.tight += map.size > SPLIT_WORKSPACE_LIMIT / 10 * 9;
}

static void walk_tactic(void *context, const Tactic *tactic) {
    Walk *w = context;
    const Workload *work = &w->work;
    snprintf(w->label, sizeof w->label,
             "%d x %d x %d tiles of %d steps; stripe %d, %d units, %d pieces of %d tiles, fixup %d",
             (int)work->entries, (int)work->rows, (int)work->columns, (int)work->steps,
             tactic->stripe, tactic->clusters, tactic->pieces, tactic->split_tiles,
             w->variant->fixup);
    check_resources(w, tactic);
    const size_t steps = (size_t)(work->tiles * work->steps);
    if (steps > MOST_WALKED_STEPS)
        return;
    w->partition = partition_of(&(Variant){.family = w->variant->family}, work, tactic);
    w->loads = test_calloc(steps, 1);
    w->epilogues = test_calloc((size_t)work->tiles, 1);
    w->slots = test_calloc(w->partition.pieces.value, sizeof(Slot));
    for (u32 unit = 0; unit < w->partition.clusters; unit++)
        walk_unit(w, unit);
    if (w->variant->fixup == FIXUP_KERNEL)
        finish(w);
    CHECK(!memchr(w->loads, 0, steps));
    for (int64_t tile = 0; tile < work->tiles; tile++)
        CHECK(w->epilogues[tile] == 1);
    // A flag that nobody lowered would be found raised by a graph's next replay.
    for (int piece = 0; piece < tactic->pieces; piece++)
        CHECK(w->slots[piece].taken == (w->slots[piece].steps > 0));
    check_places(w);
    test_free(w->loads);
    test_free(w->epilogues);
    test_free(w->slots);
    w->seen.one_for_each += w->partition.clusters > (u32)tactic->clusters;
    w->seen.whole += tactic->pieces == 0;
    w->seen.stream_k += tactic->split == SPLIT_STREAM_K;
    w->seen.lapped += tactic->pieces > tactic->clusters;
}

static void sample_blueprint(void *context, const Blueprint *blueprint, const Call *call) {
    static const int SPLITS[] = {0,  0,  SPLIT_STREAM_K, SPLIT_STREAM_K, SPLIT_NONE, 2, 3, 7,
                                 40, 999};
    Walk *w = context;
    const Variant *v = &blueprint->variant;
    const bool is_sampled =
        random_int(1, v->family == FAMILY_HOPPER ? BLUEPRINTS_PER_SAMPLE : 4) == 1;
    if (!is_sampled || !workload_measure(v, call, &w->work))
        return;
    w->variant = v;
    w->limits.split = ONE_OF(SPLITS);
    w->limits.workspace = random_int(0, 2) > 0 ? UNLIMITED_WORKSPACE : random_size(26);
    w->limits.max_sms = random_int(0, 1) > 0 ? 0 : (int)random_size(7);
    w->limits.claim = random_int(0, 2);
    w->limits.stripe = random_int(0, 2) > 0 ? 0 : random_int(1, 20);
    tactics_visit(w->gpu, v, &w->work, &w->limits, walk_tactic, w);
}

static void test_each_step_of_each_tile_is_done_once(void **state) {
    (void)state;
    Planning planning;
    Walk walk = {.gpu = &planning.gpu};
    for (int trial = 0; trial < TRIALS; trial++) {
        random_task(&planning, 12, 15);
        assert_int_equal(blueprints_visit(&planning.task, sample_blueprint, &walk, NULL), TW_OK);
    }
    assert_true(walk.seen.whole > 1000 && walk.seen.stream_k > 1000);
    assert_true(walk.seen.owned > 1000 && walk.seen.finished > 1000 && walk.seen.rotated > 1000);
    assert_true(walk.seen.lapped > 100 && walk.seen.tight > 10 && walk.seen.one_for_each > 50);
}

static void check_cuts(void *context, const Tactic *tactic) {
    Walk *w = context;
    const Partition p = partition_of(w->variant, &w->work, tactic);
    const u64 steps = (u64)tactic->split_tiles * (u64)w->work.steps;
    check_resources(w, tactic);
    CHECK(steps <= INT32_MAX);
    for (u32 piece = 0; piece <= p.pieces.value; piece++)
        CHECK(piece_start(&p, piece) == steps * piece / p.pieces.value);
    w->seen.lapped += tactic->pieces > 10000;
}

static void test_cuts_stay_exact_in_products_too_large_to_walk(void **state) {
    (void)state;
    Gpu gpu;
    assert_int_equal(gpu_for_arch("sm_90a", &gpu, NULL), TW_OK);
    Variant v = {.family = FAMILY_PORTABLE, .factor_bits = {16, 16}, .sum_size = 4, .sets = 1};
    v.tile_m = v.tile_n = v.step_k = v.warp_n = v.slab_n = 16;
    v.cluster_m = v.cluster_n = v.teams = v.tile_warps = v.ctas_per_sm = v.stages = 1;
    Walk walk = {.gpu = &gpu, .variant = &v, .label = "a huge product"};
    for (int trial = 0; trial < 300; trial++) {
        v.fixup = trial % 2 ? FIXUP_KERNEL : FIXUP_OWNER;
        walk.work = (Workload){.entries = 1, .launches = 1, .columns = 1};
        walk.work.tiles = walk.work.rows = random_size(14);
        walk.work.steps = walk.work.most_steps = random_size(27);
        walk.limits.split = trial % 2 ? (int)random_size(15) : SPLIT_STREAM_K;
        walk.limits.workspace = UNLIMITED_WORKSPACE;
        tactics_visit(&gpu, &v, &walk.work, &walk.limits, check_cuts, &walk);
    }
    assert_true(walk.seen.lapped > 10);
}

static void check_divisor(int64_t value) {
    const Divisor divisor = divisor_of(value);
    // The multiplier's error grows with the dividend, and shows first just under a multiple.
    const int64_t last = INT32_MAX / value * value;
    const int64_t dividends[] = {0, 1, value - 1, value, last - 1, last, INT32_MAX};
    for (int i = 0; i < COUNT(dividends); i++) {
        u32 rest = (u32)dividends[i];
        assert_int_equal(take_digit(&rest, divisor), dividends[i] % value);
        assert_int_equal(rest, dividends[i] / value);
    }
}

static void test_division_is_exact_at_its_edges(void **state) {
    (void)state;
    for (int value = 1; value <= 1 << 16; value++) {
        check_divisor(value);
        check_divisor(random_int(1, INT32_MAX - 1));
    }
    for (int64_t power = 2; power <= 1LL << 31; power *= 2)
        for (int64_t value = power - 1; value <= min64(power + 1, INT32_MAX); value++)
            check_divisor(value);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_step_of_each_tile_is_done_once),
        cmocka_unit_test(test_cuts_stay_exact_in_products_too_large_to_walk),
        cmocka_unit_test(test_division_is_exact_at_its_edges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
