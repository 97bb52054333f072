// A shapes file: one problem in each row. docs/tuning.md lists the columns.
#ifndef TW_CLI_SHAPES_H
#define TW_CLI_SHAPES_H

#include "cli/request.h"

#include <stdio.h>

enum { MOST_SHAPES_ROWS = 10000 }; // that are not empty

typedef struct {
    Request request; // the command line's, with the row's cells put in
    int line;
    tw_range pitches[3]; // of A, B and the result, in elements; 0 if dense
    bool out_by_columns;
    bool unaligned[3]; // whether A, B and the result start at an address that TMA cannot take
    bool shared[2];    // whether the batch has one A, and one B
} Shape;

typedef struct {
    Shape *all;
    size_t count;
    char *text; // which the shapes point into
} Shapes;

// Whatever this returns, end with shapes_free. A message starts with the line at fault. `notes`
// gets a line for each column and row that is ignored.
tw_status shapes_parse(const unsigned char *bytes, size_t size, const Request *defaults,
                       FILE *notes, Shapes *shapes, tw_error *error);
void shapes_free(Shapes *shapes);

#endif
