// However batch dimensions are broadcast, merged and folded into M, each element of the result must
// meet the same elements of every tensor.
#include "tests/unit/binder.h"

enum { A, B, B2, C, ROW, COLUMN, OUT, ROW_SUM, COLUMN_SUM, TOTAL, ROLES };
enum { MOST_BATCH_RANK = 3, MOST_SIZE = 3, MOST_ELEMENTS = 243, DEPTH = 2, TRIALS = 5000 };

static const char EPILOGUE[] = "rs[m] = sum(acc); cs[n] = sum(acc); total[] = max(acc);"
                               "acc * acc2 + c[m,n] + row[m] + column[n]";
static const char *const NAMES[ROLES] = {[C] = "c",        [ROW] = "row",       [COLUMN] = "column",
                                         [ROW_SUM] = "rs", [COLUMN_SUM] = "cs", [TOTAL] = "total"};
// The last dimensions of each tensor.
static const char *const INDICES[ROLES] = {"mk", "kn", "kn", "mn", "m", "n", "mn", "m", "n", ""};

// The offsets that one element of the result uses in each tensor, at k = 1.
typedef struct {
    int64_t offsets[ROLES];
} Meeting;

typedef struct {
    int batch_rank;
    int64_t batch[MOST_BATCH_RANK];
    int64_t m;
    int64_t n;
    const tw_tensor *tensors[ROLES];
} Trial;

static int64_t pick(char index, int64_t m, int64_t n, int64_t k) {
    if (index == 'm')
        return m;
    return index == 'n' ? n : k;
}

// Dense, or with its dimensions rotated, padded and reversed. It never overlaps itself.
static tw_tensor *draw_layout(int rank, const int64_t *shape, bool plain) {
    int64_t strides[MAX_RANK];
    int64_t stride = 1;
    int first = plain ? 0 : random_int(0, rank);
    for (int i = rank - 1; i >= 0; i--) {
        int dimension = (first + i) % rank;
        strides[dimension] = plain || random_int(0, 3) > 0 ? stride : -stride;
        stride = stride * shape[dimension] + (plain ? 0 : random_int(0, 1));
    }
    return set_strides(make_tensor(TW_F32, rank, shape), strides);
}

// A plain trial is mostly dense and shares B, so that it merges and folds.
static tw_tensor *draw_tensor(const Trial *trial, int role, bool plain) {
    bool may_broadcast = role != A && role != OUT && (!plain || random_int(0, 5) == 0);
    int skipped = may_broadcast ? random_int(0, trial->batch_rank) : 0;
    if (plain && !may_broadcast && !strchr(INDICES[role], 'm'))
        skipped = trial->batch_rank;
    int64_t shape[MAX_RANK];
    int rank = 0;
    for (int i = skipped; i < trial->batch_rank; i++)
        shape[rank++] = may_broadcast && random_int(0, 2) == 0 ? 1 : trial->batch[i];
    for (const char *index = INDICES[role]; *index; index++) {
        bool shrinks = role >= C && role < OUT && random_int(0, 5) == 0;
        shape[rank++] = shrinks ? 1 : pick(*index, trial->m, trial->n, DEPTH);
    }
    return draw_layout(rank, shape, plain);
}

static void draw_trial(Trial *trial) {
    begin(EPILOGUE);
    bool plain = random_int(0, 1);
    trial->batch_rank = random_int(0, MOST_BATCH_RANK);
    for (int i = 0; i < trial->batch_rank; i++)
        trial->batch[i] = random_int(1, MOST_SIZE);
    trial->m = random_int(1, MOST_SIZE);
    trial->n = random_int(1, MOST_SIZE);
    for (int role = 0; role < ROLES; role++) {
        const tw_tensor *b = trial->tensors[B];
        trial->tensors[role] =
            role == B2 ? draw_layout(b->rank, b->shape, plain) : draw_tensor(trial, role, plain);
        if (NAMES[role])
            give(NAMES[role], trial->tensors[role]);
    }
    binder.call.a = trial->tensors[A];
    binder.call.b = trial->tensors[B];
    binder.call.b2 = trial->tensors[B2];
    binder.call.out = trial->tensors[OUT];
}

// NumPy's rule: align the indices at the right, and ignore those of dimensions of size 1.
static int64_t tensor_offset(const Trial *trial, int role, int64_t entry, int64_t m, int64_t n) {
    const tw_tensor *tensor = trial->tensors[role];
    int indices_left = (int)strlen(INDICES[role]);
    int batch_left = trial->batch_rank;
    int64_t offset = 0;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        int64_t index = 0;
        if (indices_left > 0) {
            index = pick(INDICES[role][--indices_left], m, n, 1);
        } else {
            index = entry % trial->batch[--batch_left];
            entry /= trial->batch[batch_left];
        }
        offset += tensor->shape[i] == 1 ? 0 : index * tensor->strides[i];
    }
    return offset;
}

