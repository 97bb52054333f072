// Puts a kernel's source together.
#include "base/embedded.h"
#include "emit/emit.h"

#include <string.h>

void emit_file(const char *path, Text *source) {
    static const char INCLUDE[] = "#include ";
    text_printf(source, "\n// ==== %s ====\n\n", path);
    const char *line = embedded_file(path);
    source->failed |= !line;
    while (line && *line) {
        size_t length = strcspn(line, "\n");
        length += line[length] == '\n';
        if (strncmp(line, INCLUDE, sizeof INCLUDE - 1) != 0)
            text_add_bytes(source, line, length);
        line += length;
    }
}

void emit_constant(const char *name, int value, Text *source) {
    text_printf(source, "#define %s %d\n", name, value);
}

void emit_name(const Blueprint *b, const Program *program, Text *name) {
    const Variant *v = &b->variant;
    static const char *const FAMILIES[] = {"hopper", "portable", "dot"};
    text_printf(name, "tilewright_%s_%s_%c%c_%dx%dx%d", FAMILIES[v->family - FAMILY_HOPPER],
                v->tf32 ? "tf32" : DTYPES[b->a_dtype].name, v->a_mn_major ? 't' : 'n',
                v->b_mn_major ? 'n' : 't', v->tile_m, variant_columns(v), v->step_k);
    if (variant_cluster(v) > 1)
        text_printf(name, "_cluster%dx%d", v->cluster_m, v->cluster_n);
    text_add(name, v->teams > 1 ? "_pingpong" : "");
    text_add(name, v->swapped ? "_swapped" : "");
    text_add(name, expr_is_identity(program) ? "" : "_fused");
}

static void emit_names(const Blueprint *b, const Program *program, Text *source) {
    static const char *const NAMES[][2] = {{"MAIN", ""},
                                           {"FINISH", FINISH_SUFFIX},
                                           {"REPACK", REPACK_SUFFIX},
                                           {"REDUCE", REDUCE_SUFFIX}};
    for (size_t i = 0; i < sizeof NAMES / sizeof NAMES[0]; i++) {
        text_printf(source, "#define %s_KERNEL ", NAMES[i][0]);
        emit_name(b, program, source);
        text_printf(source, "%s\n", NAMES[i][1]);
    }
}

static void emit_dtype(const char *name, int dtype, Text *source) {
    text_printf(source, "#define %s ", name);
    emit_dtype_code(dtype, source);
    text_add(source, "\n");
}

void emit_dtype_code(int dtype, Text *source) {
    for (const char *c = dtype ? DTYPES[dtype].name : "0"; *c; c++)
        text_printf(source, "%c", *c >= 'a' ? *c - 'a' + 'A' : *c);
}

static void emit_types(const Blueprint *b, const Program *program, Text *source) {
    const tw_dtype sum = DTYPES[b->a_dtype].accumulator;
    text_printf(source, "typedef %s accum;\n",
                sum == TW_F64   ? "double"
                : sum == TW_S32 ? "int"
                                : "float");
    text_printf(source, "typedef %s real;\n", program->arithmetic == TW_F64 ? "double" : "float");
    emit_dtype("A_DTYPE", b->a_dtype, source);
    emit_dtype("B_DTYPE", b->b_dtype, source);
    emit_dtype("ACC_DTYPE", sum, source);
    emit_dtype("REAL_DTYPE", program->arithmetic, source);
    emit_constant("INPUT_SIZE", b->variant.input_size, source);
    emit_constant("PRECISE", b->precise, source);
    emit_constant("RAW_SUMS", b->raw_sums, source);
}

