// The portable kernel's constants and files, and those of the micro-kernels that it is made of.
#include "emit/emit.h"

void emit_micro_constants(const Micro *micro, Text *source) {
    const DtypeInfo *a = &DTYPES[micro->a_dtype];
    const char *sum = DTYPES[a->accumulator].name;
    const bool has_mma = micro_uses_tensor_cores(micro) && micro->a_dtype != TW_F64;
    text_printf(source, "enum { TILE_K = %d };\n", micro->tile_k);
    emit_constant("TENSOR_CORES", micro_uses_tensor_cores(micro), source);
    text_add(source, "#define MMA_INSTRUCTION \"");
    if (has_mma)
        text_printf(source, "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s", micro_slice_k(micro),
                    sum, micro->tf32 ? "tf32" : a->name,
                    micro->tf32 ? "tf32" : DTYPES[micro->b_dtype].name, sum);
    text_add(source, "\"\n");
}

void emit_micro_files(const Micro *micro, Text *source) {
    emit_file("device/micro/tile.h", source);
    emit_file("device/micro/copy.h", source);
    emit_file(micro->a_dtype == TW_F64         ? "device/micro/dmma.h"
              : micro_uses_tensor_cores(micro) ? "device/micro/mma.h"
                                               : "device/micro/fma.h",
              source);
}

void emit_portable_constants(const Blueprint *b, Text *source) {
    const Micro micro = portable_micro(b);
    emit_constant("K_GROUPS", b->variant.k_groups, source);
    emit_constant("GROUP_SUMS_OFFSET", b->shared.group_sums, source);
    emit_constant("A_ALIGN", b->variant.input_align[0], source);
    emit_constant("B_ALIGN", b->variant.input_align[1], source);
    emit_micro_constants(&micro, source);
}

void emit_portable_loop(const Blueprint *b, Text *source) {
    const Micro micro = portable_micro(b);
    emit_file("device/ptx/warp.h", source);
    emit_micro_files(&micro, source);
    emit_file("device/relay.h", source);
    emit_file("device/portable.h", source);
}
