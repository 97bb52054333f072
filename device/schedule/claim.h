// How the Hopper kernel's clusters claim tiles, so that a launch can share the GPU.
//
// A fixed schedule gives each cluster an equal share. If another kernel holds even one SM, one
// cluster cannot start until another has ended, and the launch takes twice as long. So in a long
// launch only a cluster's piece and its first whole tile are fixed. It claims each further tile by
// adding 1 to a counter in the workspace, and a cluster that starts late finds few left. A whole
// tile is summed in the same order by any cluster, so the result has the same bits.
//
//     init_mailboxes  one thread of each CTA calls it, where it sets up its other barriers
//     open_counter    one thread of each CTA calls it, once the previous kernel has ended
//     claim_tile      a producer that is_claimer calls it during a work
//     share_claim     it calls this after that work's last load
//     take_next       is take_work for all of the kernel's threads
//
// If Params has a counter, every whole tile must have STAGES steps or more.
#ifndef TW_DEVICE_SCHEDULE_CLAIM_H
#define TW_DEVICE_SCHEDULE_CLAIM_H

#include "device/constants.h"
#include "device/ptx/hopper.h"
#include "device/schedule/place.h"

// A claim reaches the cluster's threads through a few mailboxes in each CTA's shared memory, which
// are used in turn. Each is a barrier and then a word. Nobody need say that a mailbox has been
// read: the ring keeps the producer within three tiles of the slowest reader.
DEVICE u32 mailbox(u32 turn) {
    return shared_base() + MAILBOXES_OFFSET + turn % MAILBOXES * MAILBOX_BYTES;
}

DEVICE void init_mailboxes(void) {
    UNROLL
    for (u32 turn = 0; turn < MAILBOXES; turn++)
        barrier_init(mailbox(turn), 1);
}

// The workspace holds garbage, so the first CTA clears the counter, and raises a flag to say so.
DEVICE void open_counter(const Params *p) {
    if (!p->counter || block_index() != 0 || whole_tile_count(p) == 0)
        return;
    global_store((char *)&p->counter->claims, 0, sizeof(u32));
    flag_release(&p->counter->flag, p->token);
}

// Whether this CTA claims a tile to follow the cursor's present work.
DEVICE int is_claimer(const Params *p, const Cursor *cursor) {
    return p->counter && cursor->whole_tiles > 0 && cluster_rank() == 0;
}

// Returns the number of claims before this one. The answer takes as long as a load, but the thread
// goes on until it uses it.
DEVICE u32 claim_tile(const Params *p, const Cursor *cursor) {
    if (cursor->whole_tiles == 1)
        flag_wait_alone(&p->counter->flag, p->token);
    return global_increment(&p->counter->claims);
}

// Every whole tile leads to one claim, so the last claim knows that it is the last. It lowers the
// flag, because a CUDA graph replays a launch with the same token.
DEVICE void share_claim(const Params *p, const Cursor *cursor, u32 claim) {
    if (claim == whole_tile_count(p) - 1)
        global_store((char *)&p->counter->flag, 0, sizeof(u64));
    const u32 barrier = mailbox(cursor->whole_tiles - 1);
    if (CLUSTER == 1) {
        shared_store(barrier + BARRIER_BYTES, claim, sizeof claim);
        barrier_arrive(barrier);
    } else {
        UNROLL
        for (u32 rank = 0; rank < CLUSTER; rank++)
            send_word(barrier + BARRIER_BYTES, claim, barrier, rank);
    }
}

// The claimed tiles follow those that are fixed.
DEVICE int take_next(const Params *p, Cursor *cursor, Work *work) {
    if (p->counter && cursor->whole_tiles > 0) {
        const u32 turn = cursor->whole_tiles - 1;
        barrier_wait(mailbox(turn), turn / MAILBOXES % 2);
        const u32 claim = (u32)shared_load(mailbox(turn) + BARRIER_BYTES, sizeof claim);
        cursor->next_tile = split_tile_count(p) + p->partition.clusters + claim;
    }
    return take_work(p, cursor, work);
}

#endif
