// The routing of a job on random inputs: where its groups end, and which rows it reads and writes.
#ifndef TW_CLI_ROUTING_H
#define TW_CLI_ROUTING_H

#include "cli/job.h"

typedef struct {
    int64_t start;
    int64_t end; // one past the last
} Span;

// Gives random data to the indices that have been described.
tw_status routing_fill(Job *job, tw_error *error);

// The part of M or of K that a batch entry has: all of it, unless the groups cut that size.
Span routing_span(const Job *job, Ragged size, int64_t entry);

// The row of A (EXTRA_ROWS) or of the result (EXTRA_OUT_ROWS) that a row of the product has.
int64_t routing_row(const Job *job, Extra extra, int64_t row);

#endif
