// Lists a program, level by level, for `explain --ir`.
#include "expr/expr.h"

static void print_leaf(const Program *program, const Node *node, Text *text) {
    if (node->op == OP_CONSTANT) {
        text_add_number(text, node->value);
    } else if (node->op == OP_ACC) {
        text_add(text, node->index == 0 ? "acc" : "acc2");
    } else if (node->op == OP_INDEX) {
        text_add(text, node->axes == AXES_M ? "m" : "n");
    } else {
        const Port *port = &program->signature.inputs[node->index];
        text_printf(text, "%s%s", port->name, port->axes ? port_indices(port) : "");
    }
}

void expr_print_node(const Program *program, const Node *node, char prefix, Text *text) {
    const OpInfo *info = &OPS[node->op];
    if (info->arity == 0) {
        print_leaf(program, node, text);
    } else if (info->symbol && info->arity == 2) {
        text_printf(text, "%c%d %s %c%d", prefix, node->args[0], info->symbol, prefix,
                    node->args[1]);
    } else if (info->symbol) {
        text_printf(text, "%s%c%d", info->symbol, prefix, node->args[0]);
    } else {
        text_add(text, node->op == OP_CAST ? DTYPES[node->dtype].name : info->name);
        for (int i = 0; i < info->arity; i++)
            text_printf(text, "%s%c%d", i == 0 ? "(" : ", ", prefix, node->args[i]);
        if (op_is_by_block(node->op))
            text_printf(text, ", %d", 1 << node->index);
        text_add(text, ")");
    }
}

static void print_output(const Program *program, int index, Text *text) {
    const Port *port = &program->signature.outputs[index];
    int value = program->results[index];
    text_printf(text, "  %s%s = ", port->name, port_indices(port));
    if (port->reduction == REDUCE_NONE)
        text_printf(text, "%%%d", value);
    else
        text_printf(text, "%s(%%%d)", reduction_name(port->reduction), value);
    if (port->cast)
        text_printf(text, ", as %s", DTYPES[port->cast].name);
    text_add(text, "\n");
}

void expr_print(const Program *program, Text *text) {
    static const char *const LEVELS[] = {"once", "per row", "per column", "per element"};
    text_printf(text, "arithmetic: %s\n", DTYPES[program->arithmetic].name);
    for (int i = 0; i < program->node_count; i++) {
        const Node *node = &program->nodes[i];
        if (i == program->level_start[node->axes])
            text_printf(text, "%s:\n", LEVELS[node->axes]);
        text_printf(text, "  %%%d = ", i);
        expr_print_node(program, node, '%', text);
        if (node->op == OP_INPUT && program->gates[node->index] >= 0)
            text_printf(text, ", read unless %%%d is 0", program->gates[node->index]);
        text_add(text, "\n");
    }
    text_add(text, "store:\n");
    for (int i = !signature_has_result(&program->signature); i < program->signature.output_count;
         i++)
        print_output(program, i, text);
}
