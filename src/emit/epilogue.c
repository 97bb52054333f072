// Writes an epilogue as C: one function for each level of the program.
// Nothing of the user's text gets here; values are named by their place in the program.
#include "emit/epilogue.h"

#include "emit/constant.h"

#include <inttypes.h>
#include <string.h>

// Compile time grows faster than code does, and a kernel has many copies of each level. So past
// these counts of instructions it calls one copy, which costs little beside so much work.
enum {
    LONG_ELEMENT_LEVEL = 512,
    LONG_OTHER_LEVEL = 160,
    LONG_PROGRAM = 1024, // which also calls one copy of each long operator
    LONG_OPERATOR = 12
};

typedef struct {
    const Blueprint *blueprint;
    const Program *program;
    Text *source;
    Axes level; // of the function being written
    bool called[OP_COUNT];
} Writer;

static const char *const KEPT[] = {"scalar", "row", "column"};

static int operator_cost(const Writer *w, Op op) {
    return w->blueprint->precise ? OPS[op].precise_cost : OPS[op].cost;
}

static int nodes_cost(const Writer *w, int first, int end) {
    int cost = 0;
    for (int i = first; i < end; i++)
        cost += operator_cost(w, w->program->nodes[i].op);
    return cost;
}

static void write_constant(const Writer *w, double value) {
    if (w->program->arithmetic == TW_F64) {
        uint64_t bits = 0;
        memcpy(&bits, &value, sizeof bits);
        text_printf(w->source, "f64_from_bits(0x%016" PRIX64 "ULL) /* ", bits);
    } else {
        const float single = (float)value;
        uint32_t bits = 0;
        memcpy(&bits, &single, sizeof bits);
        text_printf(w->source, "f32_from_bits(0x%08" PRIX32 "U) /* ", bits);
    }
    text_add_number(w->source, value);
    text_add(w->source, " */");
}

static void write_value(const Writer *w, int index) {
    const Node *node = &w->program->nodes[index];
    if (node->op == OP_CONSTANT)
        write_constant(w, node->value);
    else if (node->carried >= 0)
        text_printf(w->source, "pass.own[%d]", node->carried);
    else if (node->axes == w->level)
        text_printf(w->source, "v%d", index);
    else
        text_printf(w->source, "%s[%d]", KEPT[node->axes], node->slot);
}

static void write_operation(const Writer *w, const Node *node) {
    const OpInfo *op = &OPS[node->op];
    if (node->op == OP_ACC || node->op == OP_INPUT) {
        const int first = node->op == OP_ACC ? 0 : w->program->signature.output_count;
        text_printf(w->source, "%s[%d]", node->op == OP_ACC ? "acc" : "in", first + node->index);
    } else if (node->op == OP_INDEX) {
        text_add(w->source, "(real)index");
    } else if (op->symbol && node->op != OP_DIV) {
        if (op->arity == 2) {
            write_value(w, node->args[0]);
            text_add(w->source, " ");
        }
        text_printf(w->source, "%s%s", op->symbol, op->arity == 2 ? " " : "");
        write_value(w, node->args[op->arity - 1]);
        // Left to convert a truth value to f32, ptxas 13.0 can store the integer 1 instead.
        if (node->op >= OP_LT && node->op <= OP_NE)
            text_add(w->source, " ? (real)1 : (real)0");
    } else {
        text_printf(w->source, "%s_%s(", w->called[node->op] ? "call" : "op", op->name);
        for (int i = 0; i < op->arity; i++) {
            text_add(w->source, i > 0 ? ", " : "");
            write_value(w, node->args[i]);
        }
        if (node->op == OP_CAST) {
            text_add(w->source, ", ");
            emit_dtype_code(node->dtype, w->source);
        }
        text_add(w->source, ")");
    }
}

// The store rounds anyway, so a last cast to the output's own dtype is left to it.
static int stored_node(const Writer *w, int output) {
    const PortInfo *port = &w->blueprint->variant.ports[output];
    const int index = w->program->results[output];
    const Node *node = &w->program->nodes[index];
    const bool redundant = node->op == OP_CAST && node->axes == AXES_MN && node->carried < 0 &&
                           (int)node->dtype == port->dtype && port->reduction == REDUCE_NONE;
    return redundant ? node->args[0] : index;
}

static void add_function_files(const Program *program, Amalgam *files) {
    const bool is_f64 = program->arithmetic == TW_F64;
    amalgam_add(files, "device/epilogue/math.h");
    for (int i = 0; i < program->node_count; i++)
        if (op_is_approximate(program->nodes[i].op))
            amalgam_add(files,
                        is_f64 ? "device/f64/functions.h" : "device/epilogue/functions_f32.h");
}

static void write_called_operators(Writer *w) {
    const Program *program = w->program;
    const bool is_long = nodes_cost(w, 0, program->node_count) > LONG_PROGRAM;
    for (int i = 0; i < program->node_count; i++) {
        const Op op = program->nodes[i].op;
        // Each of these is long enough to slow the compiler by itself.
        const bool is_f64_function = program->arithmetic == TW_F64 && op_is_approximate(op);
        const bool is_long_operator = is_long && operator_cost(w, op) >= LONG_OPERATOR;
        if (w->called[op] || !(is_f64_function || is_long_operator))
            continue;
        w->called[op] = true;
        const bool is_unary = OPS[op].arity == 1;
        text_printf(w->source, "\nNOT_INLINED real call_%s(%s) {\n    return op_%s(%s);\n}\n",
                    OPS[op].name, is_unary ? "real x" : "real x, real y", OPS[op].name,
                    is_unary ? "x" : "x, y");
    }
}

