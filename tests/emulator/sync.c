// Threads together: warp collectives, the barriers that count threads, and setmaxnreg.
#include "machine.h"

enum { REGISTER_STEP = 8, FEWEST_REGISTERS = 24, MOST_REGISTERS = 256, MOST_AT_ENTRY = 248 };

int thread_index(void) {
    return self->index;
}

int block_index(void) {
    return self->cta->index;
}

int thread_count(void) {
    return launch.threads;
}

int block_count(void) {
    return launch.ctas;
}

static void end_meeting(Meeting *meeting) {
    meeting->arrived = 0;
    wake_all(&meeting->queue);
}

// ---- Warps ----

static void require_whole_warp(const Warp *warp) {
    if (warp->execute && warp->live < WARP_SIZE)
        fault(ILLEGAL_INSTRUCTION, "%s needs the whole warp, but lanes have exited",
              warp->instruction);
}

void warp_collective(const char *instruction, Collective *execute, void *operands) {
    Warp *warp = self->warp;
    if (warp->meeting.arrived > 0 && warp->execute != execute)
        fault(ILLEGAL_INSTRUCTION, "the warp has diverged: some lanes are at %s, and others at %s",
              warp->instruction, instruction);
    warp->instruction = instruction;
    warp->execute = execute;
    warp->operands[self->index % WARP_SIZE] = operands;
    require_whole_warp(warp);
    if (++warp->meeting.arrived < warp->live) {
        wait_in(&warp->meeting.queue, "the rest of the warp, at %s", (uintptr_t)instruction, 0);
        return;
    }
    if (execute)
        execute(warp->operands);
    end_meeting(&warp->meeting);
}

void sync_warp(void) {
    order_before_cta_sync();
    warp_collective("sync_warp", NULL, NULL);
    order_after_cta_sync();
}

typedef struct {
    u32 value;
    u32 from_lane;
    u32 result;
} Shuffle;

static void execute_shuffle(void *const operands[WARP_SIZE]) {
    for (int i = 0; i < WARP_SIZE; i++) {
        Shuffle *lane = operands[i];
        const Shuffle *source = operands[lane->from_lane % WARP_SIZE];
        lane->result = source->value;
    }
}

u32 shuffle(u32 value, int from_lane) {
    Shuffle operands = {value, (u32)from_lane, 0};
    warp_collective("shuffle", execute_shuffle, &operands);
    return operands.result;
}

u32 shuffle_in_fours(u32 value, int from_lane) {
    return shuffle(value, thread_index() % WARP_SIZE / 4 * 4 + from_lane % 4);
}

static void execute_elect(void *const operands[WARP_SIZE]) {
    // PTX promises the same lane each time, and not that it is lane 0.
    *(int *)operands[scramble(launch.seed + launch.number) % WARP_SIZE] = 1;
}

int elect_one(void) {
    int elected = 0;
    require_capability(90, "elect.sync");
    warp_collective("elect_one", execute_elect, &elected);
    return elected;
}

// ---- CTAs and clusters ----

void sync_block(void) {
    Cta *cta = self->cta;
    order_before_cta_sync();
    if (++cta->meeting.arrived < cta->live)
        wait_in(&cta->meeting.queue, "the rest of the CTA, at sync_block", 0, 0);
    else
        end_meeting(&cta->meeting);
    order_after_cta_sync();
}

typedef struct {
    int barrier;
    int threads;
    bool waits;
} NamedArrival;

static void execute_named(void *const operands[WARP_SIZE]) {
    const NamedArrival *arrival = operands[0];
    if (arrival->barrier < 0 || arrival->barrier >= NAMED_BARRIERS || arrival->threads <= 0 ||
        arrival->threads % WARP_SIZE != 0)
        fault(ILLEGAL_INSTRUCTION, "there is no named barrier %d of %d threads", arrival->barrier,
              arrival->threads);
    Meeting *meeting = &self->cta->named[arrival->barrier];
    if (meeting->arrived > 0 && meeting->expected != arrival->threads)
        fault(ILLEGAL_INSTRUCTION, "named barrier %d is in use for %d threads, not %d",
              arrival->barrier, meeting->expected, arrival->threads);
    meeting->expected = arrival->threads;
    meeting->arrived += WARP_SIZE;
    if (meeting->arrived == meeting->expected)
        end_meeting(meeting);
    else if (arrival->waits)
        wait_in(&meeting->queue, "named barrier %llu, of %llu threads", (u64)arrival->barrier,
                (u64)arrival->threads);
}

