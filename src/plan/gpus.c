// The table of GPUs.
#include "plan/gpus.h"

#include "base/text.h"

#include <string.h>

enum { KIB = 1024, MIB = 1024 * KIB };

// Fitted to timings on an H100 SXM, as docs/architecture.md describes.
static const Rates H100_RATES = {
    .launch = 1890,
    .late_launch = 290,
    .cta_launch = 5.39,
    .cluster_launch = 34.7,
    .portable_launch = 33.1,
    .portable_cta_launch = 2.57,
    .warp_launch = 88.1,
    .dot_launch = 1290,
    .dot_cta_launch = 0.861,
    .step = 138,
    .shared_rate = 190,
    .sm_rate = 95.1,
    .pair_rate = 48.8,
    .latency = 1460,
    .peer_latency = 149,
    .crowding = 0.235,
    .line = 1.29,
    .straddling_line = 1.02,
    .skewed_line = 0.979,
    .zeroed_line = 3.74,
    .missing_line = 1.25,
    .missing_readers = 18.2,
    .portable_step = 46.8,
    .portable_latency = 260,
    .narrow_copy = 0.248,
    .relayed_copy = 0.668,
    .gathered_copy = 10.1,
    .cut_line = 0.264,
    .lone_copy = 21.8,
    .dot_latency = 487,
    .dot_issue = 1.17,
    .dot_line = 0.291,
    .tile = 208,
    .portable_tile = 535,
    .dot_tile = 269,
    .dot_epilogue = 2.38,
    .slab = 204,
    .instruction = 2.29,
    .issue = 1.68,
    .store_burst = 31.7,
    .store_rate = 21.1,
    .short_store = 0.125,
    .skewed_store = 4.7,
    .direct_store = 6.36,
    .copied_ends = 277,
    .element_store = 1.86,
    .element_ends = 73.6,
    .element_room = 0.163,
    .l2_rate = 92,
    .l2_writes = 6.84,
    .dram_writes = 0.871,
    .portable_dram = 1.31,
    .dot_dram = 1.24,
    .sparse_fours = 0.273,
    .crowded_fours = 0.124,
    .many_readers = 0.226,
    .half_readers = 1.98,
    .overfetch = 11.8,
    .scattered_overfetch = 22.1,
    .scatter = 0.0671,
    .partial_rate = 49.4,
    .partials_rate = 18.3,
    .flag = 615,
    .round_trip = 552,
    .finish = 2370,
    .finish_reads = 0.807,
    .repack = 2610,
    .repack_trips = 1.6,
    .idle_energy = 1.01,
    .multiply_energy = 0.0539,
    .shared_energy = 0.000716,
    .l2_energy = 0.000769,
    .dram_energy = 0.0101,
    .load_friction = 0.151,
    .step_friction = 0.0246,
    .portable_friction = 0.16,
    .dot_friction = 0.33,
    .memory_friction = 0.163,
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
