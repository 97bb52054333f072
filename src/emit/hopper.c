// The Hopper kernel's constants, and its wgmma instruction.
#include "emit/families.h"

enum { OPERANDS_PER_LINE = 8 };

static const char *input_type(const Blueprint *b, int dtype) {
    return b->variant.tf32 ? "tf32" : DTYPES[dtype].name;
}

// The accumulators must be spelled out one by one, so the text depends on the tile's width.
static void emit_wgmma(const Blueprint *b, Text *source) {
    static const char *const FORMS[] = {"WGMMA_INSTRUCTION", "WGMMA_FROM_REGISTERS"};
    const Variant *v = &b->variant;
    const int mma_n = v->tile_n * side_factors(v, 1);
    const int sums = mma_n / 2;
    const bool integer = dtype_is_integer(b->a_dtype);
    const bool has_registers = v->coding != 0;
    const int b_operand = sums + (has_registers ? 4 : 1);
    text_printf(source, "#define %s \"\"\n", FORMS[!has_registers]);
    text_printf(source, "#define %s \\\n    \"{.reg .pred p; setp.ne.b32 p, %%%d, 0;\" \\\n",
                FORMS[has_registers], b_operand + 1);
    text_printf(source, "    \"wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {", mma_n,
                MMA_K_BYTES / factor_size(v, 0), integer ? "s32" : "f32", input_type(b, b->a_dtype),
                input_type(b, b->b_dtype));
    for (int i = 0; i < sums; i++)
        text_printf(source, "%s%s%%%d", i > 0 ? ", " : "",
                    i % (2 * OPERANDS_PER_LINE) == 0 ? "\" \\\n    \"" : "", i);
    text_printf(source, "},\" \\\n    \"%s%%%d", has_registers ? "{" : "", sums);
    if (has_registers)
        text_printf(source, ", %%%d, %%%d, %%%d}", sums + 1, sums + 2, sums + 3);
    text_printf(source, ", %%%d, p%s", b_operand, integer ? "" : ", 1, 1");
    if (factor_size(v, 0) == 2 && !has_registers)
        text_printf(source, ", %d", v->a_mn_major);
    if (factor_size(v, 0) == 2)
        text_printf(source, ", %d", v->b_mn_major);
    text_add(source, ";}\"\n#define WGMMA_ACCUMULATORS(d)");
    for (int i = 0; i < sums; i++)
        text_printf(source, "%s%s\"+%c\"(d[%d])", i > 0 ? "," : "",
                    i % OPERANDS_PER_LINE == 0 ? " \\\n    " : " ", integer ? 'r' : 'f', i);
    text_add(source, "\n");
}

static void write_constants(const Blueprint *b, Text *source) {
    const Variant *v = &b->variant;
    emit_constant("TEAMS", v->teams, source);
    emit_constant("LAYERS", b->depth, source);
    emit_constant("PROMOTE", v->promote, source);
    emit_constant("SCALE_WARPS", b->scale_warps, source);
    emit_constant("ROW_SCALE_LINES", v->scale_lines[0], source);
    emit_constant("COLUMN_SCALE_LINES", v->scale_lines[1], source);
    emit_constant("EXTRAS_OFFSET", b->shared.extras, source);
    emit_constant("STAGE_EXTRAS_BYTES", b->shared.stage_extras, source);
    emit_constant("MOVE_REGISTERS", b->consumer_registers > 0, source);
    // A dead setmaxnreg still needs a legal count.
    const int fewest = 24;
    emit_constant("PRODUCER_REGISTERS", (int)max64(b->producer_registers, fewest), source);
    emit_constant("CONSUMER_REGISTERS", (int)max64(b->consumer_registers, fewest), source);
    emit_constant("FULL_BARRIERS_OFFSET", b->shared.full_barriers, source);
    emit_constant("EMPTY_BARRIERS_OFFSET", b->shared.empty_barriers, source);
    emit_constant("TURN_BARRIERS_OFFSET", b->shared.turn_barriers, source);
    emit_constant("MMA_N", v->tile_n * side_factors(v, 1), source);
    emit_wgmma(b, source);
}

static void add_main_loop(MAYBE_UNUSED const Blueprint *b, Amalgam *files) {
    amalgam_add(files, "device/loops/hopper.h");
}

const FamilyWriter HOPPER_WRITER = {write_constants, add_main_loop};
