// The dot kernel's constants.
#include "emit/families.h"

static void write_constants(const Blueprint *b, Text *source) {
    const Variant *v = &b->variant;
    emit_constant("TF32", v->tf32, source);
    emit_constant("DOT_COLUMNS", v->dot_columns, source);
    emit_constant("K_THREADS", v->k_threads, source);
    emit_constant("WARP_SPLITS", v->warp_splits, source);
    emit_constant("SPLIT_SUMS_OFFSET", b->shared.split_sums, source);
    emit_constant("A_ALONG_K", v->factor_align[0] > 0, source);
    emit_constant("B_ALONG_K", v->factor_align[1] > 0, source);
}

static void add_main_loop(MAYBE_UNUSED const Blueprint *b, Amalgam *files) {
    amalgam_add(files, "device/loops/dot.h");
}

const FamilyWriter DOT_WRITER = {write_constants, add_main_loop};
