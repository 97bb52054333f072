// cp.async. A copy may write at any time from its start to the wait for its group. So it spoils its
// destination at once, and brings the data only in that wait.
#include <string.h>

#include "machine.h"

struct AsyncCopy {
    u32 to;
    const char *from;
    int bytes;
    int valid;
    int group;
    AsyncCopy *next;
};

void copy_async(u32 to, const char *from, int bytes, int valid) {
    if ((bytes != 4 && bytes != 8 && bytes != CHUNK_BYTES) || valid < 0 || valid > bytes)
        fault(ILLEGAL_INSTRUCTION, "cp.async cannot copy %d of %d bytes", valid, bytes);
    if (valid > 0)
        global_require_previous_kernel();
    if (valid > 0 && (uintptr_t)from % (u32)bytes != 0)
        fault(MISALIGNED_ADDRESS, "misaligned cp.async of %d bytes from %p", bytes,
              (const void *)from);
    unsigned char poison[CHUNK_BYTES];
    memset(poison, POISON, sizeof poison);
    shared_write(to, poison, (u32)bytes);

    AsyncCopy *copy = self->spare_copies;
    if (copy)
        self->spare_copies = copy->next;
    else
        copy = cluster_allocate(self->cta->cluster, sizeof *copy);
    *copy = (AsyncCopy){to, from, bytes, valid, self->copy_groups, self->copies};
    self->copies = copy;
}

void copy_async_commit(void) {
    self->copy_groups++;
}

// Copies land newest first, since PTX promises no order among them.
void copy_async_wait(int pending) {
    AsyncCopy **link = &self->copies;
    while (*link && (*link)->group >= self->copy_groups - pending)
        link = &(*link)->next;
    while (*link) {
        AsyncCopy *copy = *link;
        unsigned char data[CHUNK_BYTES] = {0};
        if (copy->valid > 0)
            global_read(data, copy->from, (size_t)copy->valid);
        shared_write(copy->to, data, (u32)copy->bytes);
        *link = copy->next;
        copy->next = self->spare_copies;
        self->spare_copies = copy;
    }
}
