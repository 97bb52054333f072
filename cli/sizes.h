// Makes up a job's inputs, where the command line gives only sizes.
#ifndef TW_CLI_SIZES_H
#define TW_CLI_SIZES_H

#include "cli/job.h"

typedef struct {
    int64_t batch; // or the groups; UNSET for neither
    int64_t m;
    int64_t n;
    int64_t k;
} Sizes;

Sizes job_smallest_sizes(const Request *request);
Sizes job_largest_sizes(const Request *request);

// Gives each input a dtype and a shape but no data, or else a value. So too a result that is
// scattered to.
tw_status job_describe(Job *job, Sizes sizes, tw_error *error);

// Gives random data to the inputs that have been described.
tw_status job_fill_random(Job *job, tw_error *error);

// Creates, describes and binds a job at the request's largest sizes, for a call that will not run.
tw_status job_create_without_data(const Request *request, Job **created, tw_error *error);

#endif
