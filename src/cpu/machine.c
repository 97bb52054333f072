// Finds the CPU's instruction sets and caches, and reads the setting that limits them.
#include "cpu/machine.h"

#include "base/setting.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

// Where the system does not say, or says something unlikely, the nearest of these stands in.
enum { LEAST_L1 = 32 << 10, MOST_L1 = 64 << 10, LEAST_L2 = 256 << 10, MOST_L2 = 2 << 20 };
enum { USUAL_L2 = 512 << 10 };

static const Isa ISAS[] = {
    {"portable", &PORTABLE_F32, &PORTABLE_F64},
#if defined(__x86_64__)
    {"avx2", &AVX2_F32, &AVX2_F64},
    {"avx512", &AVX512_F32, &AVX512_F64},
#endif
};

// Every name is known on every CPU, so that one setting serves a mixed fleet.
static const char *const ISA_NAMES[] = {"portable", "avx2", "avx512"};
enum { ISA_COUNT = sizeof ISA_NAMES / sizeof *ISA_NAMES };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static Machine found;
static tw_error setting_error;

int machine_isas(const Isa **isas) {
    *isas = ISAS;
#if defined(__x86_64__)
    __builtin_cpu_init();
    unsigned unused = 0;
    unsigned features = 0;
    __get_cpuid(1, &unused, &unused, &features, &unused); // clang 14 has no name for F16C.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && features & bit_F16C) {
        bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
        return avx512 ? 3 : 2;
    }
#endif
    return 1;
}

static void find_caches(void) {
    int64_t l1 = 0;
    int64_t l2 = 0;
#if defined(_SC_LEVEL2_CACHE_SIZE)
    l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE);
    l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    found.l1_bytes = min64(max64(l1, LEAST_L1), MOST_L1);
    found.l2_bytes = l2 > 0 ? min64(max64(l2, LEAST_L2), MOST_L2) : USUAL_L2;
}

static void find_once(void) {
    find_caches();
    const Isa *isas = NULL;
    int count = machine_isas(&isas);
    const char *cap = setting_text("TILEWRIGHT_CPU_ISA");
    if (!cap)
        cap = ISA_NAMES[ISA_COUNT - 1];
    for (int i = 0; i < ISA_COUNT; i++) {
        if (strcmp(cap, ISA_NAMES[i]) == 0) {
            found.isa = &isas[min64(i, count - 1)];
            return;
        }
    }
    error_set(&setting_error, "TILEWRIGHT_CPU_ISA is '%s', but must be portable, avx2 or avx512",
              cap);
}

tw_status machine_find(const Machine **machine, tw_error *error) {
    pthread_once(&once, find_once);
    *machine = &found;
    return found.isa ? TW_OK : FAIL(error, TW_ERROR_VALUE, "%s", setting_error.message);
}
