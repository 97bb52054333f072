// Runs a grid in the least convenient order that the seed can find.
//
// Each warp has a random priority, and the highest runs until it must wait, so some warps get far
// ahead of others. Lanes run one after another, shuffled. Asynchronous work mostly completes only
// when nothing else can run.
#include <stdlib.h>

#include "machine.h"
#include "memory.h"

enum {
    MOST_RESIDENT_BY_SEED = 8,
    PRIORITY_LIFE = 64, // the mean number of turns for which a warp keeps its priority
    EAGER_LAUNCHES = 4, // in one launch of this many, events do not wait for idleness
};

Launch launch;
Thread *self;

static struct {
    Fibre host;
    Fibre fibre;
    Result result;
    u64 random;
    bool eager;
    Warp *ready;
    Event *events;
    u32 event_count;
} scheduler;

static u32 random_bits(void) {
    return (u32)scramble(++scheduler.random);
}

static u32 random_below(u32 bound) {
    return (u32)((u64)random_bits() * bound >> 32);
}

// ---- Waiting ----

static void make_ready(Thread *thread) {
    Warp *warp = thread->warp;
    warp->ready_lanes |= 1U << thread->index % WARP_SIZE;
    if (warp->listed_ready)
        return;
    warp->listed_ready = true;
    warp->next_ready = scheduler.ready;
    scheduler.ready = warp;
}

void wait_in(Queue *queue, const char *what, u64 first, u64 second) {
    self->waits_for = what;
    self->wait_details[0] = first;
    self->wait_details[1] = second;
    self->next_in_queue = queue->first;
    queue->first = self;
    fibre_switch(&self->fibre, &scheduler.fibre);
}

void wake_all(Queue *queue) {
    for (Thread *thread = queue->first; thread; thread = thread->next_in_queue)
        make_ready(thread);
    queue->first = NULL;
}

void post_event(Event *event, void (*complete)(Event *event)) {
    *event = (Event){complete, self, scheduler.events};
    scheduler.events = event;
    scheduler.event_count++;
}

static void resume_issuer(Event *event) {
    make_ready(event->issuer);
}

void dawdle(void) {
    Event event;
    post_event(&event, resume_issuer);
    fibre_switch(&self->fibre, &scheduler.fibre);
}

// ---- Clusters ----

void *cluster_allocate(Cluster *cluster, size_t bytes) {
    void **block = calloc(1, sizeof(max_align_t) + bytes);
    if (!block)
        fault(OUT_OF_MEMORY, "the host is out of memory");
    *block = cluster->allocations;
    cluster->allocations = block;
    return (char *)block + sizeof(max_align_t);
}

static void thread_main(void) {
    launch.kernel->run(launch.params);
    self->exited = true;
    self->warp->live--;
    self->cta->live--;
    self->cta->cluster->live--;
    sync_thread_exited();
    if (self->warp->live == 0)
        wgmma_warp_exited();
    if (self->cta->live == 0) {
        tma_cta_exited(self->cta);
        mbarrier_cta_exited(self->cta);
    }
    fibre_switch(&self->fibre, &scheduler.fibre);
}

static void start_cta(Cta *cta) {
    cta->threads = cluster_allocate(cta->cluster, (size_t)launch.threads * sizeof(Thread));
    cta->live = launch.threads;
    shared_create(cta);
    for (int i = 0; i < launch.threads; i++) {
        Thread *thread = &cta->threads[i];
        Warp *warp = &cta->warps[i / WARP_SIZE];
        if (i % WARP_SIZE == 0) {
            warp->lanes = thread;
            warp->index = i / WARP_SIZE;
            warp->priority = random_bits();
            warp->registers = registers_at_entry();
        }
        warp->live++;
        thread->cta = cta;
        thread->warp = warp;
        thread->index = i;
        fibre_create(&thread->fibre, thread_main);
        make_ready(thread);
    }
}

static void start_cluster(int index) {
    Cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster)
        fault(OUT_OF_MEMORY, "the host is out of memory");
    Cluster **last = &launch.resident;
    while (*last)
        last = &(*last)->next;
    *last = cluster;
    cluster->live = launch.cluster_size * launch.threads;
    for (int rank = 0; rank < launch.cluster_size; rank++) {
        Cta *cta = &cluster->ctas[rank];
        cta->cluster = cluster;
        cta->rank = rank;
        cta->index = index * launch.cluster_size + rank;
        start_cta(cta);
    }
}

