// Draws the value with which a launch's warps flag that their partial sums are ready. Nobody clears
// the workspace, so the value must differ from whatever lies there, even from what an earlier
// launch or an earlier process left.
#include "runtime/launch.h"

#include <stdatomic.h>
#include <time.h>

uint64_t draw_token(void) {
    const uint64_t scatter = 0x9E3779B97F4A7C15ULL; // It is odd, and its bits are well spread.
    static _Atomic uint64_t drawn;
    // The count starts from the time and an address, so that each process has its own values.
    if (drawn == 0) {
        struct timespec now = {0};
        timespec_get(&now, TIME_UTC);
        const uint64_t place = ((uintptr_t)&drawn * scatter + (uint64_t)now.tv_sec) * scatter;
        drawn += (place + (uint64_t)now.tv_nsec) * scatter;
    }
    // A product of odd numbers is odd, so it is never 0.
    return (2 * ++drawn + 1) * scatter;
}
