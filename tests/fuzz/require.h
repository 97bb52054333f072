// How a fuzzer says that a rule was broken.
#ifndef TW_TESTS_FUZZ_REQUIRE_H
#define TW_TESTS_FUZZ_REQUIRE_H

#include <stdbool.h>
#include <stdlib.h>

static inline void require(bool condition) {
    if (!condition)
        abort();
}

#endif
