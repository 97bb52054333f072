// Folds constants, and removes duplicate and dead nodes. Only rewrites that hold for every value
// are made, so x + 0 stays (it turns -0 into 0), and so do x * 0 and x - x (NaN, infinity).
#include "expr/passes.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// The nodes so far. Each is simple, and no two are alike.
typedef struct {
    tw_dtype arithmetic;
    Node *nodes;
    int count;
} Builder;

enum { NO_NODE = -1 };

static bool same_number(double a, double b) {
    return (a == b && !signbit(a) == !signbit(b)) || (isnan(a) && isnan(b));
}

static bool same_node(const Node *a, const Node *b) {
    return a->op == b->op && a->dtype == b->dtype && a->index == b->index &&
           (a->op != OP_INDEX || a->axes == b->axes) &&
           memcmp(a->args, b->args, sizeof a->args) == 0 && same_number(a->value, b->value);
}

static int find_or_add(Builder *builder, Node node) {
    bool commutes = node.op == OP_ADD || node.op == OP_MUL || node.op == OP_EQ || node.op == OP_NE;
    if (commutes && node.args[0] > node.args[1]) {
        int first = node.args[1];
        node.args[1] = node.args[0];
        node.args[0] = first;
    }
    for (int i = 0; i < builder->count; i++) {
        if (same_node(&builder->nodes[i], &node))
            return i;
    }
    // A simplified argument may depend on less than it did.
    if (OPS[node.op].arity > 0)
        node.axes = op_is_by_block(node.op) ? AXES_MN : AXES_NONE;
    for (int i = 0; i < OPS[node.op].arity; i++)
        node.axes |= builder->nodes[node.args[i]].axes;
    builder->nodes[builder->count] = node;
    return builder->count++;
}

static int add_constant(Builder *builder, double value) {
    Node node = {.op = OP_CONSTANT, .dtype = builder->arithmetic};
    node.value = isnan(value) ? NAN : dtype_round(builder->arithmetic, value);
    return find_or_add(builder, node);
}

static bool is_constant(const Builder *builder, int node, double value) {
    return builder->nodes[node].op == OP_CONSTANT && same_number(builder->nodes[node].value, value);
}

// For f32, computing + - * / or sqrt in f64 and rounding again gives the correctly rounded result.
// For f64, the definitions of the other functions are too rough, so a back end computes those.
static int fold_constants(Builder *builder, const Node *node) {
    if (builder->arithmetic == TW_F64 && op_is_approximate(node->op) && node->op != OP_SQRT)
        return NO_NODE;
    double args[MAX_ARITY] = {0};
    for (int i = 0; i < OPS[node->op].arity; i++) {
        if (builder->nodes[node->args[i]].op != OP_CONSTANT)
            return NO_NODE;
        args[i] = builder->nodes[node->args[i]].value;
    }
    if (node->op == OP_CAST)
        return add_constant(builder, dtype_round(node->dtype, args[0]));
    return add_constant(builder, OPS[node->op].evaluate(args));
}

// A power of two that is normal in f32, and whose reciprocal is too.
static bool has_exact_reciprocal(double value) {
    int exponent = 0;
    double size = fabs(value);
    return frexp(size, &exponent) == 0.5 && size >= FLT_MIN && 1 / size >= FLT_MIN;
}

// Turns an operation into a multiplication, where a constant allows it.
static void reduce_strength(Builder *builder, Node *node) {
    if (node->op != OP_DIV && node->op != OP_SCALE_OR_ZERO)
        return;
    const Node *factor = &builder->nodes[node->args[node->op == OP_DIV ? 1 : 0]];
    if (factor->op != OP_CONSTANT)
        return;
    if (node->op == OP_SCALE_OR_ZERO && factor->value != 0) {
        node->op = OP_MUL;
    } else if (node->op == OP_DIV && has_exact_reciprocal(factor->value)) {
        node->op = OP_MUL;
        node->args[1] = add_constant(builder, 1 / factor->value);
    }
}

