// The table of GPUs.
#include "plan/gpus.h"

#include "base/text.h"

#include <string.h>

enum { KIB = 1024, MIB = 1024 * KIB };

// Fitted to timings on an H100 SXM, as docs/architecture.md describes.
static const Rates H100_RATES = {
    .launch = 1960,
    .late_launch = 330,
    .cta_launch = 4.16,
    .cluster_launch = 34.8,
    .portable_launch = 924,
    .warp_launch = 20.2,
    .step = 259,
    .shared_rate = 242,
    .sm_rate = 101,
    .latency = 907,
    .peer_latency = 187,
    .crowding = 0.24,
    .line = 1.59,
    .straddling_line = 0.529,
    .skewed_line = 0.71,
    .zeroed_line = 2.21,
    .missing_line = 1.27,
    .missing_readers = 17.4,
    .portable_step = 16.3,
    .portable_latency = 331,
    .narrow_copy = 1.13,
    .relayed_copy = 0.991,
    .gathered_copy = 9.64,
    .cut_line = 0.211,
    .lone_copy = 1.25,
    .cluster = 32.7,
    .slab = 151,
    .instruction = 1.96,
    .issue = 1.31,
    .store_burst = 44.1,
    .store_rate = 24,
    .short_store = 0.0554,
    .skewed_store = 6.12,
    .direct_store = 5.32,
    .copied_ends = 203,
    .l2_rate = 115,
    .l2_writes = 9.75,
    .dram_writes = 0.913,
    .many_readers = 0.149,
    .half_readers = 2.69,
    .overfetch = 14.2,
    .scattered_overfetch = 29.1,
    .scatter = 0.0531,
    .partial_rate = 45.6,
    .partials_rate = 16.3,
    .flag = 938,
    .round_trip = 368,
    .finish = 2680,
    .finish_reads = 1.42,
    .repack = 2800,
    .repack_trips = 2.13,
    .idle_energy = 1.08,
    .multiply_energy = 0.038,
    .shared_energy = 0.00087,
    .l2_energy = 0.000767,
    .dram_energy = 0.00319,
    .load_friction = 0.0809,
    .step_friction = 0.0353,
    .portable_friction = 0.609,
    .memory_friction = 0.285,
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
