// What the command line asks for, and the subcommands that serve it.
#ifndef TW_CLI_REQUEST_H
#define TW_CLI_REQUEST_H

#include "tilewright.h"

#include <stdbool.h>

// Bits, so that a flag can list the forms that take it.
typedef enum {
    FORM_RUN_RANDOM = 1,
    FORM_RUN_FILES = 2,
    FORM_EXPLAIN = 4,
    FORM_EMIT = 8,
    FORM_MICRO = 16,
    FORM_TUNE_SIZES = 32,
    FORM_TUNE_FILE = 64,
    FORM_EXPORT = 128,
    FORM_CACHE = 256,
} Form;

enum { MAX_FILES = 3, MAX_ASSIGNMENTS = 64, ARCHES_SIZE = 256, UNSET = -1 };

// The tensors that a call may have beside its factors and its epilogue's: indices, then scales.
typedef enum {
    EXTRA_OFFSETS,
    EXTRA_ROWS,
    EXTRA_OUT_ROWS,
    EXTRA_A_SCALE,
    EXTRA_B_SCALE,
    EXTRA_B2_SCALE,
    EXTRA_COUNT
} Extra;

// The part of a factor that one scale covers.
typedef struct {
    const char *text; // as it was given, or NULL
    int64_t sides[2]; // in the order of the factor's dimensions
} Block;

// The size that groups cut.
typedef enum { RAGGED_NONE, RAGGED_M, RAGGED_K } Ragged;

// An --arg NAME=VALUE, or a --dtype NAME=VALUE.
typedef struct {
    const char *name; // not ended by a NUL
    int name_length;
    const char *value;
    bool is_dtype;
} Assignment;

typedef struct {
    Form form;
    int file_count;
    const char *files[MAX_FILES];
    tw_range m; // each is UNSET, or a size as a range of one
    tw_range n;
    tw_range k;
    tw_range batch;
    tw_range groups;
    Ragged ragged;   // as it was given; request_ragged has the default
    int64_t gather;  // A's rows, or UNSET
    int64_t scatter; // the result's rows, or UNSET
    const char *extra_files[EXTRA_COUNT];
    tw_dtype extra_dtypes[EXTRA_COUNT]; // from a shapes file, which overrules --dtype
    Block blocks[2];                    // of A, and of each B
    const char *packed;                 // the format of the Bs' codes, or NULL
    const char *zeros[2];               // --b-zero and --b2-zero, as they were given
    tw_dtype dtypes[2];                 // of A and B
    tw_dtype out_dtype;
    const char *layout;
    const char *epilogue;
    Assignment assignments[MAX_ASSIGNMENTS];
    int assignment_count;
    int device; // TW_CPU, TW_CUDA(index) or UNSET
    tw_options options;
    uint64_t seed;
    tw_format format;
    const char *output;
    const char *svg;
    const char *name;
    int32_t tile[3];
    int32_t warps[2];
    int32_t instruction;
    char arches[ARCHES_SIZE]; // each --arch, with commas between; options.arch is the last
    double budget;            // seconds
    bool retune;
    bool json;
    bool ir;
    bool help;
} Request;

// What an empty command line asks for.
Request request_defaults(void);

// Reads the words after the subcommand, which may take any of `forms`.
tw_status request_parse(char **words, unsigned forms, Request *request, tw_error *error);
void request_print_flags(unsigned forms);

// Whether it asks for a set of kernels, and not just for one product.
bool request_is_for_a_set(const Request *request);

// Refuses groups, a gather or a scatter that do not go with the rest of the sizes.
tw_status request_check_routing(const Request *request, tw_error *error);

// What --groups cuts, or RAGGED_NONE without it.
Ragged request_ragged(const Request *request);

// Whether a flag asks for this tensor.
bool request_has_extra(const Request *request, Extra extra);

// The range of the groups if there are any, since they act as the batch, and else of the batch.
tw_range request_batch(const Request *request);

// Prints the sizes for a person, as in "8 groups along m of 512x64x64". `times` parts them.
void request_print_sizes(const Request *request, const char *times);

// Prints the format and the blocks for a person, as in ", A scaled by 1x128", if there are any.
void request_print_blocks(const Request *request);

// Of A (0) or B (1), where no file decides it.
tw_dtype request_dtype(const Request *request, int factor);

// What --arg gives for `name`, or NULL.
const char *request_argument(const Request *request, const char *name);

// What --dtype gives for the operand `name`, or TW_DTYPE_DEFAULT.
tw_dtype request_operand_dtype(const Request *request, const char *name);

// The first of that kind for `name`, or NULL.
const Assignment *request_assignment(const Request *request, const char *name, bool is_dtype);

tw_status run_random(const Request *request, tw_error *error);
tw_status run_files(const Request *request, tw_error *error);
tw_status print_explanation(const Request *request, tw_error *error);
tw_status write_kernel(const Request *request, tw_error *error);
tw_status write_micro_kernel(const Request *request, tw_error *error);
tw_status tune_problems(const Request *request, tw_error *error);
tw_status export_kernels(const Request *request, tw_error *error);
tw_status manage_cache(const Request *request, tw_error *error);

#endif
