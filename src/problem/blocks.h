// The rule by which a scale's shape gives the blocks that it scales.
#ifndef TW_PROBLEM_BLOCKS_H
#define TW_PROBLEM_BLOCKS_H

#include "problem/tensor.h"
#include "runtime/call.h"

// A factor and its scale, with the names that a message calls them by.
typedef struct {
    const char *name;
    const tw_tensor *factor;
    const char *scale_name;
    const tw_tensor *scale;
    const char *stated_name;
    const int64_t *stated; // The sides that the caller gave the blocks, or zeros.
    int least_k_shift;
    bool is_a; // K is then the factor's last dimension, and else the one before.
} Blocked;

// Sets the blocks' shifts along the factor's last two dimensions. If it has only one, which is K,
// the other's shift is left alone.
tw_status blocks_find(const Blocked *blocked, int shifts[2], tw_error *error);

tw_status scale_check_dtype(const tw_tensor *scale, const char *name, tw_error *error);

#endif
