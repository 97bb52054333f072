// Puts a kernel's source together.
#include "emit/emit.h"

#include "emit/epilogue.h"
#include "emit/families.h"
#include "emit/ports.h"
#include "problem/packed.h"

void emit_name(const Blueprint *b, const Program *program, Text *name) {
    const Variant *v = &b->variant;
    text_printf(name, "tilewright_%s_%s_%c%c_%dx%dx%d", family_name(v->family),
                v->limbs  ? "bf16x6"
                : v->tf32 ? "tf32"
                          : DTYPES[b->a_dtype].name,
                v->a_mn_major ? 't' : 'n', v->b_mn_major ? 'n' : 't', v->tile_m, variant_columns(v),
                v->step_k);
    if (variant_cluster(v) > 1)
        text_printf(name, "_cluster%dx%d", v->cluster_m, v->cluster_n);
    if (v->coding)
        text_printf(name, "_%s", CODE_FORMAT_NAMES[coding_from(v->coding).format]);
    text_add(name, v->scale_k > 0 ? "_scaled" : "");
    text_add(name, v->ragged == RAGGED_K ? "_grouped_k" : v->ragged ? "_grouped" : "");
    text_add(name, v->extra_ports[TENSOR_ROWS] ? "_gather" : "");
    text_add(name, v->extra_ports[TENSOR_OUT_ROWS] ? "_scatter" : "");
    text_add(name, v->teams > 1 ? "_pingpong" : "");
    text_add(name, v->swapped ? "_swapped" : "");
    text_add(name, expr_is_identity(program) ? "" : "_fused");
}

static void emit_names(const Blueprint *b, const Program *program, Text *source) {
    static const char *const NAMES[][2] = {{"MAIN", ""},
                                           {"FINISH", FINISH_SUFFIX},
                                           {"REPACK", REPACK_SUFFIX},
                                           {"DRAFT", DRAFT_SUFFIX},
                                           {"REDUCE", REDUCE_SUFFIX}};
    for (size_t i = 0; i < sizeof NAMES / sizeof NAMES[0]; i++) {
        text_printf(source, "#define %s_KERNEL ", NAMES[i][0]);
        emit_name(b, program, source);
        text_printf(source, "%s\n", NAMES[i][1]);
    }
}

static void emit_types(const Blueprint *b, const Program *program, Text *source) {
    const tw_dtype sum = DTYPES[b->a_dtype].accumulator;
    text_printf(source, "typedef %s accum;\n", DTYPES[sum].c_type);
    text_printf(source, "typedef %s real;\n", DTYPES[program->arithmetic].c_type);
    emit_factor_constants(b->a_dtype, b->b_dtype, source);
    emit_dtype_constant("ACC_DTYPE", sum, source);
    emit_dtype_constant("REAL_DTYPE", program->arithmetic, source);
    emit_constant("PRECISE", b->precise, source);
    emit_constant("RAW_SUMS", b->raw_sums, source);
}

static void emit_coding(const Variant *v, Text *source) {
    const Coding c = coding_from(v->coding);
    emit_constant("PACKED", v->coding != 0, source);
    text_add(source, "#define CODING {CODES_");
    emit_capitals(CODE_FORMAT_NAMES[c.format], source);
    for (int i = 0; i < 2; i++) {
        text_add(source, ", ");
        emit_dtype_code(i == 0 ? c.scale_dtype : c.zero_dtype, source);
    }
    text_printf(source, ", %d, %d, %d}\n", c.k_shift, c.n_shift, c.zero);
}

// A group's steps may start before it does. No run of K may lie across two blocks of scales, and
// TMA starts a line only at a multiple of 16 bytes.
static int variant_k_grain(const Variant *v) {
    if (v->scale_k > 0)
        return v->scale_k;
    const bool has_lines_along_k = !v->a_mn_major || !v->b_mn_major;
    return variant_uses_tma(v) && has_lines_along_k ? VECTOR_BYTES / factor_size(v, 0) : 1;
}

