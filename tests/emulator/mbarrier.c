// mbarriers: phases, arrivals from this CTA and its peers, and counts of bytes.
#include <stdio.h>
#include <string.h>

#include "machine.h"

enum { MOST_COUNT = (1 << 20) - 1 };

// The barrier's bytes in shared memory hold the address of this, so that damage to them shows.
struct Mbarrier {
    u32 offset;
    int arrivals;
    int pending_arrivals;
    int pending_bytes; // negative if bytes came before they were expected
    u32 phase;
    const Thread *initialiser;
    Time published_at;
    // One more than the phase of the latest arrival from a peer, until it is known to have landed.
    u32 in_flight;
    Queue queue;
    Mbarrier *next;
};

static u32 checked_offset(u32 address) {
    return shared_offset(address, BARRIER_BYTES, BARRIER_BYTES, "mbarrier");
}

static Mbarrier *find(const Cta *cta, u32 address) {
    u32 offset = checked_offset(address);
    Mbarrier *barrier = cta->mbarriers;
    while (barrier && barrier->offset != offset)
        barrier = barrier->next;
    if (!barrier)
        fault(LAUNCH_FAILED, "the mbarrier at shared offset %u of CTA %d is not initialised",
              offset, cta->index);
    u64 mark = (uintptr_t)barrier;
    if (memcmp(shared_bytes(cta, offset), &mark, sizeof mark) != 0)
        fault(LAUNCH_FAILED, "the mbarrier at shared offset %u has been overwritten", offset);
    return barrier;
}

static Mbarrier *find_published(const Cta *cta, u32 address) {
    Mbarrier *barrier = find(cta, address);
    if (!barrier->published_at)
        fault(LAUNCH_FAILED, "the mbarrier at shared offset %u had no fence after barrier_init",
              barrier->offset);
    if (cta != self->cta && cta->cluster->met_at < barrier->published_at)
        fault(LAUNCH_FAILED, "a peer's mbarrier is used with no cluster barrier since its init");
    return barrier;
}

void barrier_init(u32 barrier, u32 arrivals) {
    Cta *cta = self->cta;
    require_capability(80, "mbarrier");
    if (arrivals < 1 || arrivals > MOST_COUNT)
        fault(ILLEGAL_INSTRUCTION, "an mbarrier cannot count %u arrivals", arrivals);
    Mbarrier *state = cluster_allocate(cta->cluster, sizeof *state);
    state->offset = checked_offset(barrier);
    state->arrivals = (int)arrivals;
    state->pending_arrivals = (int)arrivals;
    state->initialiser = self;
    state->next = cta->mbarriers;
    cta->mbarriers = state;
    shared_store(barrier, (uintptr_t)state, BARRIER_BYTES);
}

void mbarrier_publish(void) {
    for (Mbarrier *barrier = self->cta->mbarriers; barrier; barrier = barrier->next)
        if (barrier->initialiser == self && !barrier->published_at)
            barrier->published_at = tick();
}

void fence_barrier_init(void) {
    require_capability(90, "fence.mbarrier_init");
    mbarrier_publish();
}

static void end_phase_if_complete(Mbarrier *barrier) {
    if (barrier->pending_arrivals != 0 || barrier->pending_bytes != 0)
        return;
    barrier->phase++;
    barrier->pending_arrivals = barrier->arrivals;
    wake_all(&barrier->queue);
}

static void arrive(Mbarrier *barrier) {
    if (barrier->pending_arrivals == 0)
        fault(LAUNCH_FAILED, "the mbarrier at shared offset %u gets more than its %d arrivals",
              barrier->offset, barrier->arrivals);
    order_before_cta_sync();
    barrier->pending_arrivals--;
    end_phase_if_complete(barrier);
}

Mbarrier *mbarrier_for_tma(Cta *cta, u32 address) {
    return find_published(cta, address);
}

void mbarrier_count_bytes(Mbarrier *barrier, int bytes) {
    barrier->pending_bytes -= bytes;
    end_phase_if_complete(barrier);
}

Cta *cluster_peer(u32 rank, const char *access) {
    if (rank >= (u32)launch.cluster_size)
        fault(ILLEGAL_ADDRESS, "%s to rank %u of a cluster of %d", access, rank,
              launch.cluster_size);
    Cta *peer = &self->cta->cluster->ctas[rank];
    if (peer->live == 0)
        fault(LAUNCH_FAILED, "%s to CTA %d, which has exited", access, peer->index);
    return peer;
}

void barrier_arrive(u32 barrier) {
    arrive(find(self->cta, barrier));
}

void barrier_arrive_at(u32 barrier, u32 rank) {
    require_capability(90, "a remote arrival");
    const Cta *peer = cluster_peer(rank, "an arrival");
    Mbarrier *state = peer == self->cta ? find(peer, barrier) : find_published(peer, barrier);
    if (peer != self->cta)
        state->in_flight = state->phase + 1;
    arrive(state);
}

void barrier_arrive_expect(u32 barrier, u32 bytes) {
    require_capability(90, "expect_tx");
    Mbarrier *state = find(self->cta, barrier);
    if ((s64)state->pending_bytes + bytes > MOST_COUNT)
        fault(ILLEGAL_INSTRUCTION, "an mbarrier cannot expect %u bytes", bytes);
    state->pending_bytes += (int)bytes;
    arrive(state);
}

void send_word(u32 to, u32 word, u32 barrier, u32 rank) {
    if (launch.cluster_size == 1)
        fault(ILLEGAL_INSTRUCTION, "st.async needs a cluster");
    const u32 offset = shared_offset(to, sizeof word, sizeof word, "st.async");
    memcpy(shared_bytes(cluster_peer(rank, "st.async"), offset), &word, sizeof word);
    barrier_arrive_at(barrier, rank);
}

// A thread that sleeps through two phases misses both, as it would on the hardware.
void barrier_wait(u32 barrier, u32 parity) {
    Mbarrier *state = find(self->cta, barrier);
    if (parity > 1)
        fault(ILLEGAL_INSTRUCTION, "a phase's parity cannot be %u", parity);
    while (state->phase % 2 == parity)
        wait_in(&state->queue, "the mbarrier at shared offset %llu, parity %llu", state->offset,
                parity);
    if (state->in_flight <= state->phase)
        state->in_flight = 0;
    order_after_cta_sync();
}

void mbarrier_arrivals_landed(void) {
    for (Mbarrier *barrier = self->cta->mbarriers; barrier; barrier = barrier->next)
        barrier->in_flight = 0;
}

void mbarrier_cta_exited(const Cta *cta) {
    for (const Mbarrier *barrier = cta->mbarriers; barrier; barrier = barrier->next)
        if (barrier->in_flight)
            fault(LAUNCH_FAILED,
                  "a peer's arrival may still be on its way to shared offset %u of CTA %d, which "
                  "has exited",
                  barrier->offset, cta->index);
}

void mbarrier_report(const Cta *cta) {
    for (const Mbarrier *barrier = cta->mbarriers; barrier; barrier = barrier->next)
        if (barrier->queue.first)
            fprintf(stderr, "    mbarrier %u: phase %u lacks %d of %d arrivals and %d bytes\n",
                    barrier->offset, barrier->phase, barrier->pending_arrivals, barrier->arrivals,
                    barrier->pending_bytes);
}
