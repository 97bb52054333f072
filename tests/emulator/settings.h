// The emulator's settings, read from the environment at each use, and the GPUs that it can be.
#ifndef TW_EMULATOR_SETTINGS_H
#define TW_EMULATOR_SETTINGS_H

#define EXPORT __attribute__((visibility("default")))

enum { MAX_DEVICES = 8 };

typedef struct {
    int capability; // 90 for Hopper; 0 if the setting names no known GPU
    int shared_per_block;
    int shared_per_sm;
    int threads_per_sm;
    int l2_bytes;
    int sms;
} Gpu;

int setting_driver_version(void);
int setting_device_count(void);
Gpu setting_gpu(int device);
int setting_memory_bits(void);
unsigned long long setting_seed(void);
// 0 leaves it to the seed.
int setting_resident_clusters(void);
const char *setting_temporary_folder(void);
// The code with which that call is to fail, or 0.
int setting_failure(const char *call, int default_code);

#endif
