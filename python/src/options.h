// Reads the keywords that say how to compute a product.
#ifndef TW_PYTHON_OPTIONS_H
#define TW_PYTHON_OPTIONS_H

#include "errors.h"

// The functions that take keywords, as bits.
typedef enum {
    VERB_MATMUL = 1,
    VERB_COMPILE = 2,
    VERB_EXPLAIN = 4,
    VERB_LAUNCH = 8,
    VERB_TUNE = 16
} Verb;

// Strings and objects are borrowed from the call's arguments.
typedef struct {
    tw_options library;
    PyObject *out;
    PyObject *extras[7]; // offsets, rows, out_rows, a_update, b_update, a_scale and b_scale
    PyObject *b_more;
    int64_t blocks[2][2]; // a_block and b_block
    tw_dtype out_dtype;
    tw_format format;
    double budget;
    int32_t retune;
} Options;

bool options_init(void);

// Refuses a keyword that `verb` does not take. None leaves an option at its default.
bool options_set(Options *options, Verb verb, PyObject *keyword, PyObject *value);

// Reads a str that a C string can hold.
bool read_text(PyObject *value, const char *name, const char **text);

// Reads the two sides of a block.
bool read_block(PyObject *value, const char *name, int64_t *sides);

#endif