static void end_cluster(Cluster *cluster) {
    Cluster **link = &launch.resident;
    while (*link != cluster)
        link = &(*link)->next;
    *link = cluster->next;
    for (int rank = 0; rank < launch.cluster_size; rank++)
        for (int i = 0; cluster->ctas[rank].threads && i < launch.threads; i++)
            fibre_destroy(&cluster->ctas[rank].threads[i].fibre);
    while (cluster->allocations) {
        void **block = cluster->allocations;
        cluster->allocations = *block;
        free(block);
    }
    free(cluster);
}

// ---- Choosing what runs ----

static void complete_an_event(void) {
    Event **link = &scheduler.events;
    for (u32 skip = random_below(scheduler.event_count--); skip > 0; skip--)
        link = &(*link)->next;
    Event *event = *link;
    *link = event->next;
    self = event->issuer;
    event->complete(event);
}

static Warp *take_ready_warp(void) {
    Warp **best = &scheduler.ready;
    for (Warp **link = best; *link; link = &(*link)->next_ready)
        if ((*link)->priority > (*best)->priority)
            best = link;
    Warp *warp = *best;
    *best = warp->next_ready;
    warp->listed_ready = false;
    if (random_below(PRIORITY_LIFE) == 0)
        warp->priority = random_bits();
    return warp;
}

static void run_warp(Warp *warp) {
    u32 lanes = warp->ready_lanes;
    warp->ready_lanes = 0;
    // An odd step visits each lane once.
    u32 lane = random_bits();
    u32 step = random_bits() | 1;
    for (int i = 0; i < WARP_SIZE; i++, lane += step) {
        if (lanes >> lane % WARP_SIZE & 1) {
            self = &warp->lanes[lane % WARP_SIZE];
            fibre_switch(&scheduler.fibre, &self->fibre);
        }
    }
}

static int choose_resident_clusters(void) {
    int count = setting_resident_clusters();
    if (count <= 0)
        count = 1 + (int)random_below(1 + random_below(MOST_RESIDENT_BY_SEED));
    return count < launch.clusters_that_fit ? count : launch.clusters_that_fit;
}

static void scheduler_main(void) {
    int clusters = launch.ctas / launch.cluster_size;
    int resident = choose_resident_clusters();
    int started = 0;
    while (started < clusters && started < resident)
        start_cluster(started++);
    while (launch.resident) {
        if (scheduler.events && (!scheduler.ready || (scheduler.eager && random_below(2)))) {
            complete_an_event();
            continue;
        }
        if (!scheduler.ready)
            report_deadlock();
        run_warp(take_ready_warp());
        Cluster *cluster = self->cta->cluster;
        self = NULL;
        if (cluster->live > 0)
            continue;
        end_cluster(cluster);
        if (started < clusters)
            start_cluster(started++);
    }
    abandon_launch(SUCCESS);
}

void abandon_launch(Result result) {
    Fibre abandoned;
    scheduler.result = result;
    fibre_switch(&abandoned, &scheduler.host);
    abort();
}

static void seed_launch(void) {
    static u64 seed;
    static u64 launches;
    if (seed != setting_seed())
        launches = 0;
    seed = setting_seed();
    launch.seed = seed;
    launch.number = launches++;
    scheduler.random = scramble(scramble(seed + 1) + launch.number);
    scheduler.eager = random_below(EAGER_LAUNCHES) == 0;
}

Result run_launch(void) {
    launch.released_at = calloc((size_t)launch.ctas * (size_t)launch.threads, sizeof(Time));
    if (!launch.released_at)
        return refuse(OUT_OF_MEMORY, "the host is out of memory");
    seed_launch();
    scheduler.ready = NULL;
    scheduler.events = NULL;
    scheduler.event_count = 0;
    self = NULL;
    tick();

    // The scheduler is a fibre too, so that a fault can leave from anywhere by one switch.
    fibre_create(&scheduler.fibre, scheduler_main);
    catch_crashes(true);
    fibre_switch(&scheduler.host, &scheduler.fibre);
    catch_crashes(false);
    fibre_destroy(&scheduler.fibre);

    while (launch.resident)
        end_cluster(launch.resident);
    memory_forget_writes();
    free(launch.released_at);
    return scheduler.result;
}
