// Reads the settings that docs/emulator.md lists.
#include "settings.h"

#include <stdlib.h>
#include <string.h>

enum { KIB = 1024, MIB = 1024 * KIB };
enum {
    DEFAULT_CAPABILITY = 90,
    DEFAULT_SMS = 132,
    DEFAULT_DRIVER = 13000,
    DEFAULT_MEMORY_BITS = 5120
};

static const Gpu GPUS[] = {
    {80, 163 * KIB, 164 * KIB, 2048, 40 * MIB, 0},   {86, 99 * KIB, 100 * KIB, 1536, 6 * MIB, 0},
    {89, 99 * KIB, 100 * KIB, 1536, 72 * MIB, 0},    {90, 227 * KIB, 228 * KIB, 2048, 50 * MIB, 0},
    {100, 227 * KIB, 228 * KIB, 2048, 126 * MIB, 0}, {120, 99 * KIB, 100 * KIB, 1536, 96 * MIB, 0},
    {75, 64 * KIB, 64 * KIB, 1024, 4 * MIB, 0}, // too old for the library, which must say so
};

static int list_length(const char *name) {
    int length = 1;
    for (const char *text = getenv(name); text && *text; text++)
        length += *text == ',';
    return length;
}

// A list that is too short repeats its last entry.
static int list_entry(const char *name, int index, int fallback) {
    const char *text = getenv(name);
    if (!text || !*text)
        return fallback;
    for (int i = 0; i < index && strchr(text, ','); i++)
        text = strchr(text, ',') + 1;
    return (int)strtol(text, NULL, 10);
}

int setting_driver_version(void) {
    return list_entry("TILEWRIGHT_EMULATOR_DRIVER", 0, DEFAULT_DRIVER);
}

int setting_device_count(void) {
    int architectures = list_length("TILEWRIGHT_EMULATOR_ARCH");
    int sizes = list_length("TILEWRIGHT_EMULATOR_SMS");
    int count = architectures > sizes ? architectures : sizes;
    return count < MAX_DEVICES ? count : MAX_DEVICES;
}

Gpu setting_gpu(int device) {
    int capability = list_entry("TILEWRIGHT_EMULATOR_ARCH", device, DEFAULT_CAPABILITY);
    Gpu gpu = {0};
    for (size_t i = 0; i < sizeof GPUS / sizeof *GPUS; i++)
        if (GPUS[i].capability == capability)
            gpu = GPUS[i];
    gpu.sms = list_entry("TILEWRIGHT_EMULATOR_SMS", device, DEFAULT_SMS);
    return gpu;
}

int setting_memory_bits(void) {
    return list_entry("TILEWRIGHT_EMULATOR_MEMORY_BITS", 0, DEFAULT_MEMORY_BITS);
}

unsigned long long setting_seed(void) {
    const char *text = getenv("TILEWRIGHT_EMULATOR_SEED");
    return text ? strtoull(text, NULL, 10) : 0;
}

int setting_resident_clusters(void) {
    return list_entry("TILEWRIGHT_EMULATOR_RESIDENT", 0, 0);
}

int setting_failure(const char *call, int default_code) {
    const char *text = getenv("TILEWRIGHT_EMULATOR_FAIL");
    if (!text)
        return 0;
    size_t length = strcspn(text, ":");
    if (length != strcspn(call, "_") || strncmp(text, call, length) != 0)
        return 0;
    return text[length] ? (int)strtol(text + length + 1, NULL, 10) : default_code;
}

const char *setting_temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}
