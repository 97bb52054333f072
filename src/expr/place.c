// Hoists: orders the nodes by what they depend on, so that a back end computes each as seldom as it
// can (once, per row, per column or per element), and marks the values that cross between levels.
#include "expr/passes.h"

#include <stdlib.h>

enum { NO_SLOT = -1, NO_GATE = -1, NOT_REACHED = -2 };

// An argument's axes are among its reader's, so a stable sort leaves it ahead of the reader.
static void sort_by_axes(Program *program, Node *sorted, int *moved_to) {
    int count = 0;
    for (unsigned axes = AXES_NONE; axes <= AXES_MN; axes++) {
        program->level_start[axes] = count;
        for (int i = 0; i < program->node_count; i++) {
            if (program->nodes[i].axes != axes)
                continue;
            sorted[count] = program->nodes[i];
            node_renumber(&sorted[count], moved_to);
            moved_to[i] = count++;
        }
    }
    program->level_start[AXES_MN + 1] = count;
    results_renumber(program, moved_to);
    free(program->nodes);
    program->nodes = sorted;
}

static void keep(Program *program, Node *node) {
    if (node->slot == NO_SLOT && node->axes != AXES_MN && node->op != OP_CONSTANT)
        node->slot = program->slot_count[node->axes]++;
}

static void assign_slots(Program *program) {
    Node *nodes = program->nodes;
    for (int axes = AXES_NONE; axes < AXES_MN; axes++)
        program->slot_count[axes] = 0;
    for (Node *node = nodes; node < nodes + program->node_count; node++) {
        node->slot = NO_SLOT;
        for (int i = 0; i < OPS[node->op].arity; i++) {
            if (nodes[node->args[i]].axes != node->axes)
                keep(program, &nodes[node->args[i]]);
        }
    }
    for (int i = 0; i < program->signature.output_count; i++)
        keep(program, &nodes[program->results[i]]);
}

static void carry(Program *program, Node *node) {
    if (node->axes == AXES_MN && node->carried == NO_SLOT)
        node->carried = program->carried_count++;
}

static void place_in_passes(Program *program, Node *node) {
    node->pass = 0;
    node->shift = node->axes & AXES_N && OPS[node->op].arity == 0 ? 0 : MOST_BLOCK_SHIFT;
    node->carried = NO_SLOT;
    for (int i = 0; i < OPS[node->op].arity; i++) {
        node->pass = greater(node->pass, program->nodes[node->args[i]].pass);
        node->shift = smaller(node->shift, program->nodes[node->args[i]].shift);
    }
    for (int i = 0; i < OPS[node->op].arity; i++)
        if (program->nodes[node->args[i]].pass < node->pass)
            carry(program, &program->nodes[node->args[i]]);
    if (node->op == OP_INPUT)
        node->shift += program->signature.inputs[node->index].shift;
    if (op_is_by_block(node->op)) {
        node->pass++;
        node->shift = node->index;
    }
    if (node->shift > 0)
        carry(program, node);
    program->last_pass = greater(program->last_pass, node->pass);
}

static void find_passes(Program *program) {
    program->last_pass = 0;
    program->carried_count = 0;
    for (int i = 0; i < program->node_count; i++)
        place_in_passes(program, &program->nodes[i]);
    for (int i = 0; i < program->signature.output_count; i++)
        if (program->nodes[program->results[i]].pass < program->last_pass)
            carry(program, &program->nodes[program->results[i]]);
}

// A node is gated by s if every path from it to an output is scaled by scale_or_zero(s, ...).
static void find_gates(Program *program, int *gates) {
    for (int i = 0; i < MAX_INPUTS; i++)
        program->gates[i] = NO_GATE;
    for (int i = 0; i < program->node_count; i++)
        gates[i] = NOT_REACHED;
    for (int i = 0; i < program->signature.output_count; i++)
        gates[program->results[i]] = NO_GATE;
    for (int i = program->node_count - 1; i >= 0; i--) {
        const Node *node = &program->nodes[i];
        for (int arg = 0; arg < OPS[node->op].arity; arg++) {
            int gate = node->op == OP_SCALE_OR_ZERO && arg == 1 ? node->args[0] : gates[i];
            int *known = &gates[node->args[arg]];
            *known = *known == NOT_REACHED || *known == gate ? gate : NO_GATE;
        }
        // Scalars are always read, since the gates are computed from them.
        if (node->op == OP_INPUT && node->axes != AXES_NONE)
            program->gates[node->index] = gates[i];
    }
}

tw_status expr_place(Program *program, tw_error *error) {
    Node *sorted = calloc((size_t)program->node_count, sizeof *sorted);
    int *scratch = calloc((size_t)program->node_count, sizeof *scratch);
    if (!sorted || !scratch) {
        free(sorted);
        free(scratch);
        return FAIL_MEMORY(error);
    }
    sort_by_axes(program, sorted, scratch);
    assign_slots(program);
    find_passes(program);
    find_gates(program, scratch);
    free(scratch);
    return TW_OK;
}
