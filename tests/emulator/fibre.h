// Fibres: stacks that take turns on one host thread. Callers hold the driver's lock.
#ifndef TW_EMULATOR_FIBRE_H
#define TW_EMULATOR_FIBRE_H

#if defined(__x86_64__) && !defined(PORTABLE_FIBRES)
#define FAST_FIBRES 1
typedef void *FibreState; // the stack pointer
#else
#define FAST_FIBRES 0
#include <ucontext.h>
typedef ucontext_t FibreState;
#endif

typedef struct {
    FibreState state;
    char *stack; // null for the host thread's own
} Fibre;

// The first switch to the fibre calls `entry`, which must not return.
void fibre_create(Fibre *fibre, void (*entry)(void));
void fibre_switch(Fibre *from, Fibre *to);
// Keeps the stack for the next fibre. It does nothing the second time.
void fibre_destroy(Fibre *fibre);

#endif
