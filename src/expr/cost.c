// Estimates what an epilogue costs a GPU thread for each element, for the planner.
#include "expr/expr.h"

static bool is_result(const Program *program, int node) {
    for (int i = 0; i < program->signature.output_count; i++) {
        if (program->results[i] == node)
            return true;
    }
    return false;
}

static bool reads(const Node *reader, int node, int arg_count) {
    for (int i = 0; i < arg_count; i++) {
        if (reader->args[i] == node)
            return true;
    }
    return false;
}

// Whether nothing after `reader` needs `node`.
static bool dies_at(const Program *program, int node, int reader) {
    for (int i = reader + 1; i < program->node_count; i++) {
        if (reads(&program->nodes[i], node, OPS[program->nodes[i].op].arity))
            return false;
    }
    return !is_result(program, node);
}

ExprCost expr_cost(const Program *program, bool precise) {
    int first = program->level_start[AXES_MN];
    ExprCost cost = {.nodes = program->node_count - first};
    int live = 0;
    for (int i = first; i < program->node_count; i++) {
        const Node *node = &program->nodes[i];
        const OpInfo *info = &OPS[node->op];
        cost.instructions += precise ? info->precise_cost : info->cost;
        // A result can take the register of an argument that dies.
        for (int arg = 0; arg < info->arity; arg++) {
            int value = node->args[arg];
            live -= value >= first && !reads(node, value, arg) && dies_at(program, value, i);
        }
        if (++live > cost.live_values)
            cost.live_values = live;
    }
    for (int i = 0; i < program->signature.output_count; i++)
        cost.instructions += program->signature.outputs[i].reduction != REDUCE_NONE;
    return cost;
}

bool expr_needs_precision(const Program *program, const Call *call) {
    for (int i = 0; i < program->signature.output_count; i++) {
        bool is_wide = call_output(call, i)->info.bits > DTYPES[TW_F16].bits;
        if (is_wide && port_is_full(&program->signature.outputs[i]))
            return true;
    }
    return false;
}
