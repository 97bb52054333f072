// The main result, for a call that has to supply it.
#ifndef TW_CLI_RESULT_H
#define TW_CLI_RESULT_H

#include "cli/job.h"

// Gives job->outputs[0] the dtype and the shape that the library would, but with --scatter's number
// of rows, and no data. The inputs must have been described. The next job_bind supplies it.
tw_status result_describe(Job *job, tw_error *error);

#endif
