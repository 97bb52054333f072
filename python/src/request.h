// One call from Python: its arrays, the memory it allocates, and its results.
#ifndef TW_PYTHON_REQUEST_H
#define TW_PYTHON_REQUEST_H

#include "array.h"
#include "options.h"

enum { MAX_KEYWORDS = 56, MAX_RESULTS = 16 };

// Each keyword is at most one array, and so are A, two Bs, the second's scale, B's last part, each
// result and the workspace.
enum { MAX_ARRAYS = MAX_KEYWORDS + 5 + MAX_RESULTS + 1 };

typedef struct {
    Verb verb;
    bool describes_only; // no tensor will be touched
    bool starts_again;   // an allocation was not dense, and is now a supplied output
    tw_call call;
    Options options;
    PyObject *epilogue;             // borrowed, or NULL
    PyObject *roles;                // owned, or NULL: see names_of
    PyObject *results[MAX_RESULTS]; // owned: the main result, then the stored outputs
    PyObject *workspace;            // owned, or NULL
    PyThreadState *thread;          // saved while the GIL is released, or NULL
    int result_count;               // the later slots are not set
    int array_count;
    Array arrays[MAX_ARRAYS]; // A comes first
    tw_arg args[MAX_KEYWORDS + MAX_RESULTS];
    Extents extents;
} Request;

// Every request that is begun must be ended.
void request_begin(Request *request, Verb verb);
void request_end(Request *request);

// These return NULL with an exception set. `position` is the output's among the results.
const tw_tensor *request_add_array(Request *request, const char *name, PyObject *object,
                                   ArrayUse use);
const tw_tensor *request_add_output(Request *request, const char *name, PyObject *object,
                                    long position);

// Other threads run between release and acquire, unless the call is brief, or while it allocates.
void request_release_gil(Request *request);
void request_acquire_gil(Request *request);

// Calls tw_launch, or tw_matmul if `kernels` is NULL. Returns a new reference to the result, or to
// a tuple if outputs are stored.
PyObject *request_run(Request *request, const tw_kernels *kernels);

#endif
