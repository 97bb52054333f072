// The overlap test, against marking every byte.
#include "problem/overlap.h"
#include "tests/unit/basics.h"

enum { TEST_RANK = 4, MEMORY_SIZE = 8192, TRIALS = 100000 };

static _Alignas(8) char memory[MEMORY_SIZE];

typedef struct {
    tw_tensor tensor;
    int64_t shape[TEST_RANK];
    int64_t strides[TEST_RANK];
    Extent extent;
} Sample;

static void draw(Sample *sample) {
    const tw_dtype dtypes[] = {TW_S8, TW_F16, TW_F32, TW_F64};
    tw_tensor *tensor = &sample->tensor;
    *tensor = (tw_tensor){.dtype = dtypes[random_int(0, 3)], .shape = sample->shape};
    tensor->rank = random_int(0, TEST_RANK);
    tensor->strides = random_int(0, 7) > 0 ? sample->strides : NULL;
    for (int i = 0; i < TEST_RANK; i++) {
        sample->shape[i] = random_int(0, 50) > 0 ? random_int(1, 4) : 0;
        sample->strides[i] = random_int(-24, 24);
    }
    tensor->data = &memory[MEMORY_SIZE / 2 + random_int(-12, 12) * dtype_size(tensor->dtype)];
    assert_int_equal(tensor_check(tensor, "sample", &sample->extent, NULL), TW_OK);
}

// Marks each of a tensor's bytes with `mark`. Returns how many had the mark `sought`.
static int mark_bytes(const Sample *sample, int mark, int sought) {
    static int marks[MEMORY_SIZE];
    const tw_tensor *tensor = &sample->tensor;
    int size = dtype_size(tensor->dtype);
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    int found = 0;
    for (int64_t element = 0; element < count; element++) {
        int64_t offset = tensor->strides ? 0 : element;
        int64_t rest = element;
        for (int i = 0; i < tensor->rank && tensor->strides; i++) {
            offset += rest % tensor->shape[i] * tensor->strides[i];
            rest /= tensor->shape[i];
        }
        int *first = &marks[(char *)tensor->data - memory + offset * size];
        for (int byte = 0; byte < size; byte++)
            found += first[byte] == sought;
        for (int byte = 0; byte < size; byte++)
            first[byte] = mark;
    }
    return found;
}

static void test_overlap_between_is_exact(void **state) {
    (void)state;
    int overlapping = 0;
    int interleaved = 0;
    for (int trial = 1; trial <= TRIALS; trial++) {
        Sample a;
        Sample b;
        draw(&a);
        draw(&b);
        mark_bytes(&a, trial, 0);
        bool shared = mark_bytes(&b, 0, trial) > 0;
        assert_int_equal(overlap_between(&a.tensor, a.extent, &b.tensor, b.extent),
                         shared ? OVERLAP_YES : OVERLAP_NO);
        overlapping += shared;
        interleaved += !shared && extents_meet(a.extent, b.extent);
    }
    assert_true(overlapping > TRIALS / 10 && interleaved > TRIALS / 10);
}

static void test_overlap_within_is_exact(void **state) {
    (void)state;
    int overlapping = 0;
    for (int trial = 1; trial <= TRIALS; trial++) {
        Sample sample;
        draw(&sample);
        if (extent_is_empty(sample.extent))
            continue;
        bool repeats = mark_bytes(&sample, -trial, -trial) > 0;
        assert_int_equal(overlap_within(&sample.tensor), repeats ? OVERLAP_YES : OVERLAP_NO);
        overlapping += repeats;
    }
    assert_in_range(overlapping, TRIALS / 20, TRIALS / 2);
}

// Two bf16 views with one shape and strides, the second `offset` elements on. Neither is read.
static Overlap shifted(int rank, const int64_t *shape, const int64_t *strides, int64_t offset) {
    tw_tensor first = {memory, TW_BF16, rank, shape, strides, TW_CPU};
    tw_tensor second = first;
    second.data = memory + 2 * offset;
    Extent extents[2];
    assert_int_equal(tensor_check(&first, "first", &extents[0], NULL), TW_OK);
    assert_int_equal(tensor_check(&second, "second", &extents[1], NULL), TW_OK);
    return overlap_between(&first, extents[0], &second, extents[1]);
}

static void test_slices_of_huge_tensors_are_decided(void **state) {
    (void)state;
    const int64_t shape[] = {1 << 16, 1 << 24, 1024};
    const int64_t column_block[] = {(int64_t)3072 << 25, 3072, 1};
    assert_int_equal(shifted(3, shape, column_block, 1024), OVERLAP_NO);
    assert_int_equal(shifted(3, shape, column_block, 1023), OVERLAP_YES);
    assert_int_equal(shifted(3, shape, column_block, 2049), OVERLAP_YES);
    const int64_t every_other_column[] = {(int64_t)2051 << 25, 2051, 2};
    assert_int_equal(shifted(3, shape, every_other_column, 1), OVERLAP_NO);
}

static void test_contrived_strides_end_the_search(void **state) {
    (void)state;
    int64_t shape[40];
    int64_t strides[40];
    for (int i = 0; i < COUNT(shape); i++) {
        shape[i] = 2;
        strides[i] = ((int64_t)random_int(1 << 24, 1 << 25) << 25) + random_int(0, 1 << 25);
    }
    assert_int_equal(shifted(COUNT(shape), shape, strides, 1), OVERLAP_UNKNOWN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_overlap_between_is_exact),
        cmocka_unit_test(test_overlap_within_is_exact),
        cmocka_unit_test(test_slices_of_huge_tensors_are_decided),
        cmocka_unit_test(test_contrived_strides_end_the_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
