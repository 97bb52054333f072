// The stand-in driver's graphs: lists of launches, captured from one stream by one thread.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { MOST_ATTRIBUTES = 4 };
enum { MODE_GLOBAL = 0, MODE_RELAXED = 2 };

typedef struct Node {
    struct Node *next;
    CudaLaunchConfig config;
    CudaLaunchAttribute attributes[MOST_ATTRIBUTES];
    const struct Function *function;
    char params[];
} Node;

// An instance is the graph itself, since neither can be changed.
typedef struct {
    int owners;
    Node *first;
    Node **end;
    unsigned mode;
    int earlier_offences;
} Graph;

static _Thread_local Graph *captured;
static _Thread_local const void *captured_stream;
static _Thread_local unsigned thread_mode;

// Over all threads. An offence ruins every capture that is under way.
static atomic_int global_captures;
static atomic_int blocking_captures;
static atomic_int offences;

EXPORT Result cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    TRY(begin_call(__func__));
    unsigned previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return SUCCESS;
}

Result check_unsafe_call(const char *name) {
    if (global_captures == 0 || thread_mode == MODE_RELAXED)
        return SUCCESS;
    offences++;
    return refuse(STREAM_CAPTURE_UNSUPPORTED, "%s is called during a capture in global mode", name);
}

Result check_implicit_wait(const void *stream) {
    if (blocking_captures == 0 || stream)
        return SUCCESS;
    offences++;
    return refuse(STREAM_CAPTURE_IMPLICIT,
                  "the default stream would wait for one that is being captured");
}

static void count_capture(int change) {
    global_captures += captured->mode == MODE_GLOBAL ? change : 0;
    blocking_captures += stream_is_blocking(captured_stream) ? change : 0;
}

bool stream_is_captured(const void *stream) {
    return captured && stream == captured_stream;
}

Result capture_launch(const CudaLaunchConfig *config, const struct Function *function,
                      const void *params, size_t params_bytes) {
    Node *node = malloc(sizeof *node + params_bytes);
    if (!node)
        return OUT_OF_MEMORY;
    *node = (Node){.config = *config, .function = function};
    for (unsigned i = 0; i < config->attribute_count && i < MOST_ATTRIBUTES; i++)
        node->attributes[i] = config->attributes[i];
    node->config.attributes = node->attributes;
    memcpy(node->params, params, params_bytes);
    *captured->end = node;
    captured->end = &node->next;
    return SUCCESS;
}

EXPORT Result cuGraphDestroy(Graph *graph) {
    if (!graph)
        return INVALID_VALUE;
    if (--graph->owners > 0)
        return SUCCESS;
    while (graph->first) {
        Node *node = graph->first;
        graph->first = node->next;
        free(node);
    }
    free(graph);
    return SUCCESS;
}

EXPORT Result cuStreamBeginCapture_v2(void *stream, unsigned mode) {
    TRY(begin_in_context(__func__));
    TRY(check_stream(stream));
    if (!stream || captured)
        return refuse(NOT_SUPPORTED, "only one stream can be captured, and not the default one");
    captured = malloc(sizeof *captured);
    if (!captured)
        return OUT_OF_MEMORY;
    *captured = (Graph){1, NULL, &captured->first, mode, offences};
    captured_stream = stream;
    count_capture(1);
    return SUCCESS;
}

EXPORT Result cuStreamEndCapture(void *stream, Graph **graph) {
    if (!stream_is_captured(stream))
        return refuse(INVALID_VALUE, "this thread is not capturing stream %p", stream);
    count_capture(-1);
    *graph = captured;
    captured = NULL;
    if ((*graph)->earlier_offences == offences)
        return SUCCESS;
    cuGraphDestroy(*graph);
    *graph = NULL;
    return refuse(STREAM_CAPTURE_INVALIDATED, "an earlier call ruined the capture");
}

EXPORT Result cuGraphInstantiateWithFlags(Graph **instance, Graph *graph,
                                          unsigned long long flags) {
    TRY(begin_in_context(__func__));
    if (!graph || flags != 0)
        return INVALID_VALUE;
    graph->owners++;
    *instance = graph;
    return SUCCESS;
}

EXPORT Result cuGraphLaunch(const Graph *instance, void *stream) {
    TRY(begin_in_context(__func__));
    for (Node *node = instance->first; node; node = node->next) {
        CudaLaunchConfig config = node->config;
        config.stream = stream;
        void *params = node->params;
        TRY(launch_kernel(&config, node->function, &params, true));
    }
    return SUCCESS;
}

EXPORT Result cuGraphExecDestroy(Graph *instance) {
    return cuGraphDestroy(instance);
}
