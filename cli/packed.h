// A job whose Bs are codes, which the library packs before it multiplies them.
#ifndef TW_CLI_PACKED_H
#define TW_CLI_PACKED_H

#include "cli/job.h"

// The dtype of the request's codes. The library refuses a format that it does not know.
tw_dtype packed_codes_dtype(const Request *request);

// The zero point, unless --b-zero gives a dtype or a file.
bool packed_zero_is_number(const Request *request, double *zero);

// For random inputs, once the scales have been described or filled.
tw_status packed_describe_zeros(Job *job, tw_error *error);
tw_status packed_fill_random(Job *job, uint64_t *random, tw_error *error);

// Puts the packed weights in the place of job->call's Bs and their scales. They have no data yet.
tw_status packed_bind(Job *job, tw_error *error);

// Gives them data, unless they have it.
tw_status packed_fill(Job *job, tw_error *error);

// What a code is worth, given the number that its byte holds.
double packed_code_value(const Request *request, double held);

#endif
