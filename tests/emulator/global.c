// Global memory as kernels see it: bounds, alignment, flags, and the order between CTAs.
//
// Each word remembers its last writer in this launch. Another CTA may touch it only if the write
// has been released and the toucher has acquired since. A thread shares in the releases and
// acquires of its CTA by synchronising with anyone, so the check errs towards silence.
#include <stdlib.h>
#include <string.h>

#include "machine.h"
#include "memory.h"

enum { WORD_BYTES = 4 };

typedef struct GlobalWrite {
    Time time;
    u32 thread : 28; // in the grid
    u32 byte_mask : WORD_BYTES;
} GlobalWrite;

static u32 grid_thread(const Thread *thread) {
    return (u32)(thread->cta->index * launch.threads + thread->index);
}

// ---- Order ----

void order_before_cta_sync(void) {
    self->synchronised_at = tick();
}

void order_after_cta_sync(void) {
    if (self->acquired_at < self->cta->acquired_at)
        self->acquired_at = self->cta->acquired_at;
    self->follows_previous_kernel |= self->cta->follows_previous_kernel;
}

void order_before_cluster_sync(void) {
    order_before_cta_sync();
    launch.released_at[grid_thread(self)] = self->synchronised_at;
}

void order_after_cluster_sync(void) {
    order_after_cta_sync();
    self->acquired_at = tick();
}

void wait_for_previous_kernel(void) {
    self->follows_previous_kernel = true;
    self->cta->follows_previous_kernel = true;
}

// Launches never overlap here: global_require_previous_kernel assumes the worst instead.
void let_next_kernel_start(void) {
}

void global_require_previous_kernel(void) {
    if (launch.programmatic && !self->follows_previous_kernel)
        fault(LAUNCH_FAILED, "global memory is touched before wait_for_previous_kernel");
}

static void require_ordered(const GlobalWrite *write, const char *address, const char *access) {
    int cta = (int)write->thread / launch.threads;
    int thread = (int)write->thread % launch.threads;
    if (cta == self->cta->index)
        return;
    bool released = launch.released_at[write->thread] > write->time;
    if (!released || self->acquired_at <= write->time)
        fault(LAUNCH_FAILED, "race: global %s at %p of what thread %d of CTA %d wrote, with no %s",
              access, (const void *)address, thread, cta, released ? "acquire" : "release");
}

// ---- Accesses ----

static Allocation *checked_allocation(const char *address, size_t bytes, const char *access) {
    Allocation *allocation = memory_find(address, bytes);
    if (allocation && allocation->device == launch.device)
        return allocation;
    if (allocation)
        fault(ILLEGAL_ADDRESS, "global %s in the memory of device %d", access, allocation->device);
    const Allocation *nearest = memory_nearest(address);
    if (!nearest)
        fault(ILLEGAL_ADDRESS, "global %s outside every allocation", access);
    fault(ILLEGAL_ADDRESS,
          "global %s of %zu bytes at %p is outside every allocation: offset %lld of one of %zu",
          access, bytes, (const void *)address,
          (s64)((uintptr_t)address - (uintptr_t)nearest->start), nearest->bytes);
}

// How many of the bytes from `offset` to `end` lie in the same word as the first.
static size_t bytes_in_word(size_t offset, size_t end) {
    size_t room = WORD_BYTES - offset % WORD_BYTES;
    return end - offset < room ? end - offset : room;
}

static u32 byte_mask(size_t offset, size_t bytes) {
    return ((1U << bytes) - 1) << offset % WORD_BYTES;
}

void global_read(void *to, const char *from, size_t bytes) {
    const Allocation *allocation = checked_allocation(from, bytes, "read");
    size_t offset = (size_t)(from - allocation->start);
    for (size_t end = offset + bytes; allocation->writes && offset < end;) {
        size_t count = bytes_in_word(offset, end);
        const GlobalWrite *write = &allocation->writes[offset / WORD_BYTES];
        if (write->byte_mask & byte_mask(offset, count))
            require_ordered(write, allocation->start + offset, "read");
        offset += count;
    }
    memcpy(to, from, bytes);
}

void global_write(char *to, const void *from, size_t bytes) {
    Allocation *allocation = checked_allocation(to, bytes, "write");
    if (!allocation->writes)
        allocation->writes = calloc(allocation->bytes / WORD_BYTES + 1, sizeof(GlobalWrite));
    if (!allocation->writes)
        fault(OUT_OF_MEMORY, "the host is out of memory");
    size_t start = (size_t)(to - allocation->start);
    u32 thread = grid_thread(self);
    for (size_t done = 0; done < bytes;) {
        size_t count = bytes_in_word(start + done, start + bytes);
        u32 mask = byte_mask(start + done, count);
        GlobalWrite *write = &allocation->writes[(start + done) / WORD_BYTES];
        // Two CTAs may write the same value in either order.
        if ((write->byte_mask & mask) && memcmp(to + done, (const char *)from + done, count) != 0)
            require_ordered(write, to + done, "write");
        *write = (GlobalWrite){launch.clock, thread, mask};
        done += count;
    }
    memcpy(to, from, bytes);
}

static void check_access(const void *address, size_t bytes) {
    global_require_previous_kernel();
    if ((uintptr_t)address & (bytes - 1))
        fault(MISALIGNED_ADDRESS, "misaligned global access of %zu bytes at %p", bytes, address);
}

u64 global_load(const char *from, int bytes) {
    u64 bits = 0;
    check_access(from, (size_t)bytes);
    global_read(&bits, from, (size_t)bytes);
    return bits;
}

u64 global_load_ahead(const char *from, int bytes) {
    return global_load(from, bytes);
}

void global_prefetch(const char *at) {
    checked_allocation(at, 1, "prefetch");
}

void global_store(char *to, u64 bits, int bytes) {
    check_access(to, (size_t)bytes);
    global_write(to, &bits, (size_t)bytes);
}

Vector global_load_vector(const char *from) {
    Vector v;
    check_access(from, sizeof v);
    global_read(&v, from, sizeof v);
    return v;
}

void global_store_vector(char *to, Vector v) {
    check_access(to, sizeof v);
    global_write(to, &v, sizeof v);
}

// ---- Flags ----

void flag_release(u64 *flag, u64 value) {
    global_store((char *)flag, value, sizeof value);
    for (int i = 0; i < launch.threads; i++) {
        const Thread *thread = &self->cta->threads[i];
        Time *released_at = &launch.released_at[grid_thread(thread)];
        if (*released_at < thread->synchronised_at)
            *released_at = thread->synchronised_at;
    }
    launch.released_at[grid_thread(self)] = tick();
    wake_all(&launch.flag_queue);
}

// The lanes vote to leave their loop, which orders no memory between them.
static void leave_together(void *const operands[WARP_SIZE]) {
    (void)operands;
}

void flag_wait_alone(const u64 *flag, u64 value) {
    check_access(flag, sizeof value);
    checked_allocation((const char *)flag, sizeof value, "read");
    while (*flag != value)
        wait_in(&launch.flag_queue, "the flag at %#llx to be %#llx", (uintptr_t)flag, value);
    self->acquired_at = tick();
    self->cta->acquired_at = self->acquired_at;
}

void flag_wait(const u64 *flag, u64 value) {
    flag_wait_alone(flag, value);
    warp_collective("flag_wait", leave_together, NULL);
}

// Increments do not race with each other, so the word keeps its last ordinary writer.
u32 global_increment(u32 *word) {
    dawdle();
    const u32 before = (u32)global_load((const char *)word, sizeof *word);
    *word = before + 1;
    return before;
}
