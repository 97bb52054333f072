// An output file, which appears whole or not at all.
#ifndef TW_CLI_OUTPUT_H
#define TW_CLI_OUTPUT_H

#include "tilewright.h"

#include <stdio.h>

typedef struct {
    const char *path; // as the user gave it; "-" is standard output
    FILE *file;
    char *target;    // the path without links; NULL for a device or a pipe, written directly
    char *temporary; // beside the target
} Output;

// Whatever this returns, end with output_discard.
tw_status output_open(Output *output, const char *path, tw_error *error);

// Finishing and publishing are apart, so that several files can all be finished first.
tw_status output_finish(Output *output, tw_error *error);
tw_status output_publish(Output *output, tw_error *error);

// Removes the file unless it has been published.
void output_discard(Output *output);

// All of the above.
tw_status output_write(const char *path, const void *bytes, size_t size, tw_error *error);

#endif
