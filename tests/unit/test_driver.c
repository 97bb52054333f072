// The driver's wrapper, against the emulator. The driver starts once, so each test has a process.
#include "cuda/loader.h"
#include "tests/unit/scratch.h"

#include <dlfcn.h>
#include <pthread.h>

static tw_error error;

// Once it is loaded, the library finds it by name.
static void *use_emulator(const char *setting, const char *value) {
    if (setting)
        setenv(setting, value, 1);
    void *library = dlopen(BUILD_FOLDER "/emulator/libcuda.so.1", RTLD_NOW);
    REQUIRE(library, "%s", dlerror());
    return library;
}

static CudaContext current_context(void) {
    CudaContext context = NULL;
    assert_int_equal(cuda.cuCtxGetCurrent(&context), 0);
    return context;
}

static void expect_refusal(int index, tw_status status, const char *words) {
    CudaScope scope;
    // Twice, since a failure may be remembered.
    assert_int_equal(cuda_enter(index, &scope, NULL), status);
    assert_int_equal(cuda_enter(index, &scope, &error), status);
    ASSERT_CONTAINS(error.message, words);
}

CHILD_TEST(devices_are_described) {
    use_emulator("TILEWRIGHT_EMULATOR_ARCH", "90,86");
    setenv("TILEWRIGHT_EMULATOR_SMS", "132,28", 1);
    const CudaDevice *device = NULL;
    assert_int_equal(cuda_device(1, &device, &error), TW_OK);
    assert_int_equal(device->capability, 86);
    assert_int_equal(device->sms, 28);
    assert_int_equal(device->shared_per_block, 99 << 10);
    assert_int_equal(device->shared_per_sm, 100 << 10);
    assert_int_equal(device->l2_bytes, 6 << 20);
    ASSERT_CONTAINS(device->name, "sm_86");
    assert_null(current_context());
    expect_refusal(2, TW_ERROR_MISSING, "no device cuda:2; the driver sees 2 GPUs");
    expect_refusal(-1, TW_ERROR_MISSING, "no device cuda:-1");
    expect_refusal(INT_MAX, TW_ERROR_MISSING, "no device");
}

CHILD_TEST(an_old_driver_is_refused) {
    use_emulator("TILEWRIGHT_EMULATOR_DRIVER", "12020");
    expect_refusal(0, TW_ERROR_MISSING, "supports CUDA 12.2, and 12.4 is needed; install");
}

CHILD_TEST(a_driver_with_no_gpu_says_so) {
    use_emulator("TILEWRIGHT_EMULATOR_FAIL", "cuInit:100");
    expect_refusal(0, TW_ERROR_MISSING, "sees no GPU");
}

CHILD_TEST(a_missing_driver_says_what_to_install) {
    // Only a machine without one can show this.
    if (!dlopen("libcuda.so.1", RTLD_NOW))
        expect_refusal(0, TW_ERROR_MISSING, "install NVIDIA's driver");
}

CHILD_TEST(the_current_context_is_used_if_it_is_that_devices) {
    void *library = use_emulator("TILEWRIGHT_EMULATOR_ARCH", "90,90");
    CudaScope primary;
    assert_int_equal(cuda_enter(0, &primary, &error), TW_OK);
    assert_non_null(current_context());
    cuda_leave(&primary);
    assert_null(current_context());

    CudaContext own = NULL;
    int (*create)(CudaContext *, unsigned, int) = dlsym(library, "cuCtxCreate_v2");
    assert_int_equal(create(&own, 0, 0), 0);
    for (int index = 0; index < 2; index++) {
        CudaScope scope;
        assert_int_equal(cuda_enter(index, &scope, &error), TW_OK);
        assert_int_equal(current_context() == own, index == 0);
        assert_int_not_equal(scope.context_id, primary.context_id);
        cuda_leave(&scope);
        assert_ptr_equal(current_context(), own);
    }
}

static void *allocate_and_release(void *context_id) {
    CudaScope scope;
    void *memory = NULL;
    assert_int_equal(cuda_enter(0, &scope, NULL), TW_OK);
    assert_int_equal(cuda_allocate(&scope, 1024, NULL, &memory, NULL), TW_OK);
    assert_non_null(memory);
    assert_int_equal(cuda_release(memory, NULL, NULL), TW_OK);
    cuda_leave(&scope);
    *(uint64_t *)context_id = scope.context_id;
    return NULL;
}

CHILD_TEST(new_threads_may_all_start_at_once) {
    use_emulator(NULL, NULL);
    pthread_t threads[8];
    uint64_t ids[COUNT(threads)];
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, allocate_and_release, &ids[i]), 0);
    for (int i = 0; i < COUNT(threads); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_int_equal(ids[i], ids[0]);
    }
}

static void expect_to_be_a_child(void) {
    expect_refusal(0, TW_ERROR_CUDA, "forked");
}

CHILD_TEST(a_forked_child_is_refused) {
    use_emulator(NULL, NULL);
    uint64_t id = 0;
    allocate_and_release(&id);
    wait_for_child(start_child(expect_to_be_a_child));
    allocate_and_release(&id);
}

// Fails, as the driver would during a capture, unless the thread's mode is relaxed.
static unsigned allocate_during_capture(unsigned long long *address, size_t bytes, CudaPool pool,
                                        CudaStream stream) {
    (void)pool;
    (void)stream;
    unsigned mode = CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    *address = bytes;
    return mode == CAPTURE_MODE_RELAXED ? 0 : 1;
}

CHILD_TEST(failures_are_named_and_leave_the_capture_mode_alone) {
    use_emulator("TILEWRIGHT_EMULATOR_FAIL", "cuDevicePrimaryCtxRetain");
    expect_refusal(0, TW_ERROR_CUDA, "opening the GPU failed");
    setenv("TILEWRIGHT_EMULATOR_FAIL", "cuMemAllocFromPoolAsync:2", 1);
    CudaScope scope;
    void *handle = NULL;
    assert_int_equal(cuda_enter(0, &scope, &error), TW_OK);
    assert_int_equal(cuda_allocate(&scope, 1, NULL, &handle, &error), TW_ERROR_MEMORY);
    ASSERT_CONTAINS(error.message, "CUDA_ERROR_OUT_OF_MEMORY");
    char junk[] = "not a cubin";
    assert_int_equal(cuda_load_module(&(Text){.data = junk}, &handle, &error), TW_ERROR_CUDA);
    ASSERT_CONTAINS(error.message, "install an NVRTC of CUDA 13");

    cuda.cuMemAllocFromPoolAsync = allocate_during_capture;
    assert_int_equal(cuda_allocate(&scope, 1, NULL, &handle, &error), TW_OK);
    unsigned mode = 0;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    assert_int_equal(mode, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_devices_are_described),
        cmocka_unit_test(test_an_old_driver_is_refused),
        cmocka_unit_test(test_a_driver_with_no_gpu_says_so),
        cmocka_unit_test(test_a_missing_driver_says_what_to_install),
        cmocka_unit_test(test_the_current_context_is_used_if_it_is_that_devices),
        cmocka_unit_test(test_new_threads_may_all_start_at_once),
        cmocka_unit_test(test_a_forked_child_is_refused),
        cmocka_unit_test(test_failures_are_named_and_leave_the_capture_mode_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
