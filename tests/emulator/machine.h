// The emulated GPU during one launch: its threads, and what instructions are built from.
#ifndef TW_EMULATOR_MACHINE_H
#define TW_EMULATOR_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "device/types.h"
#include "fibre.h"
#include "host_ptx.h"
#include "result.h"
#include "settings.h"

enum {
    WARPGROUP_WARPS = 4,
    MAX_THREADS = 1024,
    MAX_WARPS = MAX_THREADS / WARP_SIZE,
    MAX_CLUSTER = 8,
    NAMED_BARRIERS = 16,
    REGISTERS_PER_SM = 65536,
    CHUNK_BYTES = 16, // the unit in which TMA and wgmma address memory
    POISON = 0xFF,    // bytes of this are NaN in every floating-point type
};

typedef struct AsyncCopy AsyncCopy;
typedef struct Thread Thread;
typedef struct Warp Warp;
typedef struct Cta Cta;
typedef struct Cluster Cluster;
typedef struct Mbarrier Mbarrier;
typedef struct SharedMemory SharedMemory;
typedef struct TmaCopy TmaCopy;
typedef struct Warpgroup Warpgroup;

// A reading of the launch's clock, which each fence and synchronisation advances. 0 is never.
typedef u32 Time;

// Threads that wait for the same thing.
typedef struct {
    Thread *first;
} Queue;

// A barrier that counts threads.
typedef struct {
    int arrived;
    int expected; // of a named barrier
    Queue queue;
} Meeting;

// Asynchronous work, which the scheduler completes when it likes.
typedef struct Event {
    void (*complete)(struct Event *event);
    Thread *issuer;
    struct Event *next;
} Event;

struct Thread {
    Fibre fibre;
    Cta *cta;
    Warp *warp;
    int index;
    bool exited;

    Thread *next_in_queue;
    const char *waits_for; // a format, for the two numbers below
    u64 wait_details[2];

    Time proxy_fenced_at;
    Time synchronised_at; // with any other thread of the CTA
    Time acquired_at;     // by itself, or by a thread that it then synchronised with
    bool follows_previous_kernel;

    TmaCopy *stores; // that have not read their shared memory, newest first
    int store_groups;
    AsyncCopy *copies; // that have not landed, newest first
    AsyncCopy *spare_copies;
    int copy_groups;
};

// Runs once for a whole warp, on each lane's operands. It may wait.
typedef void Collective(void *const operands[WARP_SIZE]);

struct Warp {
    Thread *lanes;
    int index;
    int live;
    u32 ready_lanes;
    u32 priority;
    Warp *next_ready;
    bool listed_ready;
    int registers;

    const char *instruction; // the collective at which lanes have gathered
    Collective *execute;
    void *operands[WARP_SIZE];
    Meeting meeting;
};

struct Cta {
    Cluster *cluster;
    int index;
    int rank;
    int live;
    Thread *threads;
    Warp warps[MAX_WARPS];
    Warpgroup *warpgroups[MAX_WARPS / WARPGROUP_WARPS];
    SharedMemory *shared;
    Mbarrier *mbarriers;
    Meeting meeting;
    Meeting named[NAMED_BARRIERS];

    int spare_registers; // for each thread of one warp
    Queue register_queue;
    int loads_in_flight;
    Time acquired_at;
    bool follows_previous_kernel;
};

struct Cluster {
    Cta ctas[MAX_CLUSTER];
    int live;
    Meeting meeting;
    Time met_at;
    void *allocations;
    Cluster *next;
};

typedef struct {
    const char *name;
    const EmulatedKernel *kernel;
    const void *params;
    Gpu gpu;
    int device;
    int ctas;
    int threads;
    int cluster_size;
    int shared_bytes;
    int clusters_that_fit;
    bool programmatic;

    u64 seed;
    u64 number; // of launches since the seed changed
    Time clock;
    Cluster *resident;
    Time *released_at; // for each thread of the grid: its earlier writes are published
    Queue flag_queue;
} Launch;

// One launch runs at a time, under the driver's lock.
extern Launch launch;
// The running thread, or the issuer of the event that is completing.
extern Thread *self;

static inline Time tick(void) {
    return ++launch.clock;
}

