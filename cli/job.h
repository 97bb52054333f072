// One call of the library, with the arrays that it reads and writes.
#ifndef TW_CLI_JOB_H
#define TW_CLI_JOB_H

#include "cli/array.h"
#include "cli/request.h"

enum { MAX_OPERANDS = 64 };

// An output starts with this in every byte. It is NaN in every float dtype, so an element that was
// never written shows.
enum { UNWRITTEN = UINT8_MAX };

// Something that the epilogue names, or A, a B or some indices.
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
    Operand indices[INDEX_COUNT]; // those that the call lacks have dtype 0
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

// NULL if the job has none.
static inline const Array *job_indices(const Job *job, Index index) {
    return job->indices[index].array.dtype ? &job->indices[index].array : NULL;
}

// What --dtype gives for these indices, or TW_DTYPE_DEFAULT.
tw_dtype job_index_dtype(const Job *job, Index index);

// Makes a scalar a tensor of one element, which holds its value.
tw_status operand_hold_value(Operand *scalar, tw_dtype dtype, tw_error *error);

// Completes job->call. For a GPU, it copies there whatever has data.
tw_status job_bind(Job *job, int device, tw_error *error);

// The listing of `explain --ir`. It binds the job to the CPU, for which the library does not
// transpose the epilogue. Give *listing to tw_free.
tw_status job_list_epilogue(Job *job, char **listing, tw_error *error);

// `kernels` may be NULL. The first run makes the outputs, and later ones reuse them.
tw_status job_run(Job *job, const tw_kernels *kernels, tw_error *error);

// Waits for the run, and brings the outputs to the host.
tw_status job_collect(Job *job, tw_error *error);

// What to call an output in a message.
const char *job_output_name(const Operand *output);

#endif