void sync_named(int barrier, int threads) {
    order_before_cta_sync();
    warp_collective("sync_named", execute_named, &(NamedArrival){barrier, threads, true});
    order_after_cta_sync();
}

void arrive_named(int barrier, int threads) {
    order_before_cta_sync();
    warp_collective("arrive_named", execute_named, &(NamedArrival){barrier, threads, false});
}

static void end_cluster_meeting(Cluster *cluster) {
    cluster->met_at = tick();
    end_meeting(&cluster->meeting);
}

void sync_cluster_relaxed(void) {
    Cluster *cluster = self->cta->cluster;
    require_capability(90, "a cluster barrier");
    if (++cluster->meeting.arrived < cluster->live)
        wait_in(&cluster->meeting.queue, "the rest of the cluster", 0, 0);
    else
        end_cluster_meeting(cluster);
}

void sync_cluster(void) {
    mbarrier_publish();
    order_before_cluster_sync();
    sync_cluster_relaxed();
    order_after_cluster_sync();
    mbarrier_arrivals_landed();
}

void sync_thread_exited(void) {
    Warp *warp = self->warp;
    Cta *cta = self->cta;
    if (warp->meeting.arrived > 0)
        require_whole_warp(warp);
    if (warp->meeting.arrived == warp->live)
        end_meeting(&warp->meeting);
    if (cta->meeting.arrived == cta->live)
        end_meeting(&cta->meeting);
    if (cta->cluster->meeting.arrived == cta->cluster->live)
        end_cluster_meeting(cta->cluster);
}

// ---- Registers ----

// A kernel that moves registers starts with all that its launch bounds allow.
int registers_at_entry(void) {
    const EmulatedKernel *kernel = launch.kernel;
    int registers = REGISTERS_PER_SM / (kernel->max_threads * kernel->ctas_per_sm);
    return registers < MOST_AT_ENTRY ? registers / REGISTER_STEP * REGISTER_STEP : MOST_AT_ENTRY;
}

static int checked_register_count(void *const operands[WARP_SIZE]) {
    int count = *(const int *)operands[0];
    require_hopper("setmaxnreg");
    if (count < FEWEST_REGISTERS || count > MOST_REGISTERS || count % REGISTER_STEP != 0)
        fault(ILLEGAL_INSTRUCTION, "setmaxnreg cannot set %d registers", count);
    if (launch.threads / WARP_SIZE / WARPGROUP_WARPS <= self->warp->index / WARPGROUP_WARPS)
        fault(ILLEGAL_INSTRUCTION, "setmaxnreg needs a whole warpgroup");
    return count;
}

static void execute_give_up(void *const operands[WARP_SIZE]) {
    int keep = checked_register_count(operands);
    if (keep > self->warp->registers)
        fault(ILLEGAL_INSTRUCTION, "setmaxnreg cannot lower %d registers to %d",
              self->warp->registers, keep);
    self->cta->spare_registers += self->warp->registers - keep;
    self->warp->registers = keep;
    wake_all(&self->cta->register_queue);
}

static void execute_take(void *const operands[WARP_SIZE]) {
    int total = checked_register_count(operands);
    int more = total - self->warp->registers;
    if (more < 0)
        fault(ILLEGAL_INSTRUCTION, "setmaxnreg cannot raise %d registers to %d",
              self->warp->registers, total);
    while (self->cta->spare_registers < more)
        wait_in(&self->cta->register_queue, "%llu more registers", (u64)more, 0);
    self->cta->spare_registers -= more;
    self->warp->registers = total;
}

void give_up_registers(int keep) {
    warp_collective("give_up_registers", execute_give_up, &keep);
}

void take_registers(int total) {
    warp_collective("take_registers", execute_take, &total);
}
