// What may not change a result's bits on the CPU: threads, other callers, a fork, and with
// batch_invariant the other rows.
#include "base/hash.h"
#include "cpu/pool.h"
#include "tests/unit/cpu_case.h"

#include <fenv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

static const char *const EPILOGUES[] = {
    "acc",
    "gelu(acc + bias[n]) * acc2",
    "r[m] = sum(acc); c[n] = sum(acc * acc); t[] = sum(acc); acc",
};

// With thirds for values, the order of a sum shows in its bits.
static void make_inexact(Case *test, Recipe recipe) {
    case_make(test, recipe);
    for (int i = 0; i < test->tensor_count; i++)
        guarded_fill(&test->tensors[i], 3);
}

static Machine random_machine(void) {
    const Isa *isas = NULL;
    int count = machine_isas(&isas);
    return tiny_machine(&isas[random_int(0, count - 1)]);
}

// Spoils each output's first element beforehand, so that doing nothing shows too.
static uint64_t run_and_hash(const Case *test, const Machine *machine, int threads) {
    int outputs = test->problem.call.output_count;
    for (int i = 0; i < outputs; i++)
        dtype_store(test->outputs[i]->tensor.dtype, test->outputs[i]->tensor.data, threads);
    tw_options options = {.threads = threads};
    uint64_t hash = cpu_run_on(machine, &test->problem, test->program, &options, NULL);
    for (int i = 0; i < outputs; i++)
        hash = hash_bytes(test->outputs[i]->first, guarded_bytes(test->outputs[i]), hash);
    return hash;
}

static void test_thread_count_changes_no_bit(void **state) {
    (void)state;
    const int64_t sizes[][4] = {{800, 530, 9, 1},  {3, 1500, 300, 1}, {1500, 2, 300, 1},
                                {9, 10, 11, 300},  {70, 90, 200, 2},  {7, 9, 30000, 1},
                                {200, 300, 320, 1}};
    const tw_dtype dtypes[] = {TW_F32, TW_F64, TW_BF16, TW_BF16};
    for (int i = 0; i < COUNT(dtypes) * COUNT(sizes) * COUNT(EPILOGUES); i++) {
        const int64_t *size = sizes[i % COUNT(sizes)];
        tw_dtype dtype = dtypes[i % COUNT(dtypes)];
        Case test;
        make_inexact(&test, (Recipe){EPILOGUES[i % COUNT(EPILOGUES)],
                                     dtype,
                                     size[0],
                                     size[1],
                                     size[2],
                                     {1, size[3]},
                                     dtype_arithmetic(dtype)});
        Machine machine = random_machine();
        uint64_t alone = run_and_hash(&test, &machine, 1);
        assert_int_equal(run_and_hash(&test, &machine, 2), alone);
        assert_int_equal(run_and_hash(&test, &machine, 7), alone);
        case_free(&test);
    }
}

static void test_workers_round_as_the_caller_does(void **state) {
    (void)state;
    Case test;
    make_inexact(&test, (Recipe){"acc", TW_F32, 500, 500, 300, {1, 1}, TW_F32});
    Machine machine = random_machine();
    uint64_t nearest = run_and_hash(&test, &machine, 4);
    fesetround(FE_UPWARD);
    uint64_t alone = run_and_hash(&test, &machine, 1);
    uint64_t shared = run_and_hash(&test, &machine, 4);
    fesetround(FE_TONEAREST);
    assert_int_not_equal(alone, nearest);
    assert_int_equal(shared, alone);
    case_free(&test);
}

// Narrows a problem to some rows of its first batch entry.
static void keep_rows(Problem *problem, int64_t first, int64_t count) {
    Call *call = &problem->call;
    call->m = count;
    call->batch_rank = 0;
    call->tensors[0].data += first * call_factor(call, 0)->row * view_size(call_factor(call, 0));
    for (int i = 0; i < call->output_count; i++)
        call->tensors[call_port_index(call, i)].data +=
            first * call_output(call, i)->row * view_size(call_output(call, i));
}

