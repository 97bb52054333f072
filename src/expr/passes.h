// The passes that follow parsing, in their order. Private to this folder.
#ifndef TW_EXPR_PASSES_H
#define TW_EXPR_PASSES_H

#include "expr/parse.h"

// Gives names their meaning, and fills in the signature, nodes and results. `program` has room for
// a node for each item, and for the text's bytes in `names`.
tw_status expr_check(const Source *source, const Syntax *syntax, Program *program);

// Folds constants, and removes duplicate and dead nodes. It changes no result's bits.
tw_status expr_simplify(Program *program, tw_error *error);

// Sorts the nodes by axes, and fills in the levels, slots, passes and gates.
tw_status expr_place(Program *program, tw_error *error);

// Gives a node's arguments the numbers that a pass has moved them to.
static inline void node_renumber(Node *node, const int *moved_to) {
    for (int i = 0; i < OPS[node->op].arity; i++)
        node->args[i] = moved_to[node->args[i]];
}

static inline void results_renumber(Program *program, const int *moved_to) {
    for (int i = 0; i < program->signature.output_count; i++)
        program->results[i] = moved_to[program->results[i]];
}

#endif
