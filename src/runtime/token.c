// Draws the value that raises a launch's flags. Garbage in the workspace must not look like it,
// even what an earlier launch or an earlier process left.
#include "runtime/launch.h"

#include <stdatomic.h>
#include <time.h>

uint64_t draw_token(void) {
    const uint64_t scatter = 0x9E3779B97F4A7C15ULL; // odd, with its bits well spread
    static _Atomic uint64_t drawn;
    if (drawn == 0) {
        struct timespec now = {0};
        timespec_get(&now, TIME_UTC);
        const uint64_t place = ((uintptr_t)&drawn * scatter + (uint64_t)now.tv_sec) * scatter;
        drawn += (place + (uint64_t)now.tv_nsec) * scatter;
    }
    return (2 * ++drawn + 1) * scatter;
}
