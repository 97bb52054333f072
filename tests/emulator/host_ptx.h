// Stands in for device/ptx/ when the host's compiler builds a kernel.
// Every kernel parses it, so it only declares: the stand-in driver defines the functions.
#ifndef TW_EMULATOR_HOST_PTX_H
#define TW_EMULATOR_HOST_PTX_H

#include "device/types.h"

// With these defined, the real wrappers in a kernel's text drop out.
#define TW_PTX_BASE_H
#define TW_PTX_NUMBER_H
#define TW_PTX_HOPPER_H
#define TW_PTX_WARP_H
#define TW_PTX_COPY_H

#pragma GCC visibility push(default)

typedef struct {
    void (*run)(const void *params);
    int capability;
    int params_bytes;
    int max_threads;
    int ctas_per_sm;
    // Copies a launch's arguments into `params`. With NULL, the first is all of them.
    void (*gather)(void *params, void **arguments);
} EmulatedKernel;

#define NOT_INLINED static
#define UNROLL
#define NO_UNROLL

#define KERNEL(name, Params, threads, ctas)                                     \
    static void name##_body(Params params);                                     \
    static void name##_run(const void *params) {                                \
        name##_body(*(const Params *)params);                                   \
    }                                                                           \
    const EmulatedKernel name = {                                               \
        name##_run, EMULATED_CAPABILITY, sizeof(Params), (threads), (ctas), 0}; \
    static void name##_body(const Params params)

// ---- device/ptx/base.h ----

int thread_index(void);
int thread_count(void); // what blockDim.x would be
int block_index(void);
int block_count(void);
void sync_block(void);
void sync_warp(void);
void sync_named(int barrier, int threads);
void arrive_named(int barrier, int threads);
u32 shuffle(u32 value, int from_lane);
u32 shuffle_in_fours(u32 value, int from_lane);
void wait_for_previous_kernel(void);
void let_next_kernel_start(void);

u64 global_load(const char *from, int bytes);
u64 global_load_ahead(const char *from, int bytes);
void global_prefetch(const char *at);
void global_store(char *to, u64 bits, int bytes);
Vector global_load_vector(const char *from);
void global_store_vector(char *to, Vector v);
void flag_release(u64 *flag, u64 value);
void flag_wait(const u64 *flag, u64 value);
void flag_wait_alone(const u64 *flag, u64 value);
u32 global_increment(u32 *word);

u32 shared_base(void);
u64 shared_load(u32 from, int bytes);
Vector shared_load_vector(u32 from);
void shared_store(u32 to, u64 bits, int bytes);
void shared_store_vector(u32 to, Vector v);
u32 funnel_shift(u32 low, u32 high, u32 bits);

// ---- device/ptx/number.h ----

#define READ_ONLY static const MAYBE_UNUSED

u32 f32_bits(float x);
float f32_from_bits(u32 bits);
u64 f64_bits(double x);
double f64_from_bits(u64 bits);
u32 pack_bf16(float low, float high);
u32 pack_f16(float low, float high);
u32 saturated_pair(float x, int dtype);
float f16_value(u32 bits);
u32 pack_e4m3(float low, float high);
u32 pack_e5m2(float low, float high);
int f32_to_s32(float x);
int f64_to_s32(double x);
float f64_to_f32_toward_zero(double x);
u32 tf32_bits(u32 bits);
float f32_fma(float a, float b, float c);
u32 pair_fma(u32 a, u32 b, u32 c, int dtype);
#define pair_product(a, b, dtype) pair_fma(a, b, 0x80008000, dtype)
#define mask_and_set(x, mask, bits) (((x) & (mask)) | (bits))
float f32_abs(float x);
float f32_sqrt(float x);
float f32_rsqrt(float x);
float f32_min(float a, float b);
float f32_max(float a, float b);
float approx_exp2(float x);
float approx_reciprocal(float x);
float approx_log2(float x);
float approx_sqrt(float x);
float approx_rsqrt(float x);
float approx_divide(float a, float b);

#ifdef EMULATED_CAPABILITY
double exp(double), log(double), sqrt(double), fabs(double), fma(double, double, double);
#endif

// ---- device/ptx/copy.h ----

void copy_async(u32 to, const char *from, int bytes, int valid);
void copy_async_commit(void);
void copy_async_wait(int pending);

// ---- device/ptx/warp.h ----

void *shared_pointer(void); // what `extern __shared__` would name
u32 shared_address(const void *pointer);
void load_matrices(u32 *words, u32 row, int count, int transposed);
void mma_sync(void *sums, const u32 *a, const u32 *b, int a_dtype, int b_dtype);
void mma_f64(double *sums, const double *a, double b);

#define shared_load_alone(from) f32_from_bits((u32)shared_load(from, 4))
#define SHORT_FP8_SUMS (EMULATED_CAPABILITY == 89)
#define settled(value) (value)
#define settled_here(value) (value)
#define settled_wide(value) (value)
#define await_mma_f64(sums) ((void)(sums))
#define mma_of(p, sums, a, b) mma_sync(sums, a, b, p##A_DTYPE, p##B_DTYPE)
#define mma_f32(...) mma_of(, __VA_ARGS__)
#define mma_halves(sums, a, b, dtype) mma_sync(sums, a, b, dtype, dtype)
#define mma_s32 mma_f32

// ---- device/ptx/hopper.h ----

int elect_one(void);
void sync_cluster(void);
void sync_cluster_relaxed(void);

void barrier_init(u32 barrier, u32 arrivals);
void fence_barrier_init(void);
void barrier_arrive(u32 barrier);
void barrier_arrive_at(u32 barrier, u32 rank);
void barrier_arrive_expect(u32 barrier, u32 bytes);
void send_word(u32 to, u32 word, u32 barrier, u32 rank);
void barrier_wait(u32 barrier, u32 parity);

void fence_async_proxy(void);
void tma_prefetch_map(const TensorMap *map);
void tma_prefetch(const TensorMap *map, int inner, int outer, const int *batch, u64 policy);
void tma_load(u32 to, const TensorMap *map, int inner, int outer, const int *batch, u32 barrier,
              u64 policy);
void tma_multicast(u32 to, const TensorMap *map, int inner, int outer, const int *batch,
                   u32 barrier, u64 policy, u32 ranks);
void tma_prefetch_bytes(const char *from, u32 bytes, u64 policy);
void tma_load_bytes(u32 to, const char *from, u32 bytes, u32 barrier, u64 policy);
void tma_store(const TensorMap *map, int inner, int outer, const int *batch, u32 from, u64 policy);
void tma_store_commit(void);
void tma_store_wait(int pending);

void store_matrices(u32 row, const u32 *pairs, int count, int transposed);

void give_up_registers(int keep);
void take_registers(int total);

typedef struct {
    int n;
    int a_dtype;
    int b_dtype;
    int a_mn_major;
    int b_mn_major;
} WgmmaShape;

void wgmma_fence(void);
// A is in `registers`, or if those are NULL, where its descriptor says.
void wgmma_start(void *acc, const u32 *registers, u64 a, u64 b, int accumulate,
                 const WgmmaShape *shape);
#define WGMMA_NEEDS_ZEROS 0
void wgmma_commit(void);
void wgmma_wait(int pending);

// `p` is the prefix of a micro-kernel's names, or nothing.
#define WGMMA_SHAPE(p, a_mn_major) \
    (&(const WgmmaShape){p##MMA_N, p##A_DTYPE, p##B_DTYPE, a_mn_major, p##B_MN_MAJOR})
#define wgmma_of(p, acc, a, b, accumulate) \
    wgmma_start(acc, 0, a, b, accumulate, WGMMA_SHAPE(p, p##A_MN_MAJOR))
#define wgmma_from_registers_of(p, acc, a, b, accumulate) \
    wgmma_start(acc, a, 0, b, accumulate, WGMMA_SHAPE(p, 0))
#define wgmma(acc, a, b, accumulate)                                                             \
    (LIMBS ? wgmma_start(acc, 0, a, b, accumulate, &(const WgmmaShape){MMA_N, BF16, BF16, 0, 0}) \
           : wgmma_of(, acc, a, b, accumulate))
#define wgmma_from_registers(...) wgmma_from_registers_of(, __VA_ARGS__)
#define wgmma_pin(acc) ((void)(acc))

#pragma GCC visibility pop

#endif
