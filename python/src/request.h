// One call from Python: its arguments as a tw_call, the memory it allocates, and its results.
#ifndef TW_PYTHON_REQUEST_H
#define TW_PYTHON_REQUEST_H

#include "array.h"
#include "options.h"

enum { MAX_POSITIONAL = 3, MAX_KEYWORDS = 56, MAX_RESULTS = 16 };

// Each keyword is at most one array, and so are A, two Bs, each result and the workspace.
enum { MAX_ARRAYS = MAX_KEYWORDS + 3 + MAX_RESULTS + 1 };

// Borrowed from the caller. The counts may pass the limits; request_parse refuses that.
typedef struct {
    Py_ssize_t positional_count;
    Py_ssize_t keyword_count;
    PyObject *positional[MAX_POSITIONAL];
    PyObject *keywords[MAX_KEYWORDS];
    PyObject *values[MAX_KEYWORDS];
} Arguments;

typedef struct {
    Verb verb;
    bool describes_only; // no tensor will be touched
    tw_call call;
    Options options;
    PyObject *epilogue;             // borrowed, or NULL
    PyObject *roles;                // owned, or NULL: see names_of
    PyObject *results[MAX_RESULTS]; // owned: the main result, then the stored outputs
    PyObject *workspace;            // owned, or NULL
    PyThreadState *thread;          // saved while the GIL is released, or NULL
    int array_count;
    Array arrays[MAX_ARRAYS]; // A comes first
    tw_arg args[MAX_KEYWORDS];
    Extents extents;
} Request;

void arguments_from_vector(Arguments *arguments, PyObject *const *vector, Py_ssize_t count,
                           PyObject *keywords);
void arguments_from_dict(Arguments *arguments, PyObject *tuple, PyObject *dict);

// Every request that is begun must be ended.
void request_begin(Request *request, Verb verb);
void request_end(Request *request);

// For VERB_LAUNCH, set `epilogue` first.
bool request_parse(Request *request, const Arguments *arguments);

// Other threads run between release and acquire, unless the call is brief, or while it allocates.
void request_release_gil(Request *request);
void request_release_gil_to_run(Request *request); // before tw_matmul or tw_launch
void request_acquire_gil(Request *request);

// After a successful run: a new reference to the result, or to a tuple if outputs are stored.
PyObject *request_results(Request *request);

#endif
