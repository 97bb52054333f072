// A kernel that the stand-in driver has loaded: what a CUfunction points to.
#ifndef TW_EMULATOR_DRIVER_MODULE_H
#define TW_EMULATOR_DRIVER_MODULE_H

#include "machine.h"

typedef struct Function {
    const EmulatedKernel *kernel;
    unsigned long long context_id;
    int shared_limit;
    struct Function *next;
    char name[];
} Function;

#endif