static void write_node(const Writer *w, int index) {
    const Node *node = &w->program->nodes[index];
    const bool is_shared = node->carried >= 0 && node->shift > 0;
    text_add(w->source, node->carried >= 0 ? "    " : "    MAYBE_UNUSED const real ");
    write_value(w, index);
    text_printf(w->source, is_shared ? " = pass.leads < %d ? pass.before[%d] : " : " = ",
                node->shift, node->carried);
    write_operation(w, node);
    text_add(w->source, ";\n");
    if (w->level != AXES_MN && node->slot >= 0)
        text_printf(w->source, "    %s[%d] = v%d;\n", KEPT[w->level], node->slot, index);
}

// A block's terms go where its total will be. The last pass gives the outputs.
static void write_pass(const Writer *w, int pass) {
    const Program *program = w->program;
    for (int i = program->level_start[w->level]; i < program->level_start[w->level + 1]; i++) {
        const Node *node = &program->nodes[i];
        if (op_is_by_block(node->op) && node->pass == pass + 1) {
            text_printf(w->source, "    pass.own[%d] = ", node->carried);
            write_value(w, node->args[0]);
            text_add(w->source, ";\n");
        } else if (!op_is_by_block(node->op) && node->op != OP_CONSTANT && node->pass == pass) {
            write_node(w, i);
        }
    }
    const bool is_last = w->level == AXES_MN && pass == program->last_pass;
    for (int i = 0; i < program->signature.output_count && is_last; i++) {
        text_printf(w->source, "    out[%d] = ", i);
        write_value(w, stored_node(w, i));
        text_add(w->source, ";\n");
    }
}

static void write_level(Writer *w, Axes level, const char *declaration) {
    const Program *program = w->program;
    w->level = level;
    const int cost = nodes_cost(w, program->level_start[level], program->level_start[level + 1]);
    // Blocks ask for a wide slab, however long the epilogue is.
    const int copies = greater(program->signature.reduced_columns / 32, 1);
    const bool is_long =
        level == AXES_MN ? cost * copies > LONG_ELEMENT_LEVEL : cost > LONG_OTHER_LEVEL;
    const int last_pass = level == AXES_MN ? program->last_pass : 0;
    text_printf(w->source, "\n%s void %s {\n", is_long ? "NOT_INLINED" : "DEVICE", declaration);
    for (int pass = 0; pass <= last_pass; pass++) {
        if (last_pass > 0)
            text_printf(w->source, "  if (pass.number == %d) {\n", pass);
        write_pass(w, pass);
        text_add(w->source, last_pass > 0 ? "  }\n" : "");
    }
    text_add(w->source, "}\n");
}

static void write_gates(Writer *w) {
    w->level = AXES_MN;
    text_add(w->source, "\nDEVICE int input_is_needed(int port, const real *scalar) {\n");
    for (int i = 0; i < w->program->signature.input_count; i++) {
        if (w->program->gates[i] < 0)
            continue;
        text_printf(w->source, "    if (port == %d)\n        return ",
                    w->program->signature.output_count + i);
        write_value(w, w->program->gates[i]);
        text_add(w->source, " != 0;\n");
    }
    text_add(w->source, "    return 1;\n}\n");
}

void emit_epilogue_constants(const Program *program, Text *source) {
    // C has no empty arrays.
    emit_constant("SCALAR_VALUES", (int)max64(program->slot_count[AXES_NONE], 1), source);
    emit_constant("ROW_VALUES", (int)max64(program->slot_count[AXES_M], 1), source);
    emit_constant("COLUMN_VALUES", (int)max64(program->slot_count[AXES_N], 1), source);
    emit_constant("COLUMN_INPUTS", program->slot_count[AXES_N] > 0, source);
    emit_constant("CARRIED_VALUES", greater(program->carried_count, 1), source);
    emit_constant("LAST_PASS", program->last_pass, source);
    text_add(source, "#define EACH_BLOCK(step) do {");
    for (const Node *node = program->nodes; node < program->nodes + program->node_count; node++)
        if (op_is_by_block(node->op))
            text_printf(source, " WITH_BLOCK(REDUCE_%s, %d, %d, %d, step)",
                        node->op == OP_BLOCK_SUM ? "SUM" : "MAX", node->index, node->pass - 1,
                        node->carried);
    text_add(source, " } while (0)\n");
}

void emit_epilogue(const Blueprint *blueprint, const Program *program, Amalgam *files) {
    Text *source = files->text;
    add_function_files(program, files);
    amalgam_omit(files, "device/epilogue/program.h");
    text_add(source,
             "\n// ==== Generated: this epilogue, as device/epilogue/program.h explains ====\n");
    Writer w = {.blueprint = blueprint, .program = program, .source = source};
    write_called_operators(&w);
    write_level(&w, AXES_NONE, "evaluate_scalars(const real *in, real *scalar)");
    write_level(&w, AXES_M,
                "evaluate_row(int index, const real *in, const real *scalar, real *row)");
    write_level(&w, AXES_N,
                "evaluate_column(int index, const real *in, const real *scalar, real *column)");
    write_level(
        &w, AXES_MN,
        "evaluate_element(const real *acc, const real *in, const real *scalar,\n"
        "                             const real *row, const real *column, Pass pass, real *out)");
    write_gates(&w);
}
