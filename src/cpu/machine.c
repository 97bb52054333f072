// Finds the CPU's instruction sets and caches, and reads the setting that limits them.
#include "cpu/machine.h"

#include "base/setting.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

// Where the system does not say, or says something unlikely, the nearest of these stands in.
enum { LEAST_L1 = 32 << 10, MOST_L1 = 64 << 10, LEAST_L2 = 256 << 10, MOST_L2 = 2 << 20 };
enum { USUAL_L2 = 512 << 10 };

enum { ISA_PORTABLE, ISA_AVX2, ISA_AVX512, ISA_VNNI, ISA_BF16, ISA_AMX, ISA_COUNT };

// Every name is known on every CPU, so that one setting serves a mixed fleet.
static const char *const ISA_NAMES[ISA_COUNT] = {"portable",    "avx2",        "avx512",
                                                 "avx512_vnni", "avx512_bf16", "amx"};

static const Isa ISAS[ISA_COUNT] = {
    {"portable", &PORTABLE_F32, &PORTABLE_F64, NULL, NULL},
#if defined(__x86_64__)
    {"avx2", &AVX2_F32, &AVX2_F64, NULL, NULL},
    {"avx512", &AVX512_F32, &AVX512_F64, NULL, NULL},
#endif
#if defined(HAS_WORD_KERNELS)
    {"avx512_vnni", &AVX512_F32, &AVX512_F64, &VNNI_S8, NULL},
    {"avx512_bf16", &AVX512_F32, &AVX512_F64, &VNNI_S8, &AVX512_BF16},
    {"amx", &AVX512_F32, &AVX512_F64, &AMX_S8, &AMX_BF16},
#endif
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static Machine found;
static tw_error setting_error;
static atomic_bool is_amx_refused;

#if defined(HAS_WORD_KERNELS)
// Linux's numbers: ARCH_GET_XCOMP_SUPP, ARCH_REQ_XCOMP_PERM, and XFEATURE_XTILEDATA.
enum { LIST_STATES = 0x1021, ASK_FOR_STATE = 0x1023, AMX_STATE = 18 };

static int best_word_isa(void) {
    uint64_t states = 0;
    if (!__builtin_cpu_supports("avx512vnni"))
        return ISA_AVX512;
    if (!__builtin_cpu_supports("avx512bf16"))
        return ISA_VNNI;
    syscall(SYS_arch_prctl, LIST_STATES, &states);
    return states >> AMX_STATE & 1 ? ISA_AMX : ISA_BF16;
}

static void ask_for_amx(void) {
    is_amx_refused = syscall(SYS_arch_prctl, ASK_FOR_STATE, AMX_STATE) != 0;
}
#endif

// Linux lends AMX only on request, since its registers make each signal's frame larger. That
// changes the whole process, so it is put off until a product needs them.
bool machine_permits(const WordKernel *kernel) {
#if defined(HAS_WORD_KERNELS)
    static pthread_once_t asked = PTHREAD_ONCE_INIT;
    if (kernel == &AMX_S8 || kernel == &AMX_BF16)
        return pthread_once(&asked, ask_for_amx) == 0 && !is_amx_refused;
#endif
    (void)kernel;
    return true;
}

const WordKernel *machine_word_kernel(const Machine *machine, tw_dtype dtype) {
    const Isa *isa =
        machine->isa == &ISAS[ISA_AMX] && is_amx_refused ? &ISAS[ISA_VNNI] : machine->isa;
    return dtype == TW_S8 ? isa->s8 : dtype == TW_BF16 ? isa->bf16 : NULL;
}

static int best_isa(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    unsigned unused = 0;
    unsigned features = 0;
    __get_cpuid(1, &unused, &unused, &features, &unused); // clang 14 has no name for F16C.
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(features & bit_F16C))
        return ISA_PORTABLE;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl"))
        return ISA_AVX2;
#if defined(HAS_WORD_KERNELS)
    return best_word_isa();
#else
    return ISA_AVX512;
#endif
#else
    return ISA_PORTABLE;
#endif
}

int machine_isas(const Isa **isas) {
    *isas = ISAS;
    return best_isa() + 1;
}

// On Intel's cores, vdpbf16ps is slower than widening to f32, so it must be asked for by name.
static const Isa *isa_up_to(int cap) {
    const int best = best_isa();
#if defined(__x86_64__)
    if (best == ISA_BF16 && cap > best && __builtin_cpu_is("intel"))
        return &ISAS[ISA_VNNI];
#endif
    return &ISAS[min64(cap, best)];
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
    const char *cap = setting_text("TILEWRIGHT_CPU_ISA");
    if (!cap)
        cap = ISA_NAMES[ISA_COUNT - 1];
    for (int i = 0; i < ISA_COUNT; i++) {
        if (strcmp(cap, ISA_NAMES[i]) == 0) {
            found.isa = isa_up_to(i);
            return;
        }
    }
    error_set(&setting_error,
              "TILEWRIGHT_CPU_ISA is '%s', but must be portable, avx2, avx512, "
              "avx512_vnni, avx512_bf16 or amx",
              cap);
}

tw_status machine_find(const Machine **machine, tw_error *error) {
    pthread_once(&once, find_once);
    *machine = &found;
    return found.isa ? TW_OK : FAIL(error, TW_ERROR_VALUE, "%s", setting_error.message);
}
