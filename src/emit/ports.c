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

// The lists that device/variant.h explains. Inputs and reductions have one for each of their Axes,
// and the other outputs one for each Route.
enum {
    INPUTS = 0,
    REDUCTIONS = INPUTS + AXES_MN + 1,
    ROUTED = REDUCTIONS + AXES_N + 1,
    SCATTERED = ROUTED + ROUTE_STMATRIX + 1,
    BLOCKS,
    BY_TMA,
    COPIED,
    OUTPUTS,
    LIST_COUNT
};
static const char *const LISTS[LIST_COUNT] = {
    [INPUTS + AXES_NONE] = "SCALAR_INPUT",
    [INPUTS + AXES_M] = "ROW_INPUT",
    [INPUTS + AXES_N] = "COLUMN_INPUT",
    [INPUTS + AXES_MN] = "MATRIX_INPUT",
    [REDUCTIONS + AXES_NONE] = "WHOLE_REDUCTION",
    [REDUCTIONS + AXES_M] = "ROW_REDUCTION",
    [REDUCTIONS + AXES_N] = "COLUMN_REDUCTION",
    [ROUTED + ROUTE_DIRECT] = "DIRECT_OUTPUT",
    [ROUTED + ROUTE_SMEM] = "SMEM_OUTPUT",
    [ROUTED + ROUTE_STMATRIX] = "STMATRIX_OUTPUT",
    [SCATTERED] = "SCATTERED_OUTPUT",
    [BLOCKS] = "BLOCK_OUTPUT",
    [BY_TMA] = "TMA_OUTPUT",
    [COPIED] = "COPIED_OUTPUT",
    [OUTPUTS] = "OUTPUT",
};

static int first_way(const Variant *v, int output) {
    const PortInfo *port = &v->ports[output];
    if (port->reduction != REDUCE_NONE)
        return REDUCTIONS + port->axes;
    if (port->shift > 0)
        return BLOCKS;
    if (port->route == ROUTE_DIRECT && port_is_scattered(v, output))
        return SCATTERED;
    return ROUTED + port->route;
}

static bool is_listed(const Variant *v, int index, int list) {
    const PortInfo *port = &v->ports[index];
    if (index >= v->output_count)
        return list == INPUTS + port->axes;
    const bool is_staged = port->route != ROUTE_DIRECT;
    return list == OUTPUTS || list == first_way(v, index) ||
           (is_staged && list == (port_uses_tma(port) ? BY_TMA : COPIED));
}

static bool any_uses_tma(const Variant *v, int first, int end) {
    for (int i = first; i < end; i++)
        if (port_uses_tma(&v->ports[i]))
            return true;
    return false;
}

static void write_lists(const Variant *v, Text *source) {
    const int ports = v->output_count + v->input_count;
    for (int list = 0; list < LIST_COUNT; list++) {
        text_printf(source, "#define EACH_%s(step) do {", LISTS[list]);
        for (int i = !variant_has_result(v); i < ports; i++)
            if (is_listed(v, i, list))
                text_printf(source, " WITH_PORT(%d, step)", i);
        text_add(source, " } while (0)\n");
    }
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
