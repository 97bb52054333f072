// Device allocations. A device address is a host address. Callers hold the driver's lock.
#ifndef TW_EMULATOR_MEMORY_H
#define TW_EMULATOR_MEMORY_H

#include <stddef.h>

typedef struct Allocation {
    char *start;
    size_t bytes;
    int device;
    struct GlobalWrite *writes; // of the running launch; null until it writes here
    struct Allocation *next;
} Allocation;

// The allocation that holds all those bytes, or null.
Allocation *memory_find(const void *address, size_t bytes);
// The allocation closest to an address, or null if there is none.
const Allocation *memory_nearest(const void *address);
void memory_forget_writes(void);

#endif
