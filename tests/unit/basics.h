// cmocka with the headers it needs first, and small aids that several unit tests share.
#ifndef TW_TESTS_BASICS_H
#define TW_TESTS_BASICS_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

// Like fail_msg, which cmocka does not declare as never returning.
#define REQUIRE(condition, ...)    \
    do {                           \
        if (!(condition)) {        \
            fail_msg(__VA_ARGS__); \
            abort();               \
        }                          \
    } while (0)

#define ASSERT_CONTAINS(text, part) REQUIRE(strstr(text, part), "no \"%s\" in \"%s\"", part, text)

// Tells -0 from 0, and takes all NaNs as one.
static inline bool same_value(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

#define ASSERT_SAME(a, b) REQUIRE(same_value(a, b), "%a is not %a", (double)(a), (double)(b))

// From `least` to `most`, inclusive, and the same on every run.
static inline int random_int(int least, int most) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return least + (int)((state >> 33) % (uint64_t)(most - least + 1));
}

#endif
