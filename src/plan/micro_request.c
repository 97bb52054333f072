// Checks what a user asks of `tilewright micro`, and fills in the rest.
#include "plan/micro_request.h"

#include "plan/gpus.h"
#include "problem/tensor.h"

#include <stdio.h>
#include <string.h>

enum {
    LONGEST_NAME = 64,
    KERNEL_REGISTERS = 32,
    MOST_SUM_REGISTERS = 512, // This is twice what a thread has. The excess spills to memory.
    DEEPEST_TILE = 1024,
    LARGEST_WGMMA_SIDE = 256 // Neither the instruction nor a box of TMA's is larger.
};

int micro_tile_bytes(const Micro *micro, int extent) {
    const int64_t bytes = (int64_t)extent * micro->tile_k * dtype_size(micro->a_dtype);
    return (int)round_up(bytes, BANKS_BYTES);
}

int micro_kernel_registers(const Micro *micro) {
    return micro_registers(micro) + KERNEL_REGISTERS;
}

static tw_status read_name(const char *name, tw_error *error) {
    static const char CHARACTERS[] =
        "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (!name || !*name || name[strspn(name, CHARACTERS)] || strlen(name) > LONGEST_NAME ||
        (*name >= '0' && *name <= '9'))
        return FAIL(error, TW_ERROR_VALUE,
                    "'name' must be a C identifier of up to %d characters, such as gemm",
                    LONGEST_NAME);
    return TW_OK;
}

static bool is_input_dtype(int32_t dtype) {
    return dtype > 0 && dtype < DTYPE_COUNT && DTYPES[dtype].accumulator != 0;
}

static tw_status read_dtypes(const tw_micro_spec *spec, MicroPlan *plan, tw_error *error) {
    const int32_t b_dtype = spec->b_dtype ? spec->b_dtype : spec->dtype;
    if (!is_input_dtype(spec->dtype) || !is_input_dtype(b_dtype))
        return FAIL(error, TW_ERROR_TYPE, "'dtype' must be %s",
                    phrase_dtypes(dtype_is_multiplied).text);
    Micro *micro = &plan->micro;
    micro->a_dtype = (tw_dtype)spec->dtype;
    micro->b_dtype = (tw_dtype)b_dtype;
    const bool fp8 = dtype_is_fp8(micro->a_dtype) && dtype_is_fp8(micro->b_dtype);
    if (micro->a_dtype != micro->b_dtype && !fp8)
        return FAIL(error, TW_ERROR_TYPE, "A and B must have one dtype, or two fp8 dtypes");
    TRY(gpu_check_dtype(&plan->gpu, micro->a_dtype, error));
    if (spec->precision != 0 && spec->precision != TW_PRECISION_TF32)
        return FAIL(error, TW_ERROR_VALUE, "precision must be 0 or TW_PRECISION_TF32");
    micro->tf32 = spec->precision == TW_PRECISION_TF32 && micro->a_dtype == TW_F32;
    return TW_OK;
}

static tw_status read_layout(const char *layout, Micro *micro, tw_error *error) {
    if (strlen(layout) != 2 || strspn(layout, "nt") != 2)
        return FAIL(error, TW_ERROR_VALUE, "'layout' must be nn, nt, tn or tt");
    micro->a_mn_major = layout[0] == 't';
    micro->b_mn_major = layout[1] == 'n';
    return TW_OK;
}

