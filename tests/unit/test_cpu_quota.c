// A container's CPU quota, read from copies of the files that Linux keeps it in.
#include "base/file.h"
#include "cpu/cores.h"
#include "tests/unit/scratch.h"

static void put(const char *name, const char *text) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", name);
    *strrchr(folder, '/') = '\0';
    assert_int_equal(file_make_directories(folder, NULL), TW_OK);
    assert_int_equal(file_write(name, text, strlen(text), NULL), TW_OK);
}

static int64_t cores(void) {
    return cores_in_quota(scratch);
}

static void test_no_quota_is_no_limit(void **state) {
    (void)state;
    assert_int_equal(cores(), INT64_MAX);
    put("proc/self/cgroup", "");
    assert_int_equal(cores(), INT64_MAX);
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/cpu.max", "max 100000\n");
    assert_int_equal(cores(), INT64_MAX);
    put("proc/self/cgroup", "1:cpu:/\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cores(), INT64_MAX);
}

static void test_the_least_of_a_group_and_its_parents_counts(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/pod/job:1\n");
    put("sys/fs/cgroup/pod/job:1/cpu.max", "850000 100000\n");
    assert_int_equal(cores(), 8);
    put("sys/fs/cgroup/pod/cpu.max", "150000 50000\n");
    assert_int_equal(cores(), 3);
    put("sys/fs/cgroup/cpu.max", "20000 100000\n");
    assert_int_equal(cores(), 1);
}

static void test_version_1_wins_and_may_be_mounted_at_its_group(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/\n5:cpuset:/other\n4:cpuacct,cpu:/docker/abc\n3:memory:/\n");
    put("sys/fs/cgroup/cpu.max", "100000 100000\n");
    put("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "200000\n");
    put("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cores(), 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_no_quota_is_no_limit),
        SCRATCH_TEST(test_the_least_of_a_group_and_its_parents_counts),
        SCRATCH_TEST(test_version_1_wins_and_may_be_mounted_at_its_group),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