static void test_invariant_rows_ignore_the_others(void **state) {
    (void)state;
    enum { ROWS = 50 };
    const char *const epilogues[] = {"acc", "tanh(acc + bias[n])", "r[m] = sum(acc); acc"};
    tw_options options = {.batch_invariant = 1};
    for (int i = 0; i < 200; i++) {
        Case test;
        tw_dtype dtype = one_in(2) ? TW_BF16 : random_dtype(TW_F64, TW_F16);
        int64_t n = random_int(1, one_in(2) ? 8 : 300);
        make_inexact(&test, (Recipe){epilogues[i % COUNT(epilogues)],
                                     dtype,
                                     ROWS,
                                     n,
                                     random_int(1, 200),
                                     {1, 1},
                                     dtype_arithmetic(dtype)});
        Machine machine = random_machine();
        const Guarded *output = test.outputs[test.problem.call.output_count - 1];
        case_run(&test, &machine, options);
        uint64_t together = hash_bytes(output->first, guarded_bytes(output), 0);
        Problem whole = test.problem;
        for (int64_t row = 0, count = 1; row < ROWS; row += count, count++) {
            test.problem = whole;
            keep_rows(&test.problem, row, min64(count, ROWS - row));
            case_run(&test, &machine, options);
        }
        assert_int_equal(hash_bytes(output->first, guarded_bytes(output), 0), together);
        case_free(&test);
    }
}

typedef struct {
    Case test;
    Machine machine;
    uint64_t expected;
    int wrong;
    pthread_t thread;
} Caller;

static void *call_repeatedly(void *context) {
    Caller *caller = context;
    for (int i = 0; i < 10; i++)
        caller->wrong += run_and_hash(&caller->test, &caller->machine, 3) != caller->expected;
    return NULL;
}

static void prepare_caller(Caller *caller, const char *epilogue) {
    make_inexact(&caller->test, (Recipe){epilogue, TW_F32, 60, 300, 50, {1, 2}, TW_F32});
    caller->machine = random_machine();
    caller->expected = run_and_hash(&caller->test, &caller->machine, 1);
    caller->wrong = 0;
}

static void test_concurrent_callers(void **state) {
    (void)state;
    static Caller callers[6];
    for (int i = 0; i < COUNT(callers); i++)
        prepare_caller(&callers[i], EPILOGUES[i % COUNT(EPILOGUES)]);
    for (int i = 0; i < COUNT(callers); i++)
        assert_int_equal(pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]), 0);
    for (int i = 0; i < COUNT(callers); i++) {
        assert_int_equal(pthread_join(callers[i].thread, NULL), 0);
        assert_int_equal(callers[i].wrong, 0);
        case_free(&callers[i].test);
    }
}

enum { MEETING_SIZE = 4, PATIENCE_SECONDS = 60 };

// Returns only once enough threads are in it together.
static void meet(void *context) {
    atomic_int *arrived = context;
    int turns = 0;
    ++*arrived;
    while (*arrived < MEETING_SIZE)
        pool_pause(&turns);
}

static int hold_meeting(void) {
    atomic_int arrived = 0;
    alarm(PATIENCE_SECONDS);
    pool_run(MEETING_SIZE, meet, &arrived);
    alarm(0);
    return arrived;
}

static void test_as_many_workers_join_as_were_asked_for(void **state) {
    (void)state;
    assert_int_equal(hold_meeting(), MEETING_SIZE);
    usleep(20000); // and again once they are asleep
    assert_int_equal(hold_meeting(), MEETING_SIZE);
}

#if defined(__has_feature)
#define THREAD_SANITIZER __has_feature(thread_sanitizer)
#elif defined(__SANITIZE_THREAD__)
#define THREAD_SANITIZER 1
#else
#define THREAD_SANITIZER 0
#endif

static void test_forked_child_gets_its_own_workers(void **state) {
    (void)state;
    if (THREAD_SANITIZER)
        skip(); // it does not let the child of a threaded process start threads
    static Caller caller;
    prepare_caller(&caller, EPILOGUES[2]);
    assert_int_equal(hold_meeting(), MEETING_SIZE);
    pid_t child = fork();
    if (child == 0) {
        call_repeatedly(&caller);
        _exit(caller.wrong + (hold_meeting() != MEETING_SIZE));
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    case_free(&caller.test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_thread_count_changes_no_bit),
        cmocka_unit_test(test_workers_round_as_the_caller_does),
        cmocka_unit_test(test_invariant_rows_ignore_the_others),
        cmocka_unit_test(test_concurrent_callers),
        cmocka_unit_test(test_as_many_workers_join_as_were_asked_for),
        cmocka_unit_test(test_forked_child_gets_its_own_workers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
