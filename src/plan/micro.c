// Shares a tile among warps, and counts the registers that they need.
#include "plan/micro.h"

enum {
    SCHEDULERS = 4,            // The parts of an SM, each of which runs its own warps.
    SCHEDULER_REGISTERS = 512, // A scheduler's registers for each lane, shared among its warps.
    REGISTER_STEP = 8,         // A thread is given registers in multiples of this.
    TEMPORARIES = 32,          // The registers that micro_registers adds for awkward dtypes.
    FMA_SLICE_K = 2            // The elements of K in a slice of true f32.
};

int micro_slice_k(const Micro *micro) {
    return micro_uses_tensor_cores(micro) ? MMA_K_BYTES / dtype_size(micro->a_dtype) : FMA_SLICE_K;
}

int micro_column_step(const Micro *micro) {
    if (micro->wgmma && micro->b_mn_major)
        return BOX_SIDE;
    const bool has_bytes = (micro->b_mn_major || micro->wgmma) && dtype_size(micro->b_dtype) == 1;
    return greater(has_bytes ? VECTOR_BYTES : BLOCK_N, micro->slab_n);
}

bool micro_is_whole(const Micro *micro) {
    return micro->tile_m % (micro->warps_m * BLOCK_M) == 0 &&
           micro->tile_n % (micro->warps_n * micro_column_step(micro)) == 0 &&
           micro->warps_m % micro_issuing_warps(micro) == 0 &&
           (micro->warps_n == 1 || !micro->whole_rows);
}

int micro_sum_registers(const Micro *micro) {
    const int words = dtype_size(DTYPES[micro->a_dtype].accumulator) / 4;
    return micro->tile_m * micro->tile_n * micro->sets * words / (micro_warps(micro) * WARP_SIZE);
}

int micro_fragment_registers(const Micro *micro) {
    if (micro->wgmma)
        return 0;
    const int rows = micro->tile_m / micro->warps_m;
    const int columns = micro->tile_n / micro->warps_n * micro->sets;
    // A slice for the tensor cores is 8 words of each row and column, spread over 32 lanes. A slice
    // for FMA is 8 bytes of each of a thread's rows and columns, but few are needed at once.
    return micro_uses_tensor_cores(micro) ? (rows + columns) / 4 : rows / 8 + columns / 4;
}

int micro_registers(const Micro *micro) {
    // The instruction that loads fragments can transpose only 16-bit elements. MN-major fragments
    // of TF32 or of bytes are put together from plain loads, which takes temporaries. So do the
    // products of fp8.
    const bool gathers = (micro->a_mn_major || micro->b_mn_major) &&
                         (micro->tf32 || dtype_size(micro->a_dtype) == 1);
    const int temporaries =
        !micro->wgmma && (gathers || dtype_is_fp8(micro->a_dtype)) ? TEMPORARIES : 0;
    return micro_sum_registers(micro) + 2 * micro_fragment_registers(micro) + temporaries;
}

int micro_load_clocks(const Micro *micro) {
    const int rows = micro->tile_m / micro->warps_m;
    const int columns = micro->tile_n / micro->warps_n * micro->sets;
    if (!micro_uses_tensor_cores(micro))
        return rows / 8 * (micro->a_mn_major ? 2 : 1) + columns / 4 * (micro->b_mn_major ? 1 : 2);
    // In a clock, shared memory brings each lane a word, or only a byte if bytes must be
    // transposed.
    const int bytewise = dtype_size(micro->a_dtype) == 1 ? 4 : 1;
    return rows / 4 * (micro->a_mn_major ? bytewise : 1) +
           columns / 4 * (micro->b_mn_major ? bytewise : 1);
}

int registers_for_warps(int warps) {
    const int64_t each = SCHEDULER_REGISTERS / ceil_div(warps, SCHEDULERS);
    return (int)min64(each / REGISTER_STEP * REGISTER_STEP, MOST_REGISTERS);
}

bool micro_arrange(Micro *micro, int warps) {
    Micro grid = *micro;
    int least = 0;
    for (grid.warps_m = 1; grid.warps_m <= warps; grid.warps_m++) {
        grid.warps_n = warps / grid.warps_m;
        if (micro_warps(&grid) != warps || !micro_is_whole(&grid))
            continue;
        // Among grids that read equally much, the one that gives a warp the squarest part wins.
        const int sides = grid.tile_m / grid.warps_m + grid.tile_n / grid.warps_n * grid.sets;
        const int cost = micro_load_clocks(&grid) * 4 * LARGEST_SIDE + sides;
        if (least == 0 || cost < least) {
            least = cost;
            *micro = grid;
        }
    }
    return least > 0;
}

void micro_choose_warps(Micro *micro, int other_registers) {
    // These are in order of preference. Fewer warps read less shared memory, but each of the four
    // schedulers should have a warp, and all should have equally many.
    static const int COUNTS[] = {4, 8, 12, 16, 6, 2, 3, 5, 7, 9, 10, 14, 15, 1};
    Micro grid = *micro;
    int least = INT32_MAX;
    for (size_t i = 0; i < sizeof COUNTS / sizeof COUNTS[0] && least > 0; i++) {
        if (!micro_arrange(&grid, COUNTS[i]))
            continue;
        const int lacking =
            micro_registers(&grid) + other_registers - registers_for_warps(COUNTS[i]);
        if (lacking < least) {
            least = lacking;
            *micro = grid;
        }
    }
}
