// One call of the library, with the arrays that it reads and writes.
#ifndef TW_CLI_JOB_H
#define TW_CLI_JOB_H

#include "cli/array.h"
#include "cli/request.h"

enum { MAX_OPERANDS = 64 };

// An output starts with this in every byte. It is NaN in every float dtype, so an element that was
// never written shows.
enum { UNWRITTEN = UINT8_MAX };

// Something that the epilogue names, or A, a B or an extra.
typedef struct {
    char *name;
    int axes;    // TW_AXIS bits
    int shift;   // it has a value for each block of 2^shift columns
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
    Operand extras[EXTRA_COUNT]; // those that the call lacks have dtype 0
    Operand zeros[2];            // With --packed, each B is codes, and may have zero points.
    tw_weights weights[2];
    Operand packed[2];
    Operand inputs[MAX_OPERANDS];
    int input_count;
    Operand outputs[MAX_OPERANDS]; // the main result first
    int output_count;
    int first_output; // 1 if there is no main result, which job_list_epilogue finds out
    void *workspace;
    tw_status callback_status; // why a callback failed, which the library cannot know
    tw_error callback_error;
    tw_arg args[MAX_OPERANDS];
    tw_call call;
} Job;

// Lists the epilogue's operands and outputs. Whatever this returns, end with job_destroy.
tw_status job_create(const Request *request, Job **created, tw_error *error);
void job_destroy(Job *job);

// Factor 0 is A, and the others are the Bs.
static inline const Operand *job_factor(const Job *job, int factor) {
    return factor == 0 ? &job->a : &job->b[factor - 1];
}

// NULL if the job has no such operand.
static inline const tw_tensor *operand_tensor(const Operand *operand) {
    return operand->array.dtype ? &operand->tensor : NULL;
}

// NULL if the job has none.
static inline const Array *job_extra(const Job *job, Extra extra) {
    return job->extras[extra].array.dtype ? &job->extras[extra].array : NULL;
}

// What the library, --dtype and a shapes file call each.
extern const char *const EXTRA_NAMES[EXTRA_COUNT];

// Whether the request asks for this tensor, and the job has a place for it.
bool job_wants_extra(const Job *job, Extra extra);

// What --dtype or a shapes file gives for it, or TW_DTYPE_DEFAULT.
tw_dtype job_extra_dtype(const Job *job, Extra extra);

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
