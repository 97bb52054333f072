// Writes a macro that describes each port of an epilogue, and macros that visit the ports in turn.
#include "emit/ports.h"

#include "emit/constant.h"
#include "problem/problem.h"

static void write_descriptions(const Variant *v, Text *source) {
    static const char *const AXES[] = {"NONE", "M", "N", "MN"};
    static const char *const ROUTES[] = {"DIRECT", "SMEM", "STMATRIX"};
    static const char *const LAYOUTS[] = {"ANY",     "ROWS",     "PAIRS",
                                          "VECTORS", "TMA_ROWS", "TMA_COLUMNS"};
    for (int i = 0; i < v->port_count; i++) {
        const PortInfo *port = &v->ports[i];
        text_printf(source, "#define PORT_%d {AXES_%s, ", i, AXES[port->axes]);
        emit_dtype_code(port->dtype, source);
        text_printf(source, ", %d, REDUCE_", port->size);
        emit_capitals(reduction_name(port->reduction), source);
        text_printf(source, ", ROUTE_%s, LAYOUT_%s, %d, %d}\n", ROUTES[port->route],
                    LAYOUTS[port->layout], port->offset, port->shift);
    }
}

// Lists the ports from `first` up to `end` that have these axes, or any if `axes` is negative.
static void write_list(const Variant *v, const char *name, int first, int end, int axes,
                       Text *source) {
    text_printf(source, "#define EACH_%s(step) do {", name);
    for (int i = first; i < end; i++)
        if (axes < 0 || v->ports[i].axes == axes)
            text_printf(source, " WITH_PORT(%d, step)", i);
    text_add(source, " } while (0)\n");
}

static bool any_uses_tma(const Variant *v, int first, int end) {
    for (int i = first; i < end; i++)
        if (port_uses_tma(&v->ports[i]))
            return true;
    return false;
}

static void write_lists(const Variant *v, Text *source) {
    static const char *const INPUTS[] = {"SCALAR_INPUT", "ROW_INPUT", "COLUMN_INPUT",
                                         "MATRIX_INPUT"};
    const int ports = v->output_count + v->input_count;
    write_list(v, "OUTPUT", !variant_has_result(v), v->output_count, -1, source);
    for (int axes = AXES_NONE; axes <= AXES_MN; axes++)
        write_list(v, INPUTS[axes], v->output_count, ports, axes, source);
    emit_constant("TMA_STORES", any_uses_tma(v, 0, v->output_count), source);
    emit_constant("TMA_LOADS", any_uses_tma(v, v->output_count, ports), source);
}

void emit_ports(const Variant *v, Text *source) {
    emit_constant("PORT_COUNT", v->port_count, source);
    emit_constant("OUTPUT_COUNT", v->output_count, source);
    for (TensorRole role = FIRST_EXTRA; role < ROLE_COUNT; role++) {
        text_add(source, "#define ");
        if (role_is_part(role))
            text_printf(source, "B_PART%d", 1 + role - TENSOR_B_PART1);
        else
            emit_capitals(extra_name(role), source);
        text_printf(source, "_PORT %d\n", v->extra_ports[role]);
    }
    write_descriptions(v, source);
    write_lists(v, source);
}
