// The tuner's own offsets and indices are valid, whatever their dtype and strides.
#include "problem/dtype.h"
#include "tests/unit/basics.h"
#include "tune/indices.h"

#include <stdlib.h>

enum { GROUPS = 40, ROWS = 100, WINDOWS = 3 };

static const int64_t STRIDES[] = {1, 3, -2};
static int64_t memory[4 * ROWS];
static int64_t values[ROWS + WINDOWS];

// Leaves in `values` the `count` elements that a kernel would read.
static void make(const Call *call, TensorRole role, int64_t stride, int count) {
    const tw_dtype dtype = stride == 3 ? TW_S32 : TW_S64;
    const View view = {.info = {.role = role, .dtype = dtype, .bits = DTYPES[dtype].bits},
                       .row = stride,
                       .batch = {stride}};
    const int64_t reach = (count - 1) * llabs(stride);
    indices_make(call, &view, (char *)memory, reach + 1);
    for (int i = 0; i < count; i++) {
        const int64_t place = (stride < 0 ? reach : 0) + i * stride;
        values[i] = (int64_t)dtype_load(dtype, (char *)memory + place * dtype_size(dtype));
    }
}

static void test_offsets_rise_unevenly_to_the_end(void **state) {
    (void)state;
    Call call = {.m = 4000, .k = 9000, .batch_rank = 1, .batch = {GROUPS}};
    for (int i = 0; i < 3; i++) {
        call.ragged = i == 0 ? RAGGED_K : RAGGED_M;
        const int64_t size = i == 0 ? call.k : call.m;
        make(&call, TENSOR_OFFSETS, STRIDES[i], GROUPS);
        int64_t largest = 0;
        for (int group = 0; group < GROUPS; group++) {
            const int64_t rows = values[group] - (group > 0 ? values[group - 1] : 0);
            assert_true(rows >= 0);
            largest = max64(largest, rows);
        }
        assert_int_equal(values[GROUPS - 1], size);
        assert_in_range(largest, 2 * size / GROUPS, 8 * size / GROUPS);
    }
}

static void test_rows_cover_the_source(void **state) {
    (void)state;
    const Call call = {.m = ROWS, .source_rows = 7};
    for (int i = 0; i < 3; i++) {
        make(&call, TENSOR_ROWS, STRIDES[i], ROWS);
        unsigned seen = 0;
        for (int row = 0; row < ROWS; row++) {
            assert_in_range(values[row], 0, call.source_rows - 1);
            seen |= 1U << values[row];
        }
        assert_int_equal(seen, (1U << call.source_rows) - 1);
    }
}

// Each window stands for a batch entry whose indices overlap its neighbours'.
static void test_out_rows_differ(void **state) {
    (void)state;
    const int64_t targets[] = {ROWS, ROWS / 3, 5 * ROWS};
    for (int i = 0; i < 3; i++) {
        const Call call = {.m = ROWS, .target_rows = targets[i]};
        make(&call, TENSOR_OUT_ROWS, STRIDES[i], ROWS + WINDOWS);
        for (const int64_t *window = values; window < values + WINDOWS; window++) {
            bool is_taken[5 * ROWS] = {false};
            int kept = 0;
            for (int row = 0; row < ROWS; row++) {
                if (window[row] < 0)
                    continue;
                assert_true(window[row] < call.target_rows && !is_taken[window[row]]);
                is_taken[window[row]] = true;
                kept++;
            }
            assert_int_equal(kept, min64(ROWS, call.target_rows));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_offsets_rise_unevenly_to_the_end),
        cmocka_unit_test(test_rows_cover_the_source),
        cmocka_unit_test(test_out_rows_differ),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
