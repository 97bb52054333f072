// Random tensors for the CPU's tests. Each lies against a page that may not be touched, and is
// filled, gaps included, with small integers, so that every sum is exact.
#ifndef TW_TESTS_CPU_TENSOR_H
#define TW_TESTS_CPU_TENSOR_H

#include "problem/dtype.h"
#include "tests/unit/basics.h"

#include <sys/mman.h>
#include <unistd.h>

enum { TEST_RANK = 4, LARGEST_VALUE = 3 };

typedef struct {
    tw_tensor tensor;
    int64_t shape[TEST_RANK];
    int64_t strides[TEST_RANK];
    char *mapping;
    size_t mapped;
    char *first; // the lowest element
    int64_t span;
} Guarded;

static inline bool one_in(int count) {
    return random_int(1, count) == 1;
}

static inline tw_dtype random_dtype(int first, int last) {
    return (tw_dtype)random_int(first, last);
}

// Mostly dense by rows or by columns, and at times padded, spread, reversed or broadcast.
static inline void choose_strides(Guarded *guarded, bool may_broadcast) {
    int rank = guarded->tensor.rank;
    int order[TEST_RANK] = {0};
    for (int i = 0; i < rank; i++)
        order[i] = rank - 1 - i;
    if (rank > 1 && one_in(2)) {
        int other = one_in(4) ? random_int(1, rank - 1) : 1;
        order[0] = order[other];
        order[other] = rank - 1;
    }
    int64_t stride = one_in(8) ? 2 : 1;
    for (int i = 0; i < rank; i++) {
        int64_t size = guarded->shape[order[i]];
        guarded->strides[order[i]] = may_broadcast && one_in(10) ? 0 : one_in(8) ? -stride : stride;
        stride = stride * (size > 1 ? size : 1) + (one_in(4) ? random_int(1, 5) : 0);
    }
}

// `spread` divides the integers, and then sums are no longer exact.
static inline void guarded_fill(const Guarded *guarded, double spread) {
    enum { VALUES = 2 * LARGEST_VALUE + 1 };
    size_t size = (size_t)dtype_size(guarded->tensor.dtype);
    double elements[VALUES];
    for (int i = 0; i < VALUES; i++)
        dtype_store(guarded->tensor.dtype, &elements[i], (i - LARGEST_VALUE) / spread);
    for (int64_t i = 0; i < guarded->span; i++)
        memcpy(guarded->first + (size_t)i * size, &elements[random_int(0, VALUES - 1)], size);
}

// Places a tensor whose shape and strides are set. An empty one has no address.
static inline void guarded_place(Guarded *guarded) {
    int64_t below = 0;
    bool empty = false;
    guarded->span = 1;
    for (int i = 0; i < guarded->tensor.rank; i++) {
        int64_t reach = (guarded->shape[i] - 1) * guarded->strides[i];
        empty |= guarded->shape[i] == 0;
        guarded->span += llabs(reach);
        below += reach < 0 ? -reach : 0;
    }
    guarded->span = empty ? 0 : guarded->span;
    size_t size = (size_t)dtype_size(guarded->tensor.dtype);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = (size_t)guarded->span * size;
    size_t usable = (bytes + page - 1) / page * page;
    guarded->mapped = usable + 2 * page;
    guarded->mapping = mmap(NULL, guarded->mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(guarded->mapping != MAP_FAILED, "cannot map %zu bytes", guarded->mapped);
    if (!empty)
        assert_int_equal(mprotect(guarded->mapping + page, usable, PROT_READ | PROT_WRITE), 0);
    guarded->first = guarded->mapping + page + (one_in(4) ? 0 : usable - bytes);
    guarded->tensor.data = empty ? NULL : guarded->first + (size_t)below * size;
    guarded->tensor.shape = guarded->shape;
    guarded->tensor.strides = guarded->strides;
    guarded_fill(guarded, 1);
}

static inline size_t guarded_bytes(const Guarded *guarded) {
    return (size_t)guarded->span * (size_t)dtype_size(guarded->tensor.dtype);
}

static inline void guarded_free(const Guarded *guarded) {
    assert_int_equal(munmap(guarded->mapping, guarded->mapped), 0);
}

#endif