static tw_status read_instruction(const tw_micro_spec *spec, MicroPlan *plan, tw_error *error) {
    Micro *micro = &plan->micro;
    if (spec->instruction != 0 && spec->instruction != TW_INSTRUCTION_WGMMA)
        return FAIL(error, TW_ERROR_VALUE, "'instruction' must be 0 or TW_INSTRUCTION_WGMMA");
    micro->wgmma = spec->instruction == TW_INSTRUCTION_WGMMA;
    if (!micro->wgmma)
        return TW_OK;
    if (plan->gpu.capability != HOPPER)
        return FAIL(error, TW_ERROR_UNSUPPORTED, "%s has no wgmma; only sm_90a has",
                    plan->gpu.arch);
    if (micro->a_dtype == TW_F64 || !micro_uses_tensor_cores(micro))
        return FAIL(error, TW_ERROR_TYPE, "wgmma multiplies f16, bf16, tf32, e4m3, e5m2 and s8");
    if (dtype_size(micro->a_dtype) != 2 && (micro->a_mn_major || micro->b_mn_major))
        return FAIL(error, TW_ERROR_VALUE, "wgmma reads %s only along K, so 'layout' must be nt",
                    micro_dtype_name(micro, micro->a_dtype));
    return TW_OK;
}

// ---- The nearest tile that works ----

static int nearest_multiple(int value, int step, int most) {
    const int64_t rounded = (min64(value, most) + step / 2) / step * step;
    return (int)max64(min64(rounded, (int64_t)most / step * step), step);
}

static int shared_bytes(const Micro *micro) {
    return micro_tile_bytes(micro, micro->tile_m) + micro_tile_bytes(micro, micro->tile_n);
}

// wgmma needs all its sums in registers at once. Other products can spill some.
static bool has_too_many_sums(const Micro *micro) {
    return micro->wgmma ? micro_kernel_registers(micro) > registers_for_warps(micro_warps(micro))
                        : micro_sum_registers(micro) > MOST_SUM_REGISTERS;
}

// Changes the tile no more than it must. Returns why it had to, or NULL.
static const char *fit_tile(Micro *micro, bool choose_warps, const Gpu *gpu) {
    const Micro asked = *micro;
    const int size = dtype_size(micro->a_dtype);
    const int largest = micro->wgmma ? LARGEST_WGMMA_SIDE : LARGEST_SIDE;
    const int m_step = BLOCK_M * micro->warps_m;
    const int n_step = micro_column_step(micro) * micro->warps_n;
    const int k_step =
        greater(micro_slice_k(micro), (micro->wgmma ? SWIZZLE_BYTES : VECTOR_BYTES) / size);
    micro->tile_m = nearest_multiple(asked.tile_m, m_step, largest);
    micro->tile_n = nearest_multiple(asked.tile_n, n_step, largest);
    micro->tile_k = nearest_multiple(asked.tile_k, k_step, DEEPEST_TILE);
    const char *reason = NULL;
    if (max64(asked.tile_m, asked.tile_n) > largest || asked.tile_k > DEEPEST_TILE)
        reason = micro->wgmma ? "with wgmma a tile is at most 256x256x1024"
                              : "a tile is at most 512x512x1024";
    else if (micro->tile_m != asked.tile_m || micro->tile_n != asked.tile_n)
        reason = micro->wgmma ? "each warpgroup needs a multiple of 64 rows by 8 columns (16 for 8 "
                                "bits, and 64 for a B of layout n)"
                              : "each warp needs a multiple of 16 rows by 8 columns (16 for an "
                                "8-bit B of layout n)";
    else if (micro->tile_k != asked.tile_k)
        reason = micro->wgmma ? "with wgmma its K must be a multiple of 128 bytes"
                              : "its K must be a multiple of 32 bytes (16 for true f32)";

    for (;;) {
        if (choose_warps)
            micro_choose_warps(micro, KERNEL_REGISTERS);
        const bool too_many_sums = has_too_many_sums(micro);
        if (!too_many_sums && shared_bytes(micro) <= gpu->shared_per_block)
            return reason;
        if (!reason)
            reason = too_many_sums
                         ? "each thread would have too many accumulators for its registers"
                         : "A and B would need more shared memory than a block can have";
        if (!too_many_sums && micro->tile_k > k_step)
            micro->tile_k -= k_step;
        else if (micro->tile_n == n_step ||
                 (micro->tile_m > m_step && micro->tile_m >= micro->tile_n))
            micro->tile_m -= m_step;
        else
            micro->tile_n -= n_step;
    }
}

