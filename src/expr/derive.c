// Writes the statements that take gradients back through an epilogue, in the epilogue's own
// language. include/tilewright.h says what they read and what they leave.
//
// Node i's value is called vi, and its gradient gi. Every gradient has a term for each element,
// even that of a value that the elements share, so nothing is summed on the way.
#include "expr/expr.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// An operator's derivatives call its arguments x, y and z, and its result r.
static const char LETTERS[] = "xyzr";

typedef struct {
    bool is_wanted;   // A wanted gradient lies behind it.
    bool is_reached;  // A given gradient gets to it.
    bool needs_value; // The statements must compute it.
} Mark;

typedef struct {
    const Program *program;
    const char *given;
    const char *wanted;
    Mark *marks;
    Text backward;
} Deriver;

static bool is_name_letter(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static bool has_word(const char *text, const char *word) {
    for (const char *at = strstr(text, word); at; at = strstr(at + 1, word))
        if ((at == text || !is_name_letter(at[-1])) && !is_name_letter(at[strlen(word)]))
            return true;
    return false;
}

static const char *leaf_name(const Program *program, const Node *node) {
    if (node->op == OP_ACC)
        return node->index == 0 ? "acc" : "acc2";
    return node->op == OP_INPUT ? program->signature.inputs[node->index].name : NULL;
}

// Starts a statement that adds a term to a node's gradient.
static void begin_term(Deriver *d, int node) {
    text_printf(&d->backward, d->marks[node].is_reached ? "g%d = g%d + " : "g%d = ", node, node);
    d->marks[node].is_reached = true;
}

static void take_given(Deriver *d, int output) {
    const Port *port = &d->program->signature.outputs[output];
    const int node = d->program->results[output];
    const bool is_extreme = port->reduction == REDUCE_MAX || port->reduction == REDUCE_MIN;
    // A scalar operand cannot vary from one batch entry to the next, and an x[n] can.
    const char *indices = indices_text(is_extreme   ? AXES_MN
                                       : port->axes ? port->axes
                                                    : AXES_N,
                                       port->shift);
    begin_term(d, node);
    text_printf(&d->backward, "g_%s%s", port->name, indices);
    if (port->shift > 0)
        text_printf(&d->backward, " / block_sum(1, %d)", 1 << port->shift);
    if (port->reduction == REDUCE_LOGSUMEXP)
        text_printf(&d->backward, " * exp(v%d - y_%s%s)", node, port->name, indices);
    d->marks[node].needs_value |= port->reduction == REDUCE_LOGSUMEXP;
    text_add(&d->backward, "\n");
}

static void pass_to_argument(Deriver *d, int index, int arg) {
    const Node *node = &d->program->nodes[index];
    const char *derivative = OPS[node->op].derivatives[arg];
    for (int i = 0; LETTERS[i]; i++) {
        const int value = i < MAX_ARITY ? node->args[i] : index;
        if (!has_word(derivative, (char[]){LETTERS[i], '\0'}))
            continue;
        d->marks[value].needs_value = true;
        text_printf(&d->backward, "%c = v%d; ", LETTERS[i], value);
    }
    text_printf(&d->backward, "g = g%d; ", index);
    begin_term(d, node->args[arg]);
    text_add(&d->backward, "(");
    for (; *derivative; derivative++) {
        if (*derivative == 'C')
            text_printf(&d->backward, "%d", 1 << node->index);
        else
            text_printf(&d->backward, "%c", *derivative);
    }
    text_add(&d->backward, ")\n");
}

static tw_status go_backward(Deriver *d, tw_error *error) {
    const Program *program = d->program;
    const Signature *signature = &program->signature;
    for (int i = !signature_has_result(signature); i < signature->output_count; i++) {
        const Port *port = &signature->outputs[i];
        if (!has_word(d->given, port->name) || !d->marks[program->results[i]].is_wanted)
            continue;
        if (port->reduction == REDUCE_ARGMAX || (port->cast && dtype_is_integer(port->cast)))
            return FAIL(error, TW_ERROR_UNSUPPORTED, "'%s' is an integer, and has no derivative",
                        port->name);
        take_given(d, i);
    }
    for (int i = program->node_count - 1; i >= 0; i--) {
        const Node *node = &program->nodes[i];
        if (d->marks[i].is_reached && node->op == OP_CAST && dtype_is_integer(node->dtype))
            return FAIL(error, TW_ERROR_UNSUPPORTED,
                        "a gradient would pass through a cast to %s, which has no derivative",
                        DTYPES[node->dtype].name);
        for (int arg = 0; arg < OPS[node->op].arity && d->marks[i].is_reached; arg++)
            if (d->marks[node->args[arg]].is_wanted && OPS[node->op].derivatives[arg])
                pass_to_argument(d, i, arg);
    }
    return TW_OK;
}

// A name that has been simplified away has no node, and so no gradient.
static void name_gradient(Deriver *d, const char *name) {
    if (!has_word(d->wanted, name))
        return;
    text_printf(&d->backward, "d_%s = 0\n", name);
    for (int i = 0; i < d->program->node_count; i++) {
        const char *own = leaf_name(d->program, &d->program->nodes[i]);
        if (own && strcmp(own, name) == 0 && d->marks[i].is_reached)
            text_printf(&d->backward, "d_%s = g%d\n", name, i);
    }
}

static void name_results(Deriver *d) {
    const Signature *signature = &d->program->signature;
    name_gradient(d, "acc");
    name_gradient(d, "acc2");
    for (int i = 0; i < signature->input_count; i++)
        name_gradient(d, signature->inputs[i].name);
    for (int i = 1; i < signature->output_count; i++) {
        if (!has_word(d->wanted, signature->outputs[i].name))
            continue;
        d->marks[d->program->results[i]].needs_value = true;
        text_printf(&d->backward, "t_%s = %sv%d\n", signature->outputs[i].name,
                    signature->outputs[i].reduction == REDUCE_MIN ? "-" : "",
                    d->program->results[i]);
    }
}

static void write_values(const Deriver *d, Text *text) {
    const Program *program = d->program;
    for (int i = program->node_count - 1; i >= 0; i--)
        for (int arg = 0; arg < OPS[program->nodes[i].op].arity; arg++)
            d->marks[program->nodes[i].args[arg]].needs_value |= d->marks[i].needs_value;
    for (int i = 0; i < program->node_count; i++) {
        if (!d->marks[i].needs_value)
            continue;
        text_printf(text, "v%d = %s", i, program->nodes[i].op == OP_INPUT ? "x_" : "");
        expr_print_node(program, &program->nodes[i], 'v', text);
        text_add(text, "\n");
    }
}

tw_status expr_derive(const Program *program, const char *given, const char *wanted, Text *text,
                      tw_error *error) {
    Deriver d = {program, given, wanted, calloc((size_t)program->node_count, sizeof(Mark)), {0}};
    if (!d.marks)
        return FAIL_MEMORY(error);
    for (int i = 0; i < program->node_count; i++) {
        const Node *node = &program->nodes[i];
        const char *name = leaf_name(program, node);
        d.marks[i].is_wanted = name && has_word(wanted, name);
        for (int arg = 0; arg < OPS[node->op].arity; arg++)
            d.marks[i].is_wanted |=
                d.marks[node->args[arg]].is_wanted && OPS[node->op].derivatives[arg];
    }
    tw_status status = go_backward(&d, error);
    name_results(&d);
    write_values(&d, text);
    status = status == TW_OK ? text_check(&d.backward, error) : status;
    text_add(text, status == TW_OK && d.backward.data ? d.backward.data : "");
    text_free(&d.backward);
    free(d.marks);
    return status;
}
