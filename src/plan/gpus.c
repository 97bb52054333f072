// The table of GPUs.
#include "plan/gpus.h"

#include "base/text.h"
#include "problem/dtype.h"

#include <string.h>

enum { KIB = 1024, MIB = 1024 * KIB };

// Fitted to timings on an H100 SXM, as docs/architecture.md describes.
static const Rates H100_RATES = {
    .launch = 2000,
    .late_launch = 256,
    .cta_launch = 4.97,
    .cluster_launch = 26.9,
    .portable_launch = 30.8,
    .portable_cta_launch = 1.75,
    .warp_launch = 67.9,
    .dot_launch = 1080,
    .dot_cta_launch = 0.931,
    .step = 187,
    .shared_rate = 178,
    .sm_rate = 76.8,
    .pair_rate = 64.2,
    .latency = 1480,
    .peer_latency = 107,
    .crowding = 0.231,
    .line = 1.91,
    .straddling_line = 1.15,
    .skewed_line = 0.526,
    .zeroed_line = 3.02,
    .missing_line = 1.07,
    .missing_halves = 0.458,
    .missing_readers = 8.91,
    .queued_line = 0.279,
    .portable_step = 104,
    .portable_latency = 424,
    .narrow_copy = 0.252,
    .relayed_copy = 0.703,
    .gathered_copy = 10.1,
    .cut_line = 0.165,
    .queued_copy = 0.113,
    .lone_copy = 17,
    .dot_latency = 622,
    .dot_issue = 1.84,
    .dot_line = 0.265,
    .tile = 162,
    .portable_tile = 339,
    .dot_tile = 265,
    .dot_epilogue = 2.32,
    .slab = 316,
    .instruction = 1.25,
    .issue = 1.11,
    .store_burst = 21.3,
    .store_rate = 18.6,
    .short_store = 0.102,
    .skewed_store = 2.79,
    .skewed_ends = 96.8,
    .direct_store = 2.81,
    .copied_ends = 155,
    .element_store = 0.99,
    .element_ends = 120,
    .result_room = 0.268,
    .l2_rate = 73,
    .l2_writes = 6.24,
    .dram_writes = 0.744,
    .portable_dram = 1.16,
    .dot_dram = 1.17,
    .sparse_fours = 0.216,
    .crowded_fours = 0.116,
    .many_readers = 0.294,
    .half_readers = 1.78,
    .overfetch = 10.1,
    .scattered_overfetch = 28.3,
    .scatter = 0.0892,
    .partial_rate = 48.9,
    .partials_rate = 12.6,
    .flag = 581,
    .round_trip = 727,
    .finish = 1520,
    .finish_reads = 1.17,
    .repack = 3250,
    .repack_trips = 1.52,
    .idle_energy = 1.04,
    .multiply_energy = 0.0371,
    .shared_energy = 0.000673,
    .l2_energy = 0.000526,
    .dram_energy = 0.00675,
    .load_friction = 0.0584,
    .step_friction = 0.0318,
    .portable_friction = 0.307,
    .dot_friction = 0.438,
    .memory_friction = 0.183,
};

// No other GPU has been measured, so each borrows the H100's rates.
static const Gpu GPUS[] = {
    {"A100", "sm_80", 80, 108, 163 * KIB, 164 * KIB, 1024, 40 * MIB, 1.41, 1250, &H100_RATES},
    {"A10", "sm_86", 86, 72, 99 * KIB, 100 * KIB, 512, 6 * MIB, 1.70, 320, &H100_RATES},
    {"Orin", "sm_87", 87, 16, 163 * KIB, 164 * KIB, 1024, 4 * MIB, 1.30, 140, &H100_RATES},
    {"L40S", "sm_89", 89, 142, 99 * KIB, 100 * KIB, 512, 96 * MIB, 2.52, 310, &H100_RATES},
    {"H100", "sm_90a", 90, 132, 227 * KIB, 228 * KIB, 2048, 50 * MIB, 1.85, 1650, &H100_RATES},
    {"B200", "sm_100", 100, 148, 227 * KIB, 228 * KIB, 2048, 126 * MIB, 1.90, 3700, &H100_RATES},
    {"B300", "sm_103", 103, 148, 227 * KIB, 228 * KIB, 2048, 126 * MIB, 1.90, 3700, &H100_RATES},
    {"Thor", "sm_110", 110, 20, 227 * KIB, 228 * KIB, 2048, 32 * MIB, 1.57, 160, &H100_RATES},
    {"RTX PRO 6000", "sm_120", 120, 188, 99 * KIB, 100 * KIB, 512, 128 * MIB, 2.60, 620,
     &H100_RATES},
    {"GB10", "sm_121", 121, 48, 99 * KIB, 100 * KIB, 512, 24 * MIB, 2.50, 100, &H100_RATES},
};

enum { GPU_COUNT = sizeof GPUS / sizeof GPUS[0] };

static tw_status found(const Gpu *entry, Gpu *gpu) {
    *gpu = *entry;
    return TW_OK;
}

tw_status gpu_for_arch(const char *arch, Gpu *gpu, tw_error *error) {
    const char *wanted = strcmp(arch, "sm_90") == 0 ? "sm_90a" : arch;
    for (int i = 0; i < GPU_COUNT; i++)
        if (strcmp(wanted, GPUS[i].arch) == 0)
            return found(&GPUS[i], gpu);
    Text known = {0};
    for (int i = 0; i < GPU_COUNT; i++)
        text_printf(&known, "%s%s", i > 0 ? ", " : "", GPUS[i].arch);
    TRY(text_check(&known, error));
    error_set(error, "unknown arch '%.40s'; the known ones are %s", arch, known.data);
    text_free(&known);
    return TW_ERROR_VALUE;
}

tw_status gpu_for_capability(int capability, Gpu *gpu, tw_error *error) {
    // A binary also runs on later minor versions of its architecture.
    for (int i = GPU_COUNT - 1; i >= 0; i--)
        if (GPUS[i].capability / 10 == capability / 10 && GPUS[i].capability <= capability)
            return found(&GPUS[i], gpu);
    return FAIL(
        error, TW_ERROR_UNSUPPORTED,
        "this GPU is sm_%d, and tilewright " TW_VERSION " supports sm_80 (Ampere) to sm_121; %s",
        capability, capability < 80 ? "use a newer GPU, or the CPU" : "install a newer tilewright");
}

tw_status gpu_check_dtype(const Gpu *gpu, tw_dtype dtype, tw_error *error) {
    if (gpu->capability >= DTYPES[dtype].oldest_gpu)
        return TW_OK;
    return FAIL(error, TW_ERROR_UNSUPPORTED, "%s is unsupported on %s: it needs sm_%d or later",
                dtype_is_fp8(dtype) ? "fp8" : DTYPES[dtype].name, gpu->arch,
                DTYPES[dtype].oldest_gpu);
}
