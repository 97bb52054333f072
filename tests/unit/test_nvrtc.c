// Finding NVRTC, and compiling with the real one where it is installed.
#include "cuda/abi.h"
#include "cuda/nvrtc.h"
#include "cuda/search.h"
#include "tests/unit/scratch.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

enum { OLD_DRIVER = 12080, NEW_DRIVER = 13000 };

static const char SOURCE[] = "static __device__ int unused(int x) { return x; }\n"
                             "extern \"C\" __global__ void probe(float *x) {\n"
                             "    x[0] = x[1] * x[2] + x[3];\n"
                             "}\n";

static tw_error error;
static char found[PATH_MAX];

static void expect_to_find(int driver_version, const char *name) {
    assert_int_equal(search_nvrtc(driver_version, OLDEST_CUDA_VERSION, found, &error), TW_OK);
    assert_string_equal(found, in_scratch(name));
}

CHILD_TEST(the_setting_comes_first) {
    make_file(".", "real.so");
    assert_int_equal(symlink("real.so", "link.so"), 0);
    setenv("TILEWRIGHT_NVRTC", "link.so", 1);
    expect_to_find(0, "real.so");
    setenv("TILEWRIGHT_NVRTC", "absent.so", 1);
    assert_int_equal(search_nvrtc(OLD_DRIVER, OLDEST_CUDA_VERSION, found, &error),
                     TW_ERROR_MISSING);
    ASSERT_CONTAINS(error.message, "'absent.so'");
    ASSERT_CONTAINS(error.message, "pip install --upgrade nvidia-cuda-nvrtc-cu12");
}

// A toolkit of CUDA 12 on this machine would be found before the test's own files.
static bool has_cuda_12(void) {
    unsetenv("TILEWRIGHT_NVRTC");
    return search_nvrtc(OLD_DRIVER, OLDEST_CUDA_VERSION, found, NULL) == TW_OK &&
           strstr(found, ".so.12");
}

CHILD_TEST(an_old_driver_gets_an_old_nvrtc) {
    if (has_cuda_12())
        return;
    make_file("toolkit/lib64", "libnvrtc.so.13");
    make_file("[env]/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib", "libnvrtc.so.12");
    setenv("CUDA_HOME", in_scratch("toolkit"), 1);
    assert_int_equal(search_nvrtc(OLD_DRIVER, OLDEST_CUDA_VERSION, found, &error), TW_OK);
    ASSERT_CONTAINS(found, ".so.13");
    setenv("VIRTUAL_ENV", in_scratch("[env]"), 1);
    assert_int_equal(search_nvrtc(NEW_DRIVER, OLDEST_CUDA_VERSION, found, &error), TW_OK);
    ASSERT_CONTAINS(found, ".so.13");
    const char *wheel = "[env]/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12";
    expect_to_find(OLD_DRIVER, wheel);

    make_file("toolkit/lib64", "libnvrtc.so.12.1.105");
    assert_int_equal(symlink("libnvrtc.so.12.1.105", "toolkit/lib64/libnvrtc.so.12"), 0);
    expect_to_find(OLD_DRIVER, wheel);
    make_file("toolkit/lib64", "libnvrtc.so.12");
    expect_to_find(OLD_DRIVER, "toolkit/lib64/libnvrtc.so.12");
}

#define WHEEL "env/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"

static void expect_compiler(const char *arch, const char *name) {
    Text identity = {0};
    assert_int_equal(nvrtc_identity(arch, &identity, &error), TW_OK);
    ASSERT_CONTAINS(identity.data, name);
    text_free(&identity);
}

