// What can be said of one tensor alone: whether it is well formed, and which bytes it spans.
#ifndef TW_PROBLEM_TENSOR_H
#define TW_PROBLEM_TENSOR_H

#include "problem/dtype.h"

enum { MAX_RANK = 64, PHRASE_SIZE = 256 };

// No tensor holds or spans more bytes than this, so that sums of a few offsets cannot overflow.
#define MAX_TENSOR_BYTES ((int64_t)1 << 60)

// From a tensor's first byte to just past its last. The two are equal if it is empty.
typedef struct {
    uintptr_t start;
    uintptr_t end;
} Extent;

static inline bool extent_is_empty(Extent extent) {
    return extent.start == extent.end;
}

// Checks all but the data pointer and the device. Everything else takes only tensors that passed.
tw_status tensor_check(const tw_tensor *tensor, const char *name, Extent *extent, tw_error *error);

// Checks that the data is there, aligned, and within the address space.
tw_status tensor_check_data(const tw_tensor *tensor, const char *name, Extent extent,
                            tw_error *error);

bool tensor_shapes_are_equal(const tw_tensor *a, const tw_tensor *b);

// Part of a message, returned by value so that it can be an argument of FAIL.
typedef struct {
    char text[PHRASE_SIZE];
} Phrase;

Phrase phrase_shape(const int64_t *shape, int rank); // "(2, 3)"
Phrase phrase_device(int device);                    // "cpu" or "cuda:0"
Phrase phrase_dtypes(bool (*is_listed)(tw_dtype));   // "f64, f32 or s8"

#endif
