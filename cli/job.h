// One call of the library, with the arrays that it reads and writes.
#ifndef TW_CLI_JOB_H
#define TW_CLI_JOB_H

#include "cli/array.h"
#include "cli/request.h"

enum { MAX_OPERANDS = 64 };

// Something that the epilogue names, or A or a B.
typedef struct {
    char *name;
    int axes;    // TW_AXIS bits
    Array array; // its dtype is 0 for a scalar given by value, and for an output not yet made
    double value;
    void *gpu_copy;
    tw_tensor tensor;
} Operand;

typedef struct {
    const Request *request;
    Operand a;
    Operand b[2];
    int b_count;
    Operand inputs[MAX_OPERANDS];
    int input_count;
    Operand outputs[MAX_OPERANDS]; // the main result first
    int output_count;
    void *workspace;
    tw_status callback_status; // why a callback failed, which the library cannot know
    tw_error callback_error;
    tw_arg args[MAX_OPERANDS];
    tw_call call;
} Job;

// Lists the epilogue's operands and outputs. Whatever this returns, end with job_destroy.
tw_status job_create(const Request *request, Job **created, tw_error *error);
void job_destroy(Job *job);

// Makes a scalar a tensor of one element, which holds its value.
tw_status operand_hold_value(Operand *scalar, tw_dtype dtype, tw_error *error);

// Completes job->call. For a GPU, it copies there whatever has data.
tw_status job_bind(Job *job, int device, tw_error *error);

// `kernels` may be NULL. The first run makes the outputs, and later ones reuse them.
tw_status job_run(Job *job, const tw_kernels *kernels, tw_error *error);

// Waits for the run, and brings the outputs to the host.
tw_status job_collect(Job *job, tw_error *error);

// What to call an output in a message.
const char *job_output_name(const Operand *output);

#endif
