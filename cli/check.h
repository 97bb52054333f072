// Checks the outputs of a job on random inputs, element by element, against f64.
#ifndef TW_CLI_CHECK_H
#define TW_CLI_CHECK_H

#include "cli/formula.h"
#include "cli/sizes.h"

// Start from {0}. Counts are of elements, over all outputs.
typedef struct {
    int64_t total;
    int64_t checked;
    int64_t wrong;
    double max_error;      // from the f64 value, once that is rounded to the output's dtype
    int unchecked_outputs; // reductions of a whole matrix that was only sampled
    tw_error first_wrong;
} Verdict;

// Adds to `verdict`. Of a big problem, it checks a sample of the rows.
tw_status check_outputs(const Job *job, Sizes sizes, const Formula *formula, Verdict *verdict,
                        tw_error *error);

#endif