static inline u64 scramble(u64 x) {
    x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ULL;
    x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ULL;
    return x ^ x >> 32;
}

// ---- scheduler.c ----

// Runs `launch`, whose fields down to `programmatic` are set.
Result run_launch(void);
// Ends the launch at once.
_Noreturn void abandon_launch(Result result);
// `what` is a format that describes the wait in a deadlock report, with up to two u64.
void wait_in(Queue *queue, const char *what, u64 first, u64 second);
void wake_all(Queue *queue);
void post_event(Event *event, void (*complete)(Event *event));
// Waits for as long as the scheduler would let an event wait.
void dawdle(void);
// Zeroed memory that lasts as long as the cluster.
void *cluster_allocate(Cluster *cluster, size_t bytes);

// ---- report.c ----

_Noreturn void fault(Result result, const char *format, ...) __attribute__((format(printf, 2, 3)));
_Noreturn void report_deadlock(void);
void require_capability(int capability, const char *instruction);
void require_hopper(const char *instruction);
// While on, a crash in a kernel's own code is a fault.
void catch_crashes(bool on);

// ---- sync.c ----

// A `.sync.aligned` instruction: waits for all 32 lanes, and runs `execute` once.
void warp_collective(const char *instruction, Collective *execute, void *operands);
// Barriers stop waiting for a thread that has exited.
void sync_thread_exited(void);
int registers_at_entry(void);

// ---- global.c ----

void global_read(void *to, const char *from, size_t bytes);
void global_write(char *to, const void *from, size_t bytes);
void global_require_previous_kernel(void);
// The two halves of synchronising with other threads of the CTA, and of the cluster.
void order_before_cta_sync(void);
void order_after_cta_sync(void);
void order_before_cluster_sync(void);
void order_after_cluster_sync(void);

// ---- shared.c. An offset counts from the start of a CTA's dynamic shared memory ----

void shared_create(Cta *cta);
// Checks an address of the running thread's CTA.
u32 shared_offset(u32 address, u32 bytes, u32 alignment, const char *access);
// The same for the 18 bits of an address that a wgmma descriptor holds.
u32 shared_descriptor_offset(u32 address);
// Where a swizzle over `span` bytes puts an address or offset. 16 bytes is no swizzle.
u32 shared_swizzle(u32 address, u32 span);
unsigned char *shared_bytes(const Cta *cta, u32 offset);
// Ordinary accesses, within one chunk.
void shared_read(void *to, u32 address, u32 bytes);
void shared_write(u32 address, const void *from, u32 bytes);
// Asynchronous accesses to one chunk.
void shared_begin_read(Cta *cta, u32 offset, const char *reader);
void shared_end_read(Cta *cta, u32 offset);
void shared_begin_write(Cta *cta, u32 offset);
void shared_end_write(Cta *cta, u32 offset);

// ---- mbarrier.c ----

// The barrier at that address of `cta`, for TMA to count bytes at.
Mbarrier *mbarrier_for_tma(Cta *cta, u32 address);
void mbarrier_count_bytes(Mbarrier *barrier, int bytes);
// Makes the barriers that the running thread has initialised visible to TMA and to peers.
void mbarrier_publish(void);
// A peer's arrival has landed once its phase is seen to end, or after a barrier that orders memory.
void mbarrier_arrivals_landed(void);
void mbarrier_cta_exited(const Cta *cta);
void mbarrier_report(const Cta *cta);
// The running CTA's peer of that rank, which must not have exited.
Cta *cluster_peer(u32 rank, const char *access);

// ---- tma.c and wgmma.c ----

void tma_cta_exited(const Cta *cta);
void wgmma_warp_exited(void);

// ---- number.c ----

enum { TF32_DROPPED_BITS = 13 };

static inline bool is_fp8(int dtype) {
    return dtype == E4M3 || dtype == E5M2;
}

// These three are for mma.sync and wgmma, on any dtype but F64.
void tensor_core_check_dtypes(const char *instruction, int a_dtype, int b_dtype);
int tensor_core_bytes(int dtype);
// The value of an element as a tensor core reads it: F32 is TF32.
float tensor_core_value(int dtype, const unsigned char *element);

#endif
