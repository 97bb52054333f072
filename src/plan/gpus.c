// The table of GPUs.
#include "plan/gpus.h"

#include "base/text.h"

#include <string.h>

enum { KIB = 1024, MIB = 1024 * KIB };

// Fitted to timings on an H100 SXM, as docs/architecture.md describes.
static const Rates H100_RATES = {
    .launch = 2010,
    .early_launch = 285,
    .cluster = 10.3,
    .step = 217,
    .shared_rate = 155,
    .latency = 728,
    .dram_latency = 187,
    .peer_latency = 466,
    .sm_rate = 64.7,
    .line = 2.33,
    .skewed_line = 2.27,
    .short_line = 0.403,
    .portable_step = 718,
    .portable_gather = 54.9,
    .tile = 450,
    .slab = 205,
    .instruction = 1.29,
    .issue = 1.22,
    .store_rate = 45.1,
    .short_store = 0.0765,
    .skewed_store = 4.19,
    .direct_store = 7.87,
    .l2_rate = 89,
    .l2_writes = 8.63,
    .dram_writes = 1.14,
    .many_readers = 1.04,
    .half_readers = 3.66,
    .scatter = 0.133,
    .partial_rate = 120,
    .partials_rate = 12.5,
    .flag = 1910,
    .round_trip = 377,
    .finish = 2980,
    .finish_reads = 1.14,
    .idle_energy = 0.998,
    .multiply_energy = 0.0171,
    .shared_energy = 0.000776,
    .l2_energy = 0.00148,
    .dram_energy = 0.00193,
    .step_friction = 0.00569,
    .team_friction = 0.0278,
    .memory_friction = 0.192,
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
