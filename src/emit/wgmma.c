// The accumulators of a wgmma must be spelled out one by one, so its text depends on its width.
#include "emit/wgmma.h"

#include "emit/constant.h"

enum { OPERANDS_PER_LINE = 8 };

static int sum_count(const Micro *micro) {
    return micro->tile_n * micro->sets / 2;
}

static void emit_instruction(const Micro *micro, bool has_registers, Text *source) {
    const int sums = sum_count(micro);
    const int size = dtype_size(micro->a_dtype);
    const bool integer = dtype_is_integer(micro->a_dtype);
    const int b_operand = sums + (has_registers ? 4 : 1);
    text_printf(source, "\\\n    \"{.reg .pred p; setp.ne.b32 p, %%%d, 0;\" \\\n", b_operand + 1);
    text_printf(source, "    \"wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {", 2 * sums,
                MMA_K_BYTES / size, integer ? "s32" : "f32",
                micro_dtype_name(micro, micro->a_dtype), micro_dtype_name(micro, micro->b_dtype));
    for (int i = 0; i < sums; i++)
        text_printf(source, "%s%s%%%d", i > 0 ? ", " : "",
                    i % (2 * OPERANDS_PER_LINE) == 0 ? "\" \\\n    \"" : "", i);
    text_printf(source, "},\" \\\n    \"%s%%%d", has_registers ? "{" : "", sums);
    if (has_registers)
        text_printf(source, ", %%%d, %%%d, %%%d}", sums + 1, sums + 2, sums + 3);
    text_printf(source, ", %%%d, p%s", b_operand, integer ? "" : ", 1, 1");
    if (size == 2 && !has_registers)
        text_printf(source, ", %d", micro->a_mn_major);
    if (size == 2)
        text_printf(source, ", %d", micro->b_mn_major);
    text_add(source, ";}\"\n");
}

void emit_wgmma(const Micro *micro, WgmmaForms forms, Text *source) {
    emit_constant("MMA_N", 2 * sum_count(micro), source);
    for (int form = A_IN_REGISTERS; form >= A_IN_SHARED_MEMORY; form--) {
        text_printf(source, "#define WGMMA_%s ",
                    form == A_IN_REGISTERS ? "FROM_REGISTERS" : "INSTRUCTION");
        if (forms & form)
            emit_instruction(micro, form == A_IN_REGISTERS, source);
        else
            text_add(source, "\"\"\n");
    }
    text_add(source, "#define WGMMA_ACCUMULATORS(d)");
    for (int i = 0; i < sum_count(micro); i++)
        text_printf(source, "%s%s\"+%c\"(d[%d])", i > 0 ? "," : "",
                    i % OPERANDS_PER_LINE == 0 ? " \\\n    " : " ",
                    dtype_is_integer(micro->a_dtype) ? 'r' : 'f', i);
    text_add(source, "\n");
}