// The other operand, if one is the operator's identity.
static int drop_identity(const Builder *builder, const Node *node, double identity) {
    if (is_constant(builder, node->args[1], identity))
        return node->args[0];
    return is_constant(builder, node->args[0], identity) ? node->args[1] : NO_NODE;
}

// An existing node or a constant with this node's value, or NO_NODE.
static int find_equivalent(Builder *builder, const Node *node) {
    const int *args = node->args;
    const Node *first = &builder->nodes[args[0]];
    switch (node->op) {
    case OP_CAST: {
        bool is_wide = node->dtype == TW_F64 || node->dtype == builder->arithmetic;
        return is_wide || node->dtype == first->dtype ? args[0] : NO_NODE;
    }
    case OP_NEG:
        return first->op == OP_NEG ? first->args[0] : NO_NODE;
    case OP_ADD:
        return drop_identity(builder, node, -0.0);
    case OP_SUB:
        return is_constant(builder, args[1], 0.0) ? args[0] : NO_NODE;
    case OP_MUL:
        return drop_identity(builder, node, 1.0);
    case OP_WHERE:
        if (first->op == OP_CONSTANT)
            return args[first->value != 0 ? 1 : 2];
        return args[1] == args[2] ? args[1] : NO_NODE;
    case OP_ABS:
    case OP_RELU:
        return first->op == node->op ? args[0] : NO_NODE;
    case OP_SCALE_OR_ZERO:
        return first->op == OP_CONSTANT && first->value == 0 ? add_constant(builder, 0) : NO_NODE;
    default:
        return NO_NODE;
    }
}

// Adds two nodes at most.
static int add_simplified(Builder *builder, Node node) {
    if (node.op < OP_CAST)
        return find_or_add(builder, node);
    int simpler = fold_constants(builder, &node);
    if (simpler != NO_NODE)
        return simpler;
    reduce_strength(builder, &node);
    simpler = find_equivalent(builder, &node);
    return simpler != NO_NODE ? simpler : find_or_add(builder, node);
}

static void remove_dead_nodes(Program *program, int *moved_to) {
    // Until the nodes move, anything but NO_NODE marks a live one.
    for (int i = 0; i < program->node_count; i++)
        moved_to[i] = NO_NODE;
    for (int i = 0; i < program->signature.output_count; i++)
        moved_to[program->results[i]] = 0;
    for (int i = program->node_count - 1; i >= 0; i--) {
        const Node *node = &program->nodes[i];
        for (int arg = 0; arg < OPS[node->op].arity && moved_to[i] != NO_NODE; arg++)
            moved_to[node->args[arg]] = 0;
    }
    int kept = 0;
    for (int i = 0; i < program->node_count; i++) {
        if (moved_to[i] == NO_NODE)
            continue;
        node_renumber(&program->nodes[i], moved_to);
        program->nodes[kept] = program->nodes[i];
        moved_to[i] = kept++;
    }
    program->node_count = kept;
    results_renumber(program, moved_to);
}

tw_status expr_simplify(Program *program, tw_error *error) {
    size_t capacity = 2 * (size_t)program->node_count;
    Builder builder = {program->arithmetic, calloc(capacity, sizeof(Node)), 0};
    int *moved_to = calloc(capacity, sizeof *moved_to);
    if (!builder.nodes || !moved_to) {
        free(builder.nodes);
        free(moved_to);
        return FAIL_MEMORY(error);
    }
    for (int i = 0; i < program->node_count; i++) {
        node_renumber(&program->nodes[i], moved_to);
        moved_to[i] = add_simplified(&builder, program->nodes[i]);
    }
    results_renumber(program, moved_to);
    free(program->nodes);
    program->nodes = builder.nodes;
    program->node_count = builder.count;
    remove_dead_nodes(program, moved_to);
    free(moved_to);
    return TW_OK;
}
