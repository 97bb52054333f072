// A caller posts a request and starts on it at once; idle workers join in. No caller ever waits for
// a worker that has not joined, so a busy pool, or none, only costs time.
#include "cpu/pool.h"

#include "base/clock.h"
#include "cpu/cores.h"
#include "cpu/kernels.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

// Waking a thread takes tens of microseconds, so one that waits stays awake for a little longer.
static const double AWAKE_SECONDS = 200e-6;
enum { TURNS_BEFORE_YIELDING = 256 };

typedef struct Request {
    void (*work)(void *context);
    void *context;
    fenv_t environment; // workers must round and flush as the caller does
    int wanted;         // workers that may still join
    atomic_int working;
    struct Request *next;
} Request;

// All of it changes only under the lock. Busy waits read the atomic counts without it.
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    pthread_cond_t finished;
    Request *requests;
    atomic_int wanted; // by all requests
    int workers;
} Pool;

#define EMPTY_POOL \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0, 0 }

static Pool pool = EMPTY_POOL;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t scratch_key;
static bool ready;

// A forked child has none of the workers, and none of the callers that held the lock.
static void forget_workers(void) {
    pool = (Pool)EMPTY_POOL;
}

static void set_up(void) {
    ready = pthread_key_create(&scratch_key, free) == 0 &&
            pthread_atfork(NULL, NULL, forget_workers) == 0;
}

void *pool_scratch(size_t bytes) {
    pthread_once(&once, set_up);
    if (!ready)
        return NULL;
    // The first line holds the size of the rest.
    size_t *scratch = pthread_getspecific(scratch_key);
    if (!scratch || *scratch < bytes) {
        size_t size = (size_t)round_up((int64_t)bytes, CACHE_LINE);
        size_t *grown = aligned_alloc(CACHE_LINE, CACHE_LINE + size);
        if (!grown || pthread_setspecific(scratch_key, grown) != 0) {
            free(grown);
            return NULL;
        }
        free(scratch);
        scratch = grown;
        *scratch = size;
    }
    return (char *)scratch + CACHE_LINE;
}

void pool_pause(int *turns) {
    if (*turns >= TURNS_BEFORE_YIELDING) {
        sched_yield();
        return;
    }
    ++*turns;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

// Returns, with the lock held, once `count` is 0 or once it is not.
static void lock_when(const atomic_int *count, bool zero, pthread_cond_t *changed) {
    double deadline = clock_seconds() + AWAKE_SECONDS;
    int turns = 0;
    while (clock_seconds() < deadline) {
        if ((*count == 0) == zero && pthread_mutex_trylock(&pool.lock) == 0) {
            if ((*count == 0) == zero)
                return;
            pthread_mutex_unlock(&pool.lock);
        }
        pool_pause(&turns);
    }
    pthread_mutex_lock(&pool.lock);
    while ((*count == 0) != zero)
        pthread_cond_wait(changed, &pool.lock);
}

// The lock is held only for moments, so sleeping on it would take longer than waiting.
static void lock(void) {
    int turns = 0;
    while (turns < TURNS_BEFORE_YIELDING) {
        if (pthread_mutex_trylock(&pool.lock) == 0)
            return;
        pool_pause(&turns);
    }
    pthread_mutex_lock(&pool.lock);
}

static Request *join_request(void) {
    lock_when(&pool.wanted, false, &pool.posted);
    Request *request = pool.requests;
    while (request->wanted == 0)
        request = request->next;
    request->wanted--;
    pool.wanted--;
    request->working++;
    pthread_mutex_unlock(&pool.lock);
    return request;
}

static void *serve(void *unused) {
    for (;;) {
        Request *request = join_request();
        fesetenv(&request->environment);
        request->work(request->context);
        lock();
        if (--request->working == 0)
            pthread_cond_broadcast(&pool.finished);
        pthread_mutex_unlock(&pool.lock);
    }
    return unused;
}

// Signals are the application's, so workers start with all of them blocked.
static void start_workers(int count) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    // A worker is detached from its start. A fork just before a pthread_detach would leave the
    // child a joinable thread that does not exist, which ThreadSanitizer takes for a fatal error.
    pthread_attr_t detached;
    pthread_attr_init(&detached);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    // A new thread inherits its maker's CPUs, and the caller may be pinned to one.
    const CoreMask cores = cores_of_process();
    pthread_t worker;
    while (pool.workers < count && pthread_create(&worker, &detached, serve, NULL) == 0) {
        pthread_setname_np(worker, "tilewright");
        pthread_setaffinity_np(worker, sizeof cores, cores.sets);
        pool.workers++;
    }
    pthread_attr_destroy(&detached);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void post(Request *request) {
    int wanted = request->wanted;
    lock();
    if (pool.workers < wanted)
        start_workers(wanted);
    request->next = pool.requests;
    pool.requests = request;
    pool.wanted += wanted;
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < wanted; i++)
        pthread_cond_signal(&pool.posted);
}

static void withdraw(Request *request) {
    lock();
    Request **link = &pool.requests;
    while (*link != request)
        link = &(*link)->next;
    *link = request->next;
    pool.wanted -= request->wanted;
    pthread_mutex_unlock(&pool.lock);
    lock_when(&request->working, true, &pool.finished);
    pthread_mutex_unlock(&pool.lock);
}

void pool_run(int threads, void (*work)(void *context), void *context) {
    if (threads <= 1 || pthread_once(&once, set_up) != 0 || !ready) {
        work(context);
        return;
    }
    Request request = {.work = work, .context = context, .wanted = threads - 1};
    fegetenv(&request.environment);
    post(&request);
    work(context);
    withdraw(&request);
}