static void emit_geometry(const Blueprint *b, Text *source) {
    const Variant *v = &b->variant;
    emit_constant("A_MN_MAJOR", v->a_mn_major, source);
    emit_constant("B_MN_MAJOR", v->b_mn_major, source);
    emit_constant("BATCHED", v->batched, source);
    static const char *const FIXUPS[] = {"NONE", "OWNER", "KERNEL"};
    text_printf(source, "#define FIXUP FIXUP_%s\n", FIXUPS[v->fixup]);
    emit_constant("ACC_SETS", v->sets, source);
    emit_constant("TILE_M", v->tile_m, source);
    emit_constant("TILE_N", v->tile_n, source);
    emit_constant("CLUSTER_M", v->cluster_m, source);
    emit_constant("CLUSTER_N", v->cluster_n, source);
    emit_constant("THREADS", v->threads, source);
    emit_constant("CTAS_PER_SM", v->ctas_per_sm, source);
    emit_constant("TILE_WARPS", v->tile_warps, source);
    emit_constant("EPILOGUE_WARPS", v->teams * v->tile_warps, source);
    emit_constant("GROUP_WARPS", b->group_warps, source);
    emit_constant("BANDS", b->bands, source);
    emit_constant("WARP_N", v->warp_n, source);
    emit_constant("SLAB_N", v->slab_n, source);
    emit_constant("REALIGNS", v->realigns, source);
}

static void emit_shared(const Blueprint *b, Text *source) {
    const SharedMap *map = &b->shared;
    emit_constant("STAGES", b->variant.stages, source);
    emit_constant("STAGES_OFFSET", map->stages, source);
    emit_constant("A_BYTES", map->a, source);
    emit_constant("B_BYTES", map->b, source);
    emit_constant("LAYER_BYTES", map->a + b->variant.sets * map->b, source);
    emit_constant("SLOTS_OFFSET", map->slots, source);
    emit_constant("WARP_SLOTS_BYTES", map->warp_slots, source);
    emit_constant("STORE_SLOTS", b->variant.store_slots, source);
    emit_constant("STORE_SLOT_BYTES", map->store_slot, source);
    emit_constant("LOAD_SLOTS", b->variant.load_slots, source);
    emit_constant("LOAD_SLOT_BYTES", map->load_slot, source);
    emit_constant("LOAD_SLOTS_OFFSET", map->load_slots, source);
    emit_constant("LOAD_BARRIERS_OFFSET", map->load_barriers, source);
}

static void emit_files(const char *const *paths, Text *source) {
    for (; *paths; paths++)
        emit_file(*paths, source);
}

void emit_kernel(const Blueprint *b, const Program *program, Text *source) {
    const Variant *v = &b->variant;
    text_add(source, "// Generated by tilewright " TW_VERSION
                     ". All but the constants and the epilogue is in its device/.\n");
    emit_file("device/types.h", source);
    text_add(source, "\n// ==== Generated: this variant ====\n\n");
    emit_names(b, program, source);
    emit_types(b, program, source);
    emit_geometry(b, source);
    emit_shared(b, source);
    emit_constant("OPERAND_CAPACITY", v->output_count + v->input_count, source);
    if (v->family == FAMILY_HOPPER)
        emit_hopper_constants(b, source);
    else if (v->family == FAMILY_PORTABLE)
        emit_portable_constants(b, source);
    else
        emit_dot_constants(b, source);

    emit_files((const char *[]){"device/ptx/base.h", "device/ptx/number.h", "device/ptx/hopper.h",
                                "device/axes.h", "device/schedule.h", "device/params.h",
                                "device/convert.h", "device/math.h", NULL},
               source);
    text_add(source, "\n// ==== Generated: this epilogue ====\n\n");
    emit_epilogue(b, program, source);
    emit_files((const char *[]){"device/slab.h", "device/load.h", "device/partial.h",
                                "device/store.h", "device/epilogue.h", "device/fixup.h", NULL},
               source);
    if (v->family == FAMILY_HOPPER)
        emit_file("device/hopper.h", source);
    else if (v->family == FAMILY_PORTABLE)
        emit_portable_loop(b, source);
    else
        emit_file("device/dot.h", source);
    if (v->fixup == FIXUP_KERNEL)
        emit_file("device/finish.h", source);
    if (v->repacks)
        emit_file("device/repack.h", source);
    if (variant_reduces(v))
        emit_file("device/reduce.h", source);
}
