// The tuner's own operands on the GPU, laid out like the caller's, and a stream to run them on.
// All work goes there, since any on the default stream would ruin another thread's capture.
#ifndef TW_TUNE_SCRATCH_H
#define TW_TUNE_SCRATCH_H

#include "cuda/loader.h"
#include "engine/dispatch.h"

// Each operand has several copies. The first of each input holds small whole numbers, whose sums
// are exact in any order, and the first of each output is for what the others should equal. The
// rest are for racing: random, since a GPU multiplies simple numbers faster.
enum { CHECKING_COPY = 0, FIRST_RACING_COPY = 1 };

typedef struct {
    tw_dtype dtype; // 0 for a scalar given by value
    char *memory;
    int64_t bytes;  // of one copy, from its lowest element to its highest
    int64_t origin; // of the first element, among those
    int64_t pitch;  // between copies
    int64_t skew;   // of each copy, which aligns it as the caller's tensor is
} Buffer;

typedef struct {
    const CudaScope *scope;
    const Request *request;
    CudaStream stream;
    void *workspace;
    int racing_copies; // enough that none is still in L2 when its turn comes again
    int buffer_count;
    Buffer buffers[MAX_TENSORS]; // for each of the call's tensors
} Scratch;

// Whatever this returns, end with scratch_close.
tw_status scratch_open(Scratch *scratch, const CudaScope *scope, const Request *request,
                       int64_t workspace, tw_error *error);
void scratch_close(Scratch *scratch);

static inline const Buffer *scratch_output(const Scratch *scratch, int output) {
    return &scratch->buffers[call_port_index(&scratch->request->problem.call, output)];
}

static inline char *buffer_copy(const Buffer *buffer, int copy) {
    return buffer->memory + copy * buffer->pitch + buffer->skew;
}

// Queues the product of one copy of the inputs into one copy of the outputs.
tw_status scratch_launch(const Scratch *scratch, const Decision *decision, int inputs, int outputs,
                         tw_error *error);

// Fills one copy of the outputs with NaN, in stream order.
tw_status scratch_poison(const Scratch *scratch, int outputs, tw_error *error);

tw_status scratch_wait(const Scratch *scratch, tw_error *error);

#endif
