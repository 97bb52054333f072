// Rewrites an epilogue for the transposed product, in which m and n trade places.
#include "expr/passes.h"

#include <stdlib.h>
#include <string.h>

static Axes swap_axes(Axes axes) {
    return (Axes)((axes & AXES_M ? AXES_N : 0) | (axes & AXES_N ? AXES_M : 0));
}

static size_t names_size(const Port *ports, int count) {
    size_t size = 0;
    for (int i = 0; i < count; i++)
        size += strlen(ports[i].name) + 1;
    return size;
}

// Also copies the names to `names`, so that the two programs share nothing. Returns their end.
static char *transpose_ports(Port *ports, int count, char *names) {
    for (Port *port = ports; port < ports + count; port++) {
        size_t size = strlen(port->name) + 1;
        port->name = memcpy(names, port->name, size);
        port->axes = swap_axes(port->axes);
        names += size;
    }
    return names;
}

static tw_status fill_transposed(const Program *program, Program *copy, tw_error *error) {
    *copy = *program;
    Signature *signature = &copy->signature;
    signature->indices = swap_axes(signature->indices);
    copy->nodes = calloc((size_t)program->node_count, sizeof(Node));
    copy->names = malloc(names_size(signature->inputs, signature->input_count) +
                         names_size(signature->outputs, signature->output_count) + 1);
    if (!copy->nodes || !copy->names)
        return FAIL_MEMORY(error);
    char *names = transpose_ports(signature->inputs, signature->input_count, copy->names);
    transpose_ports(signature->outputs, signature->output_count, names);
    for (int i = 0; i < program->node_count; i++) {
        copy->nodes[i] = program->nodes[i];
        copy->nodes[i].axes = swap_axes(program->nodes[i].axes);
    }
    return expr_place(copy, error);
}

tw_status expr_transpose(const Program *program, Program **transposed, tw_error *error) {
    Program *copy = malloc(sizeof *copy);
    tw_status status = copy ? fill_transposed(program, copy, error) : FAIL_MEMORY(error);
    if (status != TW_OK)
        expr_free(copy);
    *transposed = status == TW_OK ? copy : NULL;
    return status;
}
