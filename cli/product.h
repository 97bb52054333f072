// The reference product: plain loops in f64, one row or column at a time, with a bound on the
// error of a correct implementation.
#ifndef TW_CLI_PRODUCT_H
#define TW_CLI_PRODUCT_H

#include "cli/interval.h"
#include "cli/job.h"

// A row or a column of one batch entry, or one group, of the product.
typedef struct {
    int64_t entry;
    int64_t index;
    bool is_column;
} Line;

// Fills one interval for each element of the line of A times job->b[b_index]. A column of a group
// of rows has only that group's elements, and the others' intervals are left alone.
tw_status product_line(const Job *job, int b_index, Line line, Interval *sums, tw_error *error);

#endif