CHILD_TEST(each_gpu_gets_the_first_that_can_compile_for_it) {
    if (has_cuda_12())
        return;
    setenv("TILEWRIGHT_EMULATOR_DRIVER", "12080", 1);
    assert_non_null(dlopen(BUILD_FOLDER "/emulator/libcuda.so.1", RTLD_NOW));
    make_file("toolkit/lib64", "libnvrtc.so.12.4.127");
    assert_int_equal(symlink("libnvrtc.so.12.4.127", "toolkit/lib64/libnvrtc.so.12"), 0);
    make_file("toolkit/lib64", "libnvrtc.so.13");
    make_file(WHEEL, "libnvrtc.so.12");
    make_file(WHEEL, "libnvrtc-builtins.so.12.8");
    setenv("CUDA_HOME", in_scratch("toolkit"), 1);
    setenv("VIRTUAL_ENV", in_scratch("env"), 1);
    expect_compiler("sm_90a", "toolkit/lib64/libnvrtc.so.12.4.127 ");
    expect_compiler("sm_120", WHEEL "/libnvrtc.so.12 ");
    expect_compiler("sm_100", WHEEL "/libnvrtc.so.12 ");
    expect_compiler("sm_121", "/libnvrtc.so.13");
    expect_compiler("sm_110", "/libnvrtc.so.13");
    expect_compiler("sm_80", "toolkit/lib64/libnvrtc.so.12.4.127 ");
}

CHILD_TEST(the_identity_needs_no_loading) {
    make_file(".", "junk.so");
    assert_int_equal(utimensat(AT_FDCWD, "junk.so", (struct timespec[]){{0, 0}, {1234, 0}}, 0), 0);
    setenv("TILEWRIGHT_NVRTC", "junk.so", 1);
    Text text = {0};
    assert_int_equal(nvrtc_identity("sm_86", &text, &error), TW_OK);
    ASSERT_CONTAINS(text.data, "/junk.so 1 1234.000000000 sm_86");
    ASSERT_CONTAINS(text.data, "--fmad=false");
    assert_int_equal(nvrtc_compile("probe", SOURCE, "sm_86", TW_FORMAT_PTX, &text, &error),
                     TW_ERROR_MISSING);
    ASSERT_CONTAINS(error.message, "junk.so: "); // the loader's reason follows
    ASSERT_CONTAINS(error.message, "pip install");
}

static Text compile(const char *source, const char *arch, tw_format format, tw_status status) {
    Text binary = {0};
    assert_int_equal(nvrtc_compile("probe", source, arch, format, &binary, &error), status);
    return binary;
}

static void compile_with_the_real_one(void) {
    Text ptx = compile(SOURCE, "sm_90a", TW_FORMAT_PTX, TW_OK);
    assert_int_equal(strlen(ptx.data), ptx.size);
    ASSERT_CONTAINS(ptx.data, ".target sm_90a");
    ASSERT_CONTAINS(ptx.data, "mul.rn.f32"); // not contracted

    compile("static __device__ int unused;\nnonsense", "sm_80", TW_FORMAT_CUBIN, TW_ERROR_CUDA);
    ASSERT_CONTAINS(error.message, "probe(2): error");
    compile(SOURCE, "sm_999", TW_FORMAT_CUBIN, TW_ERROR_MISSING);
    ASSERT_CONTAINS(error.message, "cannot compile for sm_999");

    int errors = dup(STDERR_FILENO);
    dup2(creat("log", S_IRWXU), STDERR_FILENO);
    setenv("TILEWRIGHT_LOG", "1", 1);
    compile(SOURCE, "sm_80", TW_FORMAT_CUBIN, TW_OK);
    assert_int_equal(lseek(STDERR_FILENO, 0, SEEK_CUR), 0);
    setenv("TILEWRIGHT_LOG", "2", 1);
    Text cubin = compile(SOURCE, "sm_80", TW_FORMAT_CUBIN, TW_OK);
    dup2(errors, STDERR_FILENO);
    assert_memory_equal(cubin.data, ELFMAG, SELFMAG);
    Text log = {0};
    assert_int_equal(file_read("log", &log, NULL), TW_OK);
    ASSERT_CONTAINS(log.data, "0 bytes spill stores");
    assert_null(strstr(log.data, "warning"));
}

static void test_the_real_one_compiles(void **state) {
    (void)state;
    if (search_nvrtc(0, OLDEST_CUDA_VERSION, found, NULL) != TW_OK)
        skip();
    wait_for_child(start_child(compile_with_the_real_one));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_the_setting_comes_first),
        SCRATCH_TEST(test_an_old_driver_gets_an_old_nvrtc),
        SCRATCH_TEST(test_each_gpu_gets_the_first_that_can_compile_for_it),
        SCRATCH_TEST(test_the_identity_needs_no_loading),
        SCRATCH_TEST(test_the_real_one_compiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
