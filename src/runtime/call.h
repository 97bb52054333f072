// A product in canonical form: validated, broadcast, and with its batch dimensions merged.
#ifndef TW_RUNTIME_CALL_H
#define TW_RUNTIME_CALL_H

#include "device/axes.h"

#include <stdbool.h>
#include <stdint.h>

enum { MAX_BATCH_RANK = 8, MAX_INPUTS = 24, MAX_OUTPUTS = 8 };

// Strides are in elements, and are 0 along whatever is broadcast or has size 1.
typedef struct {
    char *data; // NULL for a scalar given by value
    int64_t row;
    int64_t col;
    int64_t batch[MAX_BATCH_RANK]; // only the first batch_rank are set
    double value;
} View;

// A is m rows of k and each B is n rows of k, so that they can trade places. The epilogue's inputs
// and outputs are m rows of n. A reduction also runs over each batch dimension whose stride is 0.
typedef struct {
    int64_t m;
    int64_t n;
    int64_t k;
    int batch_rank;
    int64_t batch[MAX_BATCH_RANK]; // innermost first; none is 1
    int b_count;
    int input_count;
    int output_count;
    View a;
    View b[2];
    View inputs[MAX_INPUTS];
    View outputs[MAX_OUTPUTS]; // the main result, then the stored ones in the text's order
} Call;

static inline int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t b) {
    return ceil_div(a, b) * b;
}

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t call_batches(const Call *call) {
    int64_t count = 1;
    for (int i = 0; i < call->batch_rank; i++)
        count *= call->batch[i];
    return count;
}

static inline bool call_is_empty(const Call *call) {
    return call->m == 0 || call->n == 0 || call_batches(call) == 0;
}

// Elements from view->data to one batch entry.
static inline int64_t call_batch_offset(const Call *call, const View *view, int64_t entry) {
    int64_t offset = 0;
    for (int i = 0; i < call->batch_rank; i++) {
        offset += entry % call->batch[i] * view->batch[i];
        entry /= call->batch[i];
    }
    return offset;
}

#endif
