// tw_matmul with no workspace, on an emulated driver that has no memory pools to lend one from.
#include "cuda/loader.h"
#include "tests/unit/scratch.h"

#include <dlfcn.h>

enum { SIDE = 8, K = 8192 };

static tw_error error;

// The emulator's addresses are the host's too.
static float *ones(int count) {
    CudaScope scope;
    unsigned long long address = 0;
    assert_int_equal(cuda_enter(0, &scope, &error), TW_OK);
    assert_int_equal(cuda.cuMemAlloc_v2(&address, count * sizeof(float)), 0);
    cuda_leave(&scope);
    float *values = (float *)(uintptr_t)address;
    for (int i = 0; i < count; i++)
        values[i] = 1;
    return values;
}

CHILD_TEST(a_schedule_that_needs_none_is_used) {
    setenv("TILEWRIGHT_EMULATOR_FAIL", "cuMemPoolCreate:801", 1);
    setenv("TILEWRIGHT_NVRTC", BUILD_FOLDER "/emulator/libnvrtc.so.13", 1);
    setenv("TILEWRIGHT_CACHE_DIR", scratch, 1);
    assert_non_null(dlopen(BUILD_FOLDER "/emulator/libcuda.so.1", RTLD_NOW));
    const int64_t sizes[] = {SIDE, K, SIDE, SIDE};
    const tw_tensor a = {ones(SIDE * K), TW_F32, 2, sizes, NULL, TW_CUDA(0)};
    const tw_tensor b = {ones(SIDE * K), TW_F32, 2, sizes + 1, NULL, TW_CUDA(0)};
    const tw_tensor out = {ones(SIDE * SIDE), TW_F32, 2, sizes + 2, NULL, TW_CUDA(0)};
    tw_call call = {.size = sizeof call, .a = &a, .b = &b, .out = &out};
    char *plan = NULL;
    assert_int_equal(tw_explain(&call, NULL, TW_FORMAT_JSON, &plan, NULL, &error), TW_OK);
    ASSERT_CONTAINS(plan, "\"workspace\": ");
    assert_int_not_equal(strstr(plan, "\"workspace\": ")[strlen("\"workspace\": ")], '0');
    tw_free(plan);

    float *results = out.data;
    for (int round = 0; round < 2; round++) {
        memset(results, 0, sizeof(float) * SIDE * SIDE);
        REQUIRE(tw_matmul(&call, NULL, &error) == TW_OK, "%s", error.message);
        for (int i = 0; i < SIDE * SIDE; i++)
            assert_true(results[i] == K);
    }

    const tw_tensor total = {ones(1), TW_F32, 0, NULL, NULL, TW_CUDA(0)};
    call.epilogue = "total[] = sum(acc); acc";
    call.args = &(tw_arg){"total", &total, 0};
    call.arg_count = 1;
    assert_int_equal(tw_matmul(&call, NULL, &error), TW_ERROR_VALUE);
    ASSERT_CONTAINS(error.message, "no memory pools to lend it from; give a workspace of");
}

int main(void) {
    const struct CMUnitTest tests[] = {SCRATCH_TEST(test_a_schedule_that_needs_none_is_used)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
