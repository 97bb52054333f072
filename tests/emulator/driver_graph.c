// The stand-in driver's graphs: lists of launches, captured from one stream by one thread.
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { MOST_ATTRIBUTES = 4 };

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
} Graph;

static _Thread_local Graph *captured;
static _Thread_local const void *captured_stream;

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

EXPORT Result cuStreamBeginCapture_v2(void *stream, unsigned mode) {
    (void)mode;
    TRY(begin_in_context(__func__));
    TRY(check_stream(stream));
    if (!stream || captured)
        return refuse(NOT_SUPPORTED, "only one stream can be captured, and not the default one");
    captured = malloc(sizeof *captured);
    if (!captured)
        return OUT_OF_MEMORY;
    *captured = (Graph){1, NULL, &captured->first};
    captured_stream = stream;
    return SUCCESS;
}

EXPORT Result cuStreamEndCapture(void *stream, Graph **graph) {
    if (!stream_is_captured(stream))
        return refuse(INVALID_VALUE, "this thread is not capturing stream %p", stream);
    *graph = captured;
    captured = NULL;
    return SUCCESS;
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
        TRY(cuLaunchKernelEx(&config, node->function, &params, NULL));
    }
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

EXPORT Result cuGraphExecDestroy(Graph *instance) {
    return cuGraphDestroy(instance);
}
