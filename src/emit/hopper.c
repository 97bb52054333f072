// The Hopper kernel's constants.
#include "emit/families.h"
#include "emit/wgmma.h"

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
    emit_constant("MAILBOXES_OFFSET", b->shared.mailboxes, source);
    const Micro micro = {.a_dtype = v->limbs ? TW_BF16 : b->a_dtype,
                         .b_dtype = v->limbs ? TW_BF16 : b->b_dtype,
                         .tf32 = v->tf32,
                         .a_mn_major = v->a_mn_major,
                         .b_mn_major = v->b_mn_major,
                         .sets = side_factors(v, 1),
                         .tile_n = v->tile_n};
    emit_wgmma(&micro, v->coding ? A_IN_REGISTERS : A_IN_SHARED_MEMORY, source);
}

static void add_main_loop(MAYBE_UNUSED const Blueprint *b, Amalgam *files) {
    amalgam_add(files, "device/loops/hopper.h");
}

const FamilyWriter HOPPER_WRITER = {write_constants, add_main_loop};
