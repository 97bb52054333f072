// C functions for cp.async, which copies from global to shared memory in the background, and with
// no register. Ampere and every later GPU have it. Any one thread may call these.
#ifndef TW_PTX_COPY_H
#define TW_PTX_COPY_H

#include "device/ptx/base.h"

// Starts to write `bytes`, a constant: 4, 8 or 16. The first `valid` of them are read, and the rest
// are zeros. Both addresses are multiples of `bytes`.
DEVICE void copy_async(u32 to, const char *from, int bytes, int valid) {
    if (bytes == 4)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                     "r"(valid));
    if (bytes == 8)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from),
                     "r"(valid));
    if (bytes == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(valid));
}

// Makes one commit group of the copies that this thread has started since its last. An empty commit
// group counts too.
DEVICE void copy_async_commit(void) {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Returns when all but this thread's newest `pending` commit groups have landed. It takes a
// constant.
#define copy_async_wait(pending) \
    asm volatile("cp.async.wait_group %0;" ::"n"((int)(pending)) : "memory")

#endif
