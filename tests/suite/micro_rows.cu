// Chains two products through registers, and calls what a header with whole rows offers. With
// WGMMA, which is defined before this, it also fetches, fills and stores tiles in each way.
#include "first.h"
#include "second.h"

#if WGMMA
typedef first_tensor_map Map;
#else
typedef struct {
    const first_element *data;
    long long ld;
} Map;
#endif

// Shared memory starts with one tile each of A, B and the second B.
enum { B_AT = first_A_BYTES, B2_AT = first_SHARED_BYTES, ROOM_AT = B2_AT + second_B_BYTES };

extern "C" __global__ void __launch_bounds__(first_THREADS)
    chained(const __grid_constant__ Map a, const __grid_constant__ Map b,
            const __grid_constant__ Map b2, const __grid_constant__ Map rounded,
            first_element *elements, first_accum *statistics, second_accum *result, int *facts,
            int rows, int columns, int ld) {
    extern __shared__ __align__(first_ALIGNMENT) char shared[];
    const int t = threadIdx.x;
    first_accum acc[first_ACCUMULATORS] = {0};
    second_accum sums[second_ACCUMULATORS] = {0};
#if WGMMA
    first_mbarrier *full = (first_mbarrier *)(shared + ROOM_AT + first_STORE_BYTES);
    if (t == 0) {
        first_mbarrier_init(full, 1);
        first_mbarrier_expect(full, ROOM_AT);
        first_fetch_a(shared, &a, 0, 0, 0, full, 0);
        first_fetch_b(shared + B_AT, &b, 0, 0, 0, full, 0);
        second_fetch_b(shared + B2_AT, &b2, 0, 0, 0, full, 0);
        const int told[] = {first_A_BOX_WIDTH,  first_A_BOX_HEIGHT, first_MAP_TYPE,
                            first_MAP_SWIZZLE,  first_B_BOX_WIDTH,  first_B_BOX_HEIGHT,
                            first_MAP_TYPE,     first_MAP_SWIZZLE,  first_C_BOX_WIDTH,
                            first_C_BOX_HEIGHT, first_C_MAP_TYPE,   first_C_MAP_SWIZZLE};
        for (int i = 0; i < 12; i++)
            facts[i] = told[i];
    }
    __syncthreads();
    first_mbarrier_wait(full, 0);
    // The same elements of A and B are overwritten by hand as the test overwrites in its own.
    for (int i = t; i < first_TILE_K; i += first_THREADS) {
        ((first_element *)shared)[first_a_index(i * 7 % rows, i)] = 0;
        ((first_element *)(shared + B_AT))[first_b_index(i * 3 % first_TILE_K, i % columns)] = 0;
    }
    first_fence_async_proxy();
    __syncthreads();
    first_multiply_start(acc, shared, shared + B_AT, 1, t);
    first_multiply_start(acc, shared, shared + B_AT, 0, t);
    first_multiply_wait(acc, 0);
    // Twice, since a store must wait for its slots.
    first_store_start(&rounded, 0, 0, 0, acc, shared + ROOM_AT, t);
    first_store_start(&rounded, 0, 0, 0, acc, shared + ROOM_AT, t);
    first_store_wait();
#else
    const int depth = first_TILE_K;
    first_copy_a(shared, first_SWIZZLED, a.data, a.ld, rows, depth, t);
    first_copy_b(shared + B_AT, first_SWIZZLED, b.data, b.ld, depth, columns, t);
    second_copy_b(shared + B2_AT, second_SWIZZLED, b2.data, b2.ld, columns, second_TILE_N, t);
    first_copy_commit();
    first_copy_wait(0);
    __syncthreads();
    first_multiply(acc, shared, first_SWIZZLED, shared + B_AT, first_SWIZZLED, 0, t);
#endif
    first_store_elements(elements, ld, 1, rows, columns, acc, t);

    first_accum largest[first_ROWS];
    first_accum total[first_ROWS];
    first_row_max(largest, acc, t);
    first_row_sum(total, acc, t);
#pragma unroll
    for (int i = 0; i < first_ACCUMULATORS; i++) {
        int *place = facts + 12 + 2 * (t * first_ACCUMULATORS + i);
        place[0] = first_acc_row(i, t);
        place[1] = first_acc_column(i, t);
        first_accum *both = statistics + 2 * (place[0] * first_TILE_N + place[1]);
        both[0] = largest[first_row_of(i)];
        both[1] = total[first_row_of(i)];
    }

#if HELD
    unsigned held[second_A_REGISTERS];
    second_pack_a(held, acc, t);
#if WGMMA
    second_multiply_registers_start(sums, held, shared + B2_AT, 0);
    second_multiply_registers_start(sums, held, shared + B2_AT, 1);
    second_multiply_wait(sums, 0);
#else
    second_multiply_registers(sums, held, shared + B2_AT, second_SWIZZLED, 0, t);
    second_multiply_registers(sums, held, shared + B2_AT, second_SWIZZLED, 1, t);
#endif
#endif
    second_store(result, second_TILE_N, 1, rows, second_TILE_N, sums, t);
}