static int64_t view_offset(const Call *call, int role, int64_t entry, int64_t m, int64_t n) {
    const View *views[ROLES] = {call_factor(call, 0), call_factor(call, 1), call_factor(call, 2),
                                call_input(call, 0),  call_input(call, 1),  call_input(call, 2),
                                call_output(call, 0), call_output(call, 1), call_output(call, 2),
                                call_output(call, 3)};
    const View *view = views[role];
    int64_t row = role == B || role == B2 ? n : m;
    int64_t column = role <= B2 ? 1 : n;
    return call_batch_offset(call, view, entry) + row * view->row + column * view->col;
}

static int compare_meetings(const void *a, const void *b) {
    return memcmp(a, b, sizeof(Meeting));
}

static void check_meetings(const Trial *trial, const Call *call) {
    Meeting expected[MOST_ELEMENTS];
    Meeting found[MOST_ELEMENTS];
    int64_t count = trial->m * trial->n;
    for (int i = 0; i < trial->batch_rank; i++)
        count *= trial->batch[i];
    assert_int_equal(call_batches(call) * call->m * call->n, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = i / trial->n;
        int64_t n = i % trial->n;
        for (int role = 0; role < ROLES; role++) {
            expected[i].offsets[role] =
                tensor_offset(trial, role, row / trial->m, row % trial->m, n);
            found[i].offsets[role] = view_offset(call, role, row / call->m, row % call->m, n);
        }
    }
    qsort(expected, (size_t)count, sizeof(Meeting), compare_meetings);
    qsort(found, (size_t)count, sizeof(Meeting), compare_meetings);
    assert_memory_equal(found, expected, (size_t)count * sizeof(Meeting));

    // Back ends rely on these.
    assert_true(call_input(call, 2)->row == 0 && call_output(call, 2)->row == 0 &&
                call_output(call, 3)->row == 0);
    assert_int_equal(call_output(call, 1)->row == 0, call->m == 1);
    for (int i = 0; i < call->batch_rank; i++)
        assert_true(call->batch[i] > 1);
}

static void test_random_problems_keep_their_meaning(void **state) {
    (void)state;
    int folded = 0;
    Trial trial = {0};
    for (int i = 0; i < TRIALS; i++) {
        draw_trial(&trial);
        const Call *call = accepted();
        check_meetings(&trial, call);
        problem_fold_batch(&binder.problem);
        check_meetings(&trial, call);
        folded += call->m != trial.m;
    }
    assert_true(folded > TRIALS / 20);
}

static void test_a_dense_batch_with_one_b_is_one_tall_matrix(void **state) {
    (void)state;
    begin("acc + bias[n]");
    binder.call.a = F32(5, 1, 7, 2, 3);
    binder.call.b = F32(3, 4);
    give("bias", F32(4));
    const Call *call = accepted();
    assert_true(call->batch_rank == 1 && call->batch[0] == 35);
    problem_fold_batch(&binder.problem);
    assert_true(call->batch_rank == 0 && call->m == 70);
}

// A and B take turns to be broadcast along `count` dimensions, so that none merge.
static void begin_alternating(int count) {
    int64_t shapes[2][MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) {
        shapes[i % 2][i] = i < count ? 2 : 1;
        shapes[1 - i % 2][i] = 1;
    }
    begin("acc");
    binder.call.a = make_tensor(TW_F32, MAX_RANK, shapes[0]);
    binder.call.b = make_tensor(TW_F32, MAX_RANK, shapes[1]);
}

static void test_any_rank_binds_if_it_merges_far_enough(void **state) {
    (void)state;
    begin_alternating(MAX_BATCH_RANK);
    assert_int_equal(accepted()->batch_rank, MAX_BATCH_RANK);
    begin_alternating(MAX_BATCH_RANK + 1);
    ASSERT_REFUSED(TW_ERROR_UNSUPPORTED, "over 8 dimensions");
    begin_alternating(MAX_RANK - 2);
    ASSERT_REFUSED(TW_ERROR_VALUE, "'out' is too large");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_problems_keep_their_meaning),
        cmocka_unit_test(test_a_dense_batch_with_one_b_is_one_tall_matrix),
        cmocka_unit_test(test_any_rank_binds_if_it_merges_far_enough),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
