// The dot kernel's constants.
#include "emit/emit.h"

void emit_dot_constants(const Blueprint *b, Text *source) {
    const Variant *v = &b->variant;
    emit_constant("TF32", v->tf32, source);
    emit_constant("STEP_K", v->step_k, source);
    emit_constant("DOT_COLUMNS", v->dot_columns, source);
    emit_constant("K_THREADS", v->k_threads, source);
    emit_constant("K_WARPS", v->k_groups, source);
    emit_constant("GROUP_SUMS_OFFSET", b->shared.group_sums, source);
    emit_constant("A_ALONG_K", v->input_align[0] > 0, source);
    emit_constant("B_ALONG_K", v->input_align[1] > 0, source);
}
