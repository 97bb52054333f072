// The portable kernel's constants.
#include "emit/families.h"
#include "emit/micro.h"

static void write_constants(const Blueprint *b, Text *source) {
    const Micro micro = portable_micro(b);
    emit_constant("WARP_SPLITS", b->variant.warp_splits, source);
    emit_constant("SPLIT_SUMS_OFFSET", b->shared.split_sums, source);
    emit_constant("A_ALIGN", b->variant.factor_align[0], source);
    emit_constant("B_ALIGN", b->variant.factor_align[1], source);
    emit_micro_constants(&micro, source);
}

static void add_main_loop(const Blueprint *b, Amalgam *files) {
    const Micro micro = portable_micro(b);
    add_micro_product(&micro, files);
    amalgam_add(files, "device/loops/portable.h");
}

const FamilyWriter PORTABLE_WRITER = {write_constants, add_main_loop};
