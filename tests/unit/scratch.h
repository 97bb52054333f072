// A scratch folder for each test, and a fresh process for state that is set up only once.
#ifndef TW_TESTS_SCRATCH_H
#define TW_TESTS_SCRATCH_H

#include "base/file.h"
#include "tests/unit/basics.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

// The current folder, during a SCRATCH_TEST.
static char scratch[PATH_MAX];

static inline int enter_scratch(void **state) {
    (void)state;
    char name[] = BUILD_FOLDER "/scratch-XXXXXX";
    return mkdtemp(name) && realpath(name, scratch) ? chdir(scratch) : -1;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind,
                               struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static inline int leave_scratch(void **state) {
    (void)state;
    enum { OPEN_FOLDERS = 16 };
    return chdir("/") || nftw(scratch, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

// Lasts until the next call.
static inline const char *in_scratch(const char *name) {
    static char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", scratch, name);
    return path;
}

static inline void make_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    assert_int_equal(file_make_directories(folder, NULL), TW_OK);
    assert_int_equal(file_write(path, "?", 1, NULL), TW_OK);
}

static inline pid_t start_child(void (*body)(void)) {
    enum { PATIENCE_SECONDS = 120 };
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        // Or a failure would go on to run the remaining tests in the child.
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGABRT, SIG_DFL);
        signal(SIGSEGV, SIG_DFL);
        body();
        _exit(0);
    }
    return child;
}

static inline void wait_for_child(pid_t child) {
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

// Defines test_NAME, which runs the body that follows in a process of its own.
#define CHILD_TEST(name)                    \
    static void name(void);                 \
    static void test_##name(void **state) { \
        (void)state;                        \
        wait_for_child(start_child(name));  \
    }                                       \
    static void name(void)

#endif
