// An epilogue in a form that the check can evaluate, read from the library's listing of it.
#ifndef TW_CLI_FORMULA_H
#define TW_CLI_FORMULA_H

#include "cli/interval.h"
#include "cli/job.h"
#include "cli/reduction.h"

typedef enum {
    STEP_CONSTANT,
    STEP_PRODUCT,
    STEP_INPUT,
    STEP_INDEX,
    STEP_CAST,
    STEP_BLOCK,
    STEP_OPERATION
} StepKind;

typedef struct {
    StepKind kind;
    double constant;
    int index; // of the B, or of the job's input, or 0 for m and 1 for n, or a block's columns
    Reducer reducer; // of a block
    tw_dtype dtype;
    const Operation *operation;
    int args[MAX_ARITY]; // earlier steps
    int arity;
} Step;

typedef struct {
    int step;
    Reducer reducer; // if the output leaves out an axis
} Result;

typedef struct {
    Step *steps;
    int step_count;
    Result results[MAX_OPERANDS]; // as the job's outputs
    int result_count;
} Formula;

// Binds the job to the CPU. Whatever this returns, free formula->steps.
tw_status formula_read(Job *job, Formula *formula, tw_error *error);

#endif