static void warn_of_spills(MicroPlan *plan) {
    const Micro *micro = &plan->micro;
    const int registers = registers_for_warps(micro_warps(micro));
    // Registers for a second set of fragments only let loads start early. Without them the tile is
    // slower but does not spill, so they do not count.
    const int needed = micro_kernel_registers(micro) - micro_fragment_registers(micro);
    if (needed <= registers)
        return;
    Micro better = *micro;
    micro_choose_warps(&better, KERNEL_REGISTERS);
    char advice[32] = "a smaller tile";
    if (micro_kernel_registers(&better) <= registers_for_warps(micro_warps(&better)))
        snprintf(advice, sizeof advice, "%dx%d warps", better.warps_m, better.warps_n);
    error_set(&plan->warning,
              "this tile will spill: each thread needs about %d registers, and can have %d; try %s",
              needed, registers, advice);
}

static tw_status read_tile(const tw_micro_spec *spec, MicroPlan *plan, tw_error *error) {
    if (spec->tile_m < 1 || spec->tile_n < 1 || spec->tile_k < 1)
        return FAIL(error, TW_ERROR_VALUE, "'tile' needs three sizes, such as 128x64x32");
    const bool choose_warps = spec->warps_m == 0 && (spec->warps_n == 0 || spec->warps_n == 1);
    if (!choose_warps && (spec->warps_m < 1 || spec->warps_n < 1 ||
                          (int64_t)spec->warps_m * spec->warps_n > MOST_WARPS))
        return FAIL(error, TW_ERROR_VALUE, "'warps' must be a grid of 1 to %d, such as 2x2",
                    MOST_WARPS);
    Micro *micro = &plan->micro;
    if (micro->wgmma && (spec->warps_n > 1 || spec->warps_m % WARPGROUP_WARPS != 0 ||
                         spec->warps_m * BLOCK_M > LARGEST_WGMMA_SIDE))
        return FAIL(error, TW_ERROR_VALUE, "with wgmma 'warps' must be 4x1, 8x1, 12x1 or 16x1");
    micro->whole_rows = micro->wgmma || (choose_warps && spec->warps_n == 1);
    micro->tile_m = spec->tile_m;
    micro->tile_n = spec->tile_n;
    micro->tile_k = spec->tile_k;
    micro->warps_m = choose_warps ? micro_issuing_warps(micro) : spec->warps_m;
    micro->warps_n = choose_warps ? 1 : spec->warps_n;
    const char *reason = fit_tile(micro, choose_warps, &plan->gpu);
    if (reason)
        return FAIL(error, TW_ERROR_VALUE,
                    "tile %dx%dx%d cannot work: %s; the nearest that can is %dx%dx%d", spec->tile_m,
                    spec->tile_n, spec->tile_k, reason, micro->tile_m, micro->tile_n,
                    micro->tile_k);
    warn_of_spills(plan);
    return TW_OK;
}

tw_status plan_micro(const tw_micro_spec *spec, MicroPlan *plan, tw_error *error) {
    *plan = (MicroPlan){.micro.sets = 1, .name = spec->name};
    TRY(read_name(spec->name, error));
    if (!spec->arch)
        return FAIL(error, TW_ERROR_VALUE, "'arch' is missing; name one, such as sm_80");
    TRY(gpu_for_arch(spec->arch, &plan->gpu, error));
    TRY(read_dtypes(spec, plan, error));
    TRY(read_layout(spec->layout ? spec->layout : "nn", &plan->micro, error));
    TRY(read_instruction(spec, plan, error));
    if (spec->align < 0 || (spec->align & (spec->align - 1)) != 0)
        return FAIL(error, TW_ERROR_VALUE, "align must be a power of two");
    plan->align = smaller(spec->align, VECTOR_BYTES);
    return read_tile(spec, plan, error);
}
