// Reports a kernel's faults: what happened, to which thread, and how to see it again.
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "machine.h"

enum { MOST_CTAS_REPORTED = 8, HOPPER = 90 };

static void report_launch(void) {
    fprintf(stderr, "  %d CTAs of %d threads, clusters of %d, %d bytes of shared memory\n",
            launch.ctas, launch.threads, launch.cluster_size, launch.shared_bytes);
    fprintf(stderr, "  launch %llu with TILEWRIGHT_EMULATOR_SEED=%llu\n", launch.number,
            launch.seed);
}

void fault(Result result, const char *format, ...) {
    char what[320];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    if (self)
        refuse(result, "%s (CTA %d, thread %d of %s)", what, self->cta->index, self->index,
               launch.name);
    else
        refuse(result, "%s (%s)", what, launch.name);
    report_launch();
    abandon_launch(result);
}

void require_capability(int capability, const char *instruction) {
    if (launch.kernel->capability < capability)
        fault(ILLEGAL_INSTRUCTION, "%s needs sm_%d", instruction, capability);
}

void require_hopper(const char *instruction) {
    if (launch.kernel->capability != HOPPER)
        fault(ILLEGAL_INSTRUCTION, "%s needs sm_90a", instruction);
}

// ---- Deadlocks ----

static bool wait_alike(const Thread *a, const Thread *b) {
    if (a->exited || b->exited)
        return a->exited == b->exited;
    return a->waits_for == b->waits_for &&
           memcmp(a->wait_details, b->wait_details, sizeof a->wait_details) == 0;
}

static void report_waits(const Cta *cta) {
    fprintf(stderr, "  CTA %d\n", cta->index);
    for (int first = 0, end = 0; first < launch.threads; first = end) {
        const Thread *thread = &cta->threads[first];
        while (end < launch.threads && wait_alike(thread, &cta->threads[end]))
            end++;
        fprintf(stderr, "    threads %d to %d %s", first, end - 1,
                thread->exited ? "have exited" : "wait for ");
        if (!thread->exited)
            fprintf(stderr, thread->waits_for, thread->wait_details[0], thread->wait_details[1]);
        fputc('\n', stderr);
    }
    mbarrier_report(cta);
}

void report_deadlock(void) {
    refuse(LAUNCH_TIMEOUT, "deadlock in %s", launch.name);
    int resident = 0;
    for (const Cluster *cluster = launch.resident; cluster; cluster = cluster->next)
        for (int rank = 0; rank < launch.cluster_size; rank++)
            if (resident++ < MOST_CTAS_REPORTED)
                report_waits(&cluster->ctas[rank]);
    fprintf(stderr, "  %d CTAs are resident\n", resident);
    report_launch();
    abandon_launch(LAUNCH_TIMEOUT);
}

// ---- Crashes ----

static const int CRASHES[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
enum { CRASH_COUNT = sizeof CRASHES / sizeof *CRASHES };

static struct sigaction earlier_actions[CRASH_COUNT];
static _Thread_local bool in_launch;

static void on_crash(int number, siginfo_t *info, void *context) {
    (void)context;
    if (!in_launch) {
        // Another host thread crashed. It will again on return, and get the earlier action.
        catch_crashes(false);
        return;
    }
    if (number == SIGFPE)
        fault(ILLEGAL_INSTRUCTION, "integer division by zero");
    fault(ILLEGAL_ADDRESS, "the kernel's own code crashed at address %p", info->si_addr);
}

void catch_crashes(bool on) {
    // The handler never returns, so the signal must not be blocked while it runs.
    struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_NODEFER};
    in_launch = on;
    for (int i = 0; i < CRASH_COUNT; i++)
        sigaction(CRASHES[i], on ? &action : &earlier_actions[i], on ? &earlier_actions[i] : NULL);
}
