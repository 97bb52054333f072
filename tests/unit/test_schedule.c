// Schedules as text: what is read, what is refused, and that a printed one gives its plan again.
#include "plan/plan.h"
#include "tests/unit/planning.h"

enum { TRIALS = 300, CANDIDATES = 24 };

static Schedule parsed(const char *text) {
    Schedule schedule;
    tw_error error;
    REQUIRE(schedule_parse(text, &schedule, &error) == TW_OK, "%s", error.message);
    return schedule;
}

static void test_settings_are_read(void **state) {
    (void)state;
    const Schedule s = parsed(" tile = 128x256,,cluster=1x2,\tsplit=stream-k, kernel=hopper,");
    assert_true(s.tile_m == 128 && s.tile_n == 256 && s.family == FAMILY_HOPPER);
    assert_true(s.cluster == 2 && s.cluster_m == 1 && s.limits.split == SPLIT_STREAM_K);
    assert_true(s.store == 0 && s.swap == 0 && s.stages == 0);
    assert_int_equal(parsed("cluster=2").cluster_m, 0);
    assert_int_equal(parsed("split=1").limits.split, parsed("split=none").limits.split);
    assert_int_equal(parsed("split=12").limits.split, 12);
    assert_int_equal(parsed("store=direct").store, 1 + ROUTE_DIRECT);
    assert_int_equal(parsed("swap=0").swap, 1);
    assert_true(parsed(NULL).tile_m == 0 && parsed(" ").limits.split == 0);
}

static void test_a_mistake_is_named(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"colour=red", "unknown setting 'colour'; the settings are tile,"},
        {"=2", "unknown setting ''"},
        {"tile", "'tile' takes rows and columns, such as 128x256, not ''"},
        {"tile=128", "not '128'"},
        {"tile=128x", "not '128x'"},
        {"tile=0x64", "not '0x64'"},
        {"tile=64x64x64", "not '64x64x64'"},
        {"tile=4294967360x64", "not '4294967360x64'"},
        {"cluster=3", "'cluster' takes 1, 2, 4"},
        {"cluster=3x1", "not '3x1'"},
        {"cluster=4x2", "not '4x2'"},
        {"split=0", "'split' takes none, stream-k or a count"},
        {"split=-1", "not '-1'"},
        {"split=2.5", "not '2.5'"},
        {"split=2 store=smem", "not '2 store=smem'"},
        {"store=1", "'store' takes stmatrix, smem or direct"},
        {"kernel=cublas", "'kernel' takes one of 'hopper' 'portable' 'dot'"},
        {"swap=2", "'swap' takes 0 or 1"},
        {"swap=0,swap=0", "'swap' is set twice"},
        {"tile=64x64,split=2,tile=64x8", "'tile' is set twice"},
    };
    for (int i = 0; i < COUNT(CASES); i++) {
        Schedule schedule;
        tw_error error;
        REQUIRE(schedule_parse(CASES[i][0], &schedule, &error) == TW_ERROR_VALUE, "%s was read",
                CASES[i][0]);
        ASSERT_CONTAINS(error.message, CASES[i][1]);
    }
}

static bool same_tactic(const Tactic *a, const Tactic *b) {
    return a->occupancy == b->occupancy && a->clusters == b->clusters && a->pieces == b->pieces &&
           a->split_tiles == b->split_tiles && a->stripe == b->stripe && a->hints == b->hints;
}

static void check_round_trip(const Task *open, const Plan *plan) {
    Text text = {0};
    schedule_print(&plan->blueprint.variant, &plan->tactic, &text);
    Task task = *open;
    task.schedule = parsed(text.data);
    task.schedule.limits.workspace = open->schedule.limits.workspace;
    task.schedule.limits.max_sms = open->schedule.limits.max_sms;
    Plan again;
    int count = 1;
    tw_error error;
    REQUIRE(plan_best(&task, &again, &count, &error) == TW_OK, "%s: %s", text.data, error.message);
    const bool same_kernel = !memcmp(&again.blueprint, &plan->blueprint, sizeof again.blueprint);
    REQUIRE(same_kernel && same_tactic(&again.tactic, &plan->tactic),
            "%s gives another %s for %d,%d,%d on %s", text.data, same_kernel ? "tactic" : "kernel",
            (int)task.call->m, (int)task.call->n, (int)task.call->k, task.gpu->arch);
    text_free(&text);
}

// The tuner's records rest on this.
static void test_a_printed_schedule_leads_back_to_its_plan(void **state) {
    (void)state;
    static Plan plans[CANDIDATES];
    for (int trial = 0; trial < TRIALS; trial++) {
        Planning planning;
        random_task(&planning, 13, 15);
        planning.task.schedule.limits.max_sms = trial % 3 > 0 ? 0 : random_int(1, 100);
        int count = CANDIDATES;
        assert_int_equal(plan_best(&planning.task, plans, &count, NULL), TW_OK);
        for (int i = 0; i < count; i++)
            check_round_trip(&planning.task, &plans[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_settings_are_read),
        cmocka_unit_test(test_a_mistake_is_named),
        cmocka_unit_test(test_a_printed_schedule_leads_back_to_its_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