static void emit_geometry(const Blueprint *b, Text *source) {
    const Variant *v = &b->variant;
    emit_constant("A_MN_MAJOR", v->a_mn_major, source);
    emit_constant("B_MN_MAJOR", v->b_mn_major, source);
    emit_constant("LIMBS", v->limbs, source);
    emit_constant("BATCHED", v->batched, source);
    emit_constant("SWAPPED", v->swapped, source);
    static const char *const RAGGEDS[] = {"NONE", "M", "N", [RAGGED_K] = "K"};
    text_printf(source, "#define RAGGED RAGGED_%s\n", RAGGEDS[v->ragged]);
    emit_constant("MOST_GROUPS", v->most_groups, source);
    emit_constant("K_GRAIN", variant_k_grain(v), source);
    static const char *const FIXUPS[] = {"NONE", "OWNER", "KERNEL"};
    text_printf(source, "#define FIXUP FIXUP_%s\n", FIXUPS[v->fixup]);
    emit_constant("ACC_SETS", v->sets, source);
    emit_constant("TILE_M", v->tile_m, source);
    emit_constant("TILE_N", v->tile_n, source);
    emit_constant("STEP_K", v->step_k, source);
    emit_constant("SCALE_K", v->scale_k > 0 ? v->scale_k : v->step_k, source);
    emit_constant("CLUSTER_M", v->cluster_m, source);
    emit_constant("CLUSTER_N", v->cluster_n, source);
    emit_constant("CTA_THREADS", v->threads, source);
    emit_constant("CTAS_PER_SM", v->ctas_per_sm, source);
    emit_constant("TILE_WARPS", v->tile_warps, source);
    emit_constant("EPILOGUE_WARPS", v->teams * v->tile_warps, source);
    emit_constant("INTERLEAVED_WARPS", b->interleaved_warps, source);
    emit_constant("BANDS", b->bands, source);
    emit_constant("WARP_N", v->warp_n, source);
    emit_constant("SLAB_N", v->slab_n, source);
    emit_constant("RUN_SLABS", v->run_slabs, source);
    emit_constant("JOINS_SLABS", v->joins_slabs, source);
    emit_constant("REALIGNS", v->realigns, source);
}

static void emit_shared(const Blueprint *b, Text *source) {
    const SharedMap *map = &b->shared;
    emit_constant("STAGES", b->variant.stages, source);
    emit_constant("STAGES_OFFSET", map->stages, source);
    emit_constant("A_BYTES", map->a, source);
    emit_constant("B_BYTES", map->b, source);
    emit_constant("LAYER_BYTES", map->a + side_factors(&b->variant, 1) * map->b, source);
    emit_constant("GROUPS_OFFSET", map->groups, source);
    emit_constant("SLOTS_OFFSET", map->slots, source);
    emit_constant("WARP_SLOTS_BYTES", map->warp_slots, source);
    emit_constant("STORE_SLOTS", b->variant.store_slots, source);
    emit_constant("STORE_SLOT_BYTES", map->store_slot, source);
    emit_constant("LOAD_SLOTS", b->variant.load_slots, source);
    emit_constant("LOAD_SLOT_BYTES", map->load_slot, source);
    emit_constant("LOAD_SLOTS_OFFSET", map->load_slots, source);
    emit_constant("LOAD_BARRIERS_OFFSET", map->load_barriers, source);
}

void emit_kernel(const Blueprint *b, const Program *program, Text *source) {
    const Variant *v = &b->variant;
    const FamilyWriter *family = family_writer(v->family);
    Amalgam files = {.text = source};
    text_add(source, "// Generated by tilewright " TW_VERSION
                     ". All but the constants and the epilogue is in its device/.\n");
    amalgam_add(&files, "device/types.h");
    amalgam_omit(&files, "device/variant.h");
    text_add(source, "\n// ==== Generated: the constants that device/variant.h explains ====\n\n");
    emit_names(b, program, source);
    emit_types(b, program, source);
    emit_coding(v, source);
    emit_geometry(b, source);
    emit_shared(b, source);
    emit_ports(v, source);
    emit_epilogue_constants(program, source);
    family->write_constants(b, source);

    emit_epilogue(b, program, &files);
    family->add_main_loop(b, &files);
    if (v->fixup == FIXUP_KERNEL)
        amalgam_add(&files, "device/schedule/fixup_kernel.h");
    if (v->repacks)
        amalgam_add(&files, "device/repack.h");
    if (v->drafts)
        amalgam_add(&files, "device/draft.h");
    if (variant_reduces(v))
        amalgam_add(&files, "device/epilogue/reduce.h");
}
