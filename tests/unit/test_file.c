// Whole files and folders. The tests run in a new, empty folder.
#include "base/file.h"
#include "tests/unit/basics.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    REQUIRE(folder, "cannot list %s", path);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count - 2;
}

static void check_contents(const char *path, const char *bytes, size_t size) {
    Text text = {0};
    assert_int_equal(file_read(path, &text, NULL), TW_OK);
    assert_int_equal(text.size, size);
    assert_memory_equal(text.data, bytes, size);
    assert_int_equal(text.data[size], '\0');
    text_free(&text);
}

static void test_files_are_written_replaced_and_read(void **state) {
    (void)state;
    static char bytes[100000];
    for (int i = 0; i < COUNT(bytes); i++)
        bytes[i] = (char)random_int(0, 127);
    assert_int_equal(file_write("file", bytes, sizeof bytes, NULL), TW_OK);
    check_contents("file", bytes, sizeof bytes);
    assert_int_equal(file_write("file", NULL, 0, NULL), TW_OK);
    check_contents("file", "", 0);
    assert_int_equal(count_entries("."), 1);
    assert_int_equal(remove("file"), 0);
}

static void test_a_failed_write_leaves_the_old_file_and_nothing_else(void **state) {
    (void)state;
    assert_int_equal(file_write("file", "old", 3, NULL), TW_OK);
    // A limit on the size of files stands in for a full disk.
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max}), 0);
    tw_status status = file_write("file", "too long", 8, NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(status, TW_ERROR_IO);
    check_contents("file", "old", 3);
    assert_int_equal(count_entries("."), 1);
    assert_int_equal(remove("file"), 0);
}

static void test_failures_name_the_path(void **state) {
    (void)state;
    Text text = {0};
    tw_error error;
    assert_int_equal(file_read("absent", &text, &error), TW_ERROR_IO);
    ASSERT_CONTAINS(error.message, "'absent'");
    assert_int_equal(file_read(".", &text, &error), TW_ERROR_IO);
    assert_null(text.data);
    assert_int_equal(file_write("absent/file", "", 0, &error), TW_ERROR_IO);
    ASSERT_CONTAINS(error.message, "'absent/file'");
}

static void test_folders_are_made_with_their_parents(void **state) {
    (void)state;
    assert_int_equal(file_make_directories("a//b/", NULL), TW_OK);
    assert_int_equal(file_make_directories("a/b", NULL), TW_OK);
    assert_int_equal(file_write("a/b/file", "", 0, NULL), TW_OK);
    assert_int_equal(file_make_directories("a/b/file", NULL), TW_ERROR_IO);
    assert_int_equal(file_write("a/b", "", 0, NULL), TW_ERROR_IO);
    assert_int_equal(remove("a/b/file") || remove("a/b") || remove("a"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_files_are_written_replaced_and_read),
        cmocka_unit_test(test_a_failed_write_leaves_the_old_file_and_nothing_else),
        cmocka_unit_test(test_failures_name_the_path),
        cmocka_unit_test(test_folders_are_made_with_their_parents),
    };
    char folder[] = BUILD_FOLDER "/files-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder) != 0)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures || remove(folder);
}
