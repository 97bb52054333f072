// Shares out the columns to pack, or the elements to unpack, among threads.
#include "cpu/pack.h"

#include "cpu/cores.h"
#include "cpu/machine.h"
#include "cpu/pool.h"

#include <stdatomic.h>
#include <string.h>

// The elements that a thread unpacks in one turn, and the least that pay for another thread.
enum { TURN_ELEMENTS = 1024, THREAD_ELEMENTS = 1 << 15 };

typedef struct {
    const PackJob *packing;
    const UnpackJob *unpacking;
    const Kernels *kernels;
    _Atomic int64_t next;
    _Atomic uint64_t fault;
} Shared;

static void pack_courses(void *context) {
    Shared *shared = context;
    const PackJob *job = shared->packing;
    const int64_t bytes = course_bytes(job->coding, job->k);
    for (int64_t course = 0;
         (course = atomic_fetch_add(&shared->next, 1)) < job->entries * job_courses(job);) {
        memset(job->packed + course * bytes, 0, (size_t)bytes);
        for (int i = 0; i < BRICK_N; i++) {
            const uint64_t fault = pack_column(job, course * BRICK_N + i);
            uint64_t first = atomic_load(&shared->fault);
            while (fault && (!first || fault < first) &&
                   !atomic_compare_exchange_weak(&shared->fault, &first, fault))
                continue;
        }
    }
}

static tw_status run_threads(int64_t elements, void (*work)(void *), Shared *shared,
                             tw_error *error) {
    int threads = 1;
    TRY(cores_for_call(&(tw_options){0}, &threads, error));
    pool_run((int)min64(threads, 1 + elements / THREAD_ELEMENTS), work, shared);
    return TW_OK;
}

tw_status cpu_pack(const PackJob *job, uint64_t *fault, tw_error *error) {
    Shared shared = {.packing = job};
    TRY(run_threads(job_bytes(job), pack_courses, &shared, error));
    *fault = shared.fault;
    return TW_OK;
}

static int64_t element_count(const UnpackJob *job) {
    return job->from.entries * job->rows * job->columns;
}

// Weights are rounded a turn at a time, which a vector does far sooner than dtype_store would.
static void unpack_elements(void *context) {
    Shared *shared = context;
    const UnpackJob *job = shared->unpacking;
    const int size = dtype_size(job->to.dtype);
    for (int64_t first = 0;
         (first = atomic_fetch_add(&shared->next, TURN_ELEMENTS)) < element_count(job);) {
        const int64_t count = min64(TURN_ELEMENTS, element_count(job) - first);
        float weights[TURN_ELEMENTS] = {0};
        char rounded[sizeof weights];
        char *places[TURN_ELEMENTS];
        for (int64_t i = 0; i < count; i++)
            places[i] = unpack_element(job, first + i, &weights[i]);
        if (job->part != PART_WEIGHTS)
            continue;
        shared->kernels->store(&(Matrix){rounded, 0, 1, job->to.dtype}, weights, 0, 1, count);
        for (int64_t i = 0; i < count; i++)
            memcpy(places[i], rounded + i * size, (size_t)size);
    }
}

tw_status cpu_unpack(const UnpackJob *job, tw_error *error) {
    const Machine *machine = NULL;
    TRY(machine_find(&machine, error));
    Shared shared = {.unpacking = job, .kernels = machine->isa->f32};
    return run_threads(element_count(job), unpack_elements, &shared, error);
}
