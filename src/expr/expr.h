// The epilogue compiler: text in, one array of SSA nodes out, for both back ends.
#ifndef TW_EXPR_EXPR_H
#define TW_EXPR_EXPR_H

#include "base/text.h"
#include "expr/ops.h"
#include "problem/problem.h"

#define OP_CODE(NAME, ...) OP_##NAME,
typedef enum {
    OP_CONSTANT,  // Node.value, already rounded to the arithmetic dtype
    OP_ACC,       // Node.index: 0 for acc, 1 for acc2
    OP_INPUT,     // Node.index into Signature.inputs; one node at most for each
    OP_INDEX,     // m or n, as Node.axes says
    OP_BLOCK_SUM, // over the element's block of 2^Node.index columns; its axes are always both
    OP_BLOCK_MAX,
    OP_CAST, // rounds to Node.dtype; the value stays in the arithmetic dtype
    EACH_OP(OP_CODE, OP_CODE) OP_COUNT
} Op;

enum { MAX_ARITY = 3, MAX_BLOCK_CALLS = 16 };

typedef struct {
    const char *name;   // "add", "gelu_tanh": device/ has an op_NAME for each that is not a symbol
    const char *symbol; // an operator's spelling, or NULL
    int arity;
    int cost;         // GPU instructions, roughly, where results have 16 bits or fewer
    int precise_cost; // and where they have more
    double (*evaluate)(const double *args); // the definition, in f64; NULL up to OP_CAST
    // Each argument's share of the result's gradient g, in the epilogue's language, or NULL if it
    // gets none. The arguments are x, y and z, the result is r, and C is a block's columns.
    const char *derivatives[MAX_ARITY];
} OpInfo;

extern const OpInfo OPS[OP_COUNT];

// Whether a back end may be up to a last place away from the correctly rounded result.
static inline bool op_is_approximate(Op op) {
    return op >= OP_EXP;
}

static inline bool op_is_by_block(Op op) {
    return op == OP_BLOCK_SUM || op == OP_BLOCK_MAX;
}

typedef struct {
    Op op;
    Axes axes;      // what the value depends on
    tw_dtype dtype; // a dtype that holds the value exactly: a cast's own, else the arithmetic one
    int args[MAX_ARITY]; // earlier nodes; 0 past the operator's arity
    int index;
    double value;
    // Set if a node with other axes reads it or it is an output, unless it is AXES_MN or a
    // constant: its place among the kept values of its axes. Else -1.
    int slot;
    // A block's total is known only after a pass over its terms. These three are for AXES_MN.
    int pass;    // the first in which the value can be known
    int shift;   // it is the same all over each block of 2^shift columns
    int carried; // its place among the values that outlive a pass or an element, or -1
} Node;

// Nodes are sorted by axes (none, m, n, both), so that each level can be hoisted out of the next.
// There are no dead or duplicate nodes. An input that has been simplified away is still bound.
typedef struct {
    tw_dtype arithmetic;
    Signature signature;
    Node *nodes;
    int node_count;
    int level_start[5]; // the nodes with axes x are level_start[x] up to level_start[x + 1]
    int slot_count[3];  // by axes
    int last_pass;
    int carried_count;
    // The value of each output before the store rounds it; for a reduction, what is reduced.
    // An outermost cast is an OP_CAST here too, unless it changes nothing or is of a reduction.
    int results[MAX_OUTPUTS];
    // An AXES_NONE node: when it is 0, this input is not needed and must not be read. Else -1.
    // It has a slot, unless it is a constant.
    int gates[MAX_INPUTS];
    char *names; // the storage behind the signature's names
} Program;

// Parses, checks, simplifies and places. `arithmetic` is TW_F32 or TW_F64; NULL text means "acc".
tw_status expr_compile(const char *text, tw_dtype arithmetic, Program **program, tw_error *error);

// The same epilogue for the transposed product: m and n trade places. Ports keep their order.
// Blocks of columns have no such form, so with those the result must not be run.
tw_status expr_transpose(const Program *program, Program **transposed, tw_error *error);

void expr_free(Program *program);

// True if the only output is `acc` itself, which an integer product must then store exactly.
bool expr_is_identity(const Program *program);

typedef struct {
    int instructions; // for each element, after hoisting
    int live_values;  // the most per-element values that are alive at once
    int nodes;        // per-element nodes
} ExprCost;

ExprCost expr_cost(const Program *program, bool precise);

// Whether functions must be right to the last place of f32: some [m,n] output has over 16 bits.
bool expr_needs_precision(const Program *program, const Call *call);

// The listing of `explain --ir`.
void expr_print(const Program *program, Text *text);

// A node as an expression, whose arguments are `prefix` and their numbers.
void expr_print_node(const Program *program, const Node *node, char prefix, Text *text);

// The text of tw_epilogue_gradient.
tw_status expr_derive(const Program *program, const char *given, const char *wanted, Text *text,
                      tw_error *error);

#endif
