// Shares a tile among warps, and counts the registers that they need.
#include "plan/micro.h"

enum {
    SCHEDULERS = 4,            // of an SM
    SCHEDULER_REGISTERS = 512, // for each lane, to share among its warps
    REGISTER_STEP = 8
};

int micro_column_step(const Micro *micro) {
    return micro->b_mn_major && DTYPES[micro->b_dtype].size == 1 ? VECTOR_BYTES : BLOCK_N;
}

bool micro_is_whole(const Micro *micro) {
    return micro->tile_m % (micro->warps_m * BLOCK_M) == 0 &&
           micro->tile_n % (micro->warps_n * micro_column_step(micro)) == 0;
}

int micro_sum_registers(const Micro *micro) {
    const int words = DTYPES[DTYPES[micro->a_dtype].accumulator].size / 4;
    return micro->tile_m * micro->tile_n * micro->sets * words / (micro_warps(micro) * WARP_SIZE);
}

int micro_fragment_registers(const Micro *micro) {
    const int bands = micro->tile_m / micro->warps_m / BLOCK_M;
    const int blocks = micro->tile_n / micro->warps_n / BLOCK_N * micro->sets;
    return 4 * bands + 2 * blocks;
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
        if (least == 0 || micro_fragment_registers(&grid) < least) {
            least = micro_fragment_registers(&grid);
            *micro = grid;
        }
    }
    return least > 0;
}

void micro_choose_warps(Micro *micro, int other_registers) {
    // Few warps read the least, but each scheduler should have one, and all the same number.
    static const int COUNTS[] = {4, 8, 12, 16, 6, 2, 3, 5, 7, 9, 10, 14, 15, 1};
    Micro grid = *micro;
    int least = INT32_MAX;
    for (size_t i = 0; i < sizeof COUNTS / sizeof COUNTS[0] && least > 0; i++) {
        if (!micro_arrange(&grid, COUNTS[i]))
            continue;
        const int needed =
            micro_sum_registers(&grid) + 2 * micro_fragment_registers(&grid) + other_registers;
        const int lacking = needed - registers_for_warps(COUNTS[i]);
        if (lacking < least) {
            least = lacking;
            *micro = grid;
        }
    }
}
