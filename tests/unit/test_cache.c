// Kernels on disk: hits, every kind of miss, and processes that share a folder.
#include "cache/cache.h"
#include "tests/unit/scratch.h"

#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>

static char BYTES[] = "a binary\0with a NUL";
static const Text BINARY = {.data = BYTES, .size = sizeof BYTES};
static const Digest KEY = {{1, 2, 3}};
static const Digest OTHER_KEY = {{4}};

static bool hits(const Digest *key) {
    Text binary = {0};
    bool hit = cache_read(key, &binary);
    assert_int_equal(binary.size, hit ? BINARY.size : 0);
    if (hit)
        assert_memory_equal(binary.data, BINARY.data, BINARY.size);
    text_free(&binary);
    return hit;
}

// Gives the first one's path.
static size_t count_entries(const char *pattern, char first[PATH_MAX]) {
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    if (count > 0 && first)
        snprintf(first, PATH_MAX, "%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static void write_one_entry(char path[PATH_MAX]) {
    setenv("TILEWRIGHT_CACHE_DIR", in_scratch("new/cache"), 1);
    assert_false(hits(&KEY));
    cache_write(&KEY, "kernel", &BINARY);
    assert_int_equal(count_entries("new/cache/kernels/*", path), 1);
    assert_true(hits(&KEY));
}

static void test_every_truncation_and_changed_byte_is_a_miss(void **state) {
    (void)state;
    char path[PATH_MAX];
    write_one_entry(path);
    Text entry = {0};
    assert_int_equal(file_read(path, &entry, NULL), TW_OK);
    for (size_t i = 0; i < entry.size; i++) {
        assert_int_equal(file_write(path, entry.data, i, NULL), TW_OK);
        assert_false(hits(&KEY));
        entry.data[i] ^= 1;
        assert_int_equal(file_write(path, entry.data, entry.size, NULL), TW_OK);
        assert_false(hits(&KEY));
        entry.data[i] ^= 1;
    }
    assert_int_equal(file_write(path, entry.data, entry.size + 1, NULL), TW_OK);
    assert_false(hits(&KEY));
    text_free(&entry);
    cache_write(&KEY, "kernel", &BINARY);
    assert_true(hits(&KEY));
}

static void test_a_foreign_entry_is_a_miss(void **state) {
    (void)state;
    char path[PATH_MAX];
    char other_path[PATH_MAX];
    write_one_entry(path);
    assert_false(hits(&OTHER_KEY));
    cache_write(&OTHER_KEY, "other", &BINARY);
    assert_int_equal(count_entries("new/cache/kernels/04*", other_path), 1);
    assert_int_equal(rename(other_path, path), 0);
    assert_false(hits(&KEY));

    assert_int_equal(remove(path), 0);
    assert_int_equal(mkfifo(path, S_IRWXU), 0);
    assert_false(hits(&KEY));
    assert_int_equal(remove(path), 0);
    assert_int_equal(mkdir(path, S_IRWXU), 0);
    cache_write(&KEY, "kernel", &BINARY);
    assert_false(hits(&KEY));
    assert_int_equal(count_entries("new/cache/kernels/*", NULL), 1);
}

static void test_another_version_of_the_format_is_a_miss(void **state) {
    (void)state;
    char path[PATH_MAX];
    write_one_entry(path);
    Text entry = {0};
    assert_int_equal(file_read(path, &entry, NULL), TW_OK);
    entry.data[strcspn(entry.data, "\n") - 1]++;
    size_t checked_size = entry.size - sizeof(Digest);
    Digest checksum = hash_sha256(entry.data, checked_size);
    memcpy(entry.data + checked_size, &checksum, sizeof checksum);
    assert_int_equal(file_write(path, entry.data, entry.size, NULL), TW_OK);
    assert_false(hits(&KEY));
    text_free(&entry);
}

CHILD_TEST(an_unwritable_or_full_cache_is_harmless) {
    make_file(".", "file");
    setenv("TILEWRIGHT_CACHE_DIR", "file/cache", 1);
    cache_write(&KEY, "kernel", &BINARY);
    assert_false(hits(&KEY));

    setenv("TILEWRIGHT_CACHE_DIR", "full", 1);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}), 0);
    cache_write(&KEY, "kernel", &BINARY);
    assert_false(hits(&KEY));
    assert_int_equal(count_entries("full/kernels/*", NULL), 0);
}

CHILD_TEST(the_folder_follows_the_settings) {
    setenv("TILEWRIGHT_CACHE_DIR", "", 1);
    setenv("HOME", in_scratch("home"), 1);
    setenv("XDG_CACHE_HOME", in_scratch("xdg"), 1);
    cache_write(&KEY, "kernel", &BINARY);
    assert_int_equal(count_entries("xdg/tilewright/kernels/*", NULL), 1);

    setenv("XDG_CACHE_HOME", "relative", 1);
    cache_write(&KEY, "kernel", &BINARY);
    assert_int_equal(count_entries("home/.cache/tilewright/kernels/*", NULL), 1);

    unsetenv("HOME");
    cache_write(&KEY, "kernel", &BINARY);
    assert_false(hits(&KEY));
    assert_int_equal(count_entries("*", NULL), 2);
}

static void write_and_read(void) {
    for (int i = 0; i < 50; i++) {
        cache_write(&KEY, "kernel", &BINARY);
        assert_true(hits(&KEY));
    }
}

static void test_processes_share_a_cold_cache(void **state) {
    (void)state;
    setenv("TILEWRIGHT_CACHE_DIR", in_scratch("a/b/c"), 1);
    pid_t children[8];
    for (int i = 0; i < COUNT(children); i++)
        children[i] = start_child(write_and_read);
    for (int i = 0; i < COUNT(children); i++)
        wait_for_child(children[i]);
    assert_int_equal(count_entries("a/b/c/kernels/*", NULL), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_every_truncation_and_changed_byte_is_a_miss),
        SCRATCH_TEST(test_a_foreign_entry_is_a_miss),
        SCRATCH_TEST(test_another_version_of_the_format_is_a_miss),
        SCRATCH_TEST(test_an_unwritable_or_full_cache_is_harmless),
        SCRATCH_TEST(test_the_folder_follows_the_settings),
        SCRATCH_TEST(test_processes_share_a_cold_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
