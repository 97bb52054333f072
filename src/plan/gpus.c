// The table of GPUs.
#include "plan/gpus.h"

#include "base/text.h"

#include <string.h>

enum { KIB = 1024, MIB = 1024 * KIB };

// Fitted to timings on an H100 SXM, as docs/architecture.md describes.
static const Rates H100_RATES = {
    .launch = 2420,
    .early_launch = 688,
    .cluster = 7.01,
    .step = 166,
    .shared_rate = 161,
    .latency = 859,
    .dram_latency = 643,
    .peer_latency = 284,
    .sm_rate = 75.1,
    .line = 1.62,
    .skewed_line = 2.73,
    .short_line = 3.13,
    .tile = 393,
    .slab = 219,
    .instruction = 5.08,
    .store_rate = 32,
    .short_store = 0.102,
    .skewed_store = 3,
    .l2_rate = 43.2,
    .l2_writes = 3.56,
    .dram_writes = 1.05,
    .many_readers = 0.398,
    .scatter = 0.0847,
    .partial_rate = 60.2,
    .flag = 1360,
    .round_trip = 617,
    .finish = 4850,
    .idle_energy = 0.802,
    .multiply_energy = 0.106,
    .shared_energy = 0.000246,
    .l2_energy = 0.00166,
    .dram_energy = 0.0292,
    .step_friction = 0.121,
    .team_friction = 0.0773,
    .memory_friction = 0.1,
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
