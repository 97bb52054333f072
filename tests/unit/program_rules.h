// What expr.h promises of every Program, for the unit tests and the fuzzer.
#ifndef TW_TESTS_PROGRAM_RULES_H
#define TW_TESTS_PROGRAM_RULES_H

#include "expr/expr.h"

#include <math.h>
#include <string.h>

static inline bool is_duplicate(const Program *program, const Node *node) {
    for (const Node *other = program->nodes; other < node; other++) {
        if (other->op == node->op && other->axes == node->axes && other->index == node->index &&
            other->dtype == node->dtype && other->value == node->value &&
            !signbit(other->value) == !signbit(node->value) &&
            memcmp(other->args, node->args, sizeof node->args) == 0)
            return true;
    }
    return false;
}

static inline const char *broken_rule_of_readers(const Program *program, int index) {
    const Node *node = &program->nodes[index];
    bool read = false;
    bool crosses = false;
    for (int i = 0; i < program->signature.output_count; i++)
        crosses |= program->results[i] == index;
    for (const Node *reader = node; reader < program->nodes + program->node_count; reader++) {
        for (int i = 0; i < OPS[reader->op].arity; i++) {
            read |= reader->args[i] == index;
            crosses |= reader->args[i] == index && reader->axes != node->axes;
        }
    }
    if (!read && !crosses)
        return "no node is dead";
    bool kept = crosses && node->axes != AXES_MN && node->op != OP_CONSTANT;
    return kept == (node->slot >= 0) ? NULL : "just the values that cross levels have slots";
}

static inline const char *broken_rule_of_node(const Program *program, int index) {
    const Node *node = &program->nodes[index];
    unsigned axes = node->op == OP_ACC || op_is_by_block(node->op) ? AXES_MN : AXES_NONE;
    if (node->op == OP_INDEX)
        axes = node->axes == AXES_M ? AXES_M : AXES_N;
    if (node->op == OP_INPUT)
        axes = program->signature.inputs[node->index].axes;
    for (int i = 0; i < OPS[node->op].arity; i++) {
        if (node->args[i] < 0 || node->args[i] >= index)
            return "arguments come first";
        axes |= program->nodes[node->args[i]].axes;
    }
    if (axes != node->axes)
        return "a node has its arguments' axes";
    if (index < program->level_start[axes] || index >= program->level_start[axes + 1])
        return "nodes are sorted by axes";
    if (is_duplicate(program, node))
        return "no two nodes are alike";
    for (const Node *other = program->nodes; other < node && node->slot >= 0; other++) {
        if (node->slot >= program->slot_count[axes] ||
            (other->axes == axes && other->slot == node->slot))
            return "slots are distinct and counted";
    }
    return broken_rule_of_readers(program, index);
}

// The first rule that `program` breaks, or NULL.
static inline const char *broken_rule(const Program *program) {
    for (int i = 0; i < program->node_count; i++) {
        const char *rule = broken_rule_of_node(program, i);
        if (rule)
            return rule;
    }
    for (int i = 0; i < program->signature.input_count; i++) {
        int gate = program->gates[i];
        if (gate >= 0 && (gate >= program->level_start[AXES_M] || program->nodes[gate].slot < 0))
            return "a gate is a scalar with a slot";
    }
    return NULL;
}

#endif
