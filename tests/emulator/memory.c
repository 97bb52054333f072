// Device allocations, and the stand-in driver's calls that make, fill and copy them.
#include "memory.h"

#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "machine.h"

enum {
    ALLOCATION_ALIGNMENT = 256,
    GAP_BYTES = 256, // after each allocation, so that an overrun does not land in the next
};

static const size_t LARGEST_ALLOCATION = (size_t)8 << 30;

static Allocation *allocations;

// What is found moves to the front, since a kernel uses only a few.
Allocation *memory_find(const void *address, size_t bytes) {
    for (Allocation **link = &allocations; *link; link = &(*link)->next) {
        Allocation *allocation = *link;
        size_t offset = (uintptr_t)address - (uintptr_t)allocation->start;
        if (offset >= allocation->bytes || bytes > allocation->bytes - offset)
            continue;
        *link = allocation->next;
        allocation->next = allocations;
        allocations = allocation;
        return allocation;
    }
    return NULL;
}

static uintptr_t distance(const Allocation *allocation, uintptr_t address) {
    uintptr_t start = (uintptr_t)allocation->start;
    if (address < start)
        return start - address;
    return address - start < allocation->bytes ? 0 : address - start - allocation->bytes;
}

const Allocation *memory_nearest(const void *address) {
    const Allocation *nearest = allocations;
    for (const Allocation *other = allocations; other; other = other->next)
        if (distance(other, (uintptr_t)address) < distance(nearest, (uintptr_t)address))
            nearest = other;
    return nearest;
}

void memory_forget_writes(void) {
    for (Allocation *allocation = allocations; allocation; allocation = allocation->next) {
        free(allocation->writes);
        allocation->writes = NULL;
    }
}

// ---- Allocating ----

static Result allocate(void **address, size_t bytes) {
    if (bytes == 0)
        return INVALID_VALUE;
    Allocation *allocation = malloc(sizeof *allocation);
    if (!allocation || bytes > LARGEST_ALLOCATION ||
        posix_memalign(address, ALLOCATION_ALIGNMENT, bytes + GAP_BYTES) != 0) {
        free(allocation);
        return OUT_OF_MEMORY;
    }
    memset(*address, POISON, bytes);
    lock_driver();
    *allocation = (Allocation){*address, bytes, current_context()->device, NULL, allocations};
    allocations = allocation;
    unlock_driver();
    return SUCCESS;
}

static Result release(void *address) {
    if (!address)
        return SUCCESS;
    lock_driver();
    Allocation *allocation = memory_find(address, 1);
    bool known = allocation && allocation->start == address;
    if (known)
        allocations = allocation->next;
    unlock_driver();
    if (!known)
        return refuse(INVALID_VALUE, "%p is freed, but is not an allocation", address);
    free(allocation->start);
    free(allocation);
    return SUCCESS;
}

EXPORT Result cuMemAlloc_v2(void **address, size_t bytes) {
    TRY(begin_in_context(__func__));
    TRY(check_unsafe_call(__func__));
    return allocate(address, bytes);
}

EXPORT Result cuMemFree_v2(void *address) {
    TRY(begin_call(__func__));
    TRY(check_unsafe_call(__func__));
    return release(address);
}

// A pool keeps nothing, so its handle is just its context.
EXPORT Result cuMemPoolCreate(const Context **pool, const void *properties) {
    TRY(begin_in_context(__func__));
    *pool = current_context();
    return properties ? SUCCESS : INVALID_VALUE;
}

EXPORT Result cuMemPoolSetAttribute(const Context *pool, unsigned attribute, const void *value) {
    TRY(begin_call(__func__));
    return pool && attribute && value ? SUCCESS : INVALID_VALUE;
}

EXPORT Result cuMemAllocFromPoolAsync(void **address, size_t bytes, const Context *pool,
                                      void *stream) {
    TRY(begin_in_context(__func__));
    TRY(check_stream(stream));
    if (pool != current_context())
        return refuse(INVALID_VALUE, "the memory pool is another context's");
    return allocate(address, bytes);
}

EXPORT Result cuMemFreeAsync(void *address, void *stream) {
    TRY(begin_in_context(__func__));
    TRY(check_stream(stream));
    return release(address);
}

// For tests that look for leaks.
EXPORT size_t emulator_allocation_count(void) {
    size_t count = 0;
    lock_driver();
    for (const Allocation *allocation = allocations; allocation; allocation = allocation->next)
        count++;
    unlock_driver();
    return count;
}

// ---- Copying ----

static Result check_range(const void *address, size_t bytes) {
    lock_driver();
    bool inside = bytes == 0 || memory_find(address, bytes);
    unlock_driver();
    if (!inside)
        return refuse(INVALID_VALUE, "%zu bytes at %p are outside every allocation", bytes,
                      address);
    return SUCCESS;
}

static Result copy(const char *call, void *to, const void *from, size_t bytes,
                   const void *on_device, const void *stream) {
    TRY(begin_in_context(call));
    TRY(check_stream(stream));
    TRY(check_range(on_device, bytes));
    if (bytes > 0)
        memmove(to, from, bytes);
    return SUCCESS;
}

EXPORT Result cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) {
    return copy(__func__, to, from, bytes, to, NULL);
}

EXPORT Result cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return copy(__func__, to, from, bytes, to, stream);
}

EXPORT Result cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
    return copy(__func__, to, from, bytes, from, NULL);
}

EXPORT Result cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return copy(__func__, to, from, bytes, from, stream);
}

EXPORT Result cuMemcpyDtoD_v2(void *to, const void *from, size_t bytes) {
    TRY(check_range(from, bytes));
    return copy(__func__, to, from, bytes, to, NULL);
}

EXPORT Result cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    TRY(check_range(from, bytes));
    return copy(__func__, to, from, bytes, to, stream);
}

static Result fill(const char *call, void *to, unsigned char value, size_t bytes,
                   const void *stream) {
    TRY(begin_in_context(call));
    TRY(check_stream(stream));
    TRY(check_range(to, bytes));
    if (bytes > 0)
        memset(to, value, bytes);
    return SUCCESS;
}

EXPORT Result cuMemsetD8_v2(void *to, unsigned char value, size_t bytes) {
    return fill(__func__, to, value, bytes, NULL);
}

EXPORT Result cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream) {
    return fill(__func__, to, value, bytes, stream);
}
