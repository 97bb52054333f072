// Widens a chunk's share of the update's two factors, and multiplies them with the register kernel.
#include "cpu/update.h"

enum { SLICE_RANK = 64 };

static int64_t row_length(const Plan *plan) {
    return round_up(plan->chunk_cols, plan->kernels->lanes);
}

float *update_place(const Plan *plan, Arena *arena) {
    return arena_take(arena, (plan->chunk_rows + row_length(plan)) * SLICE_RANK, sizeof(float));
}

void update_add(const Plan *plan, float *scratch, const Block *block, const Block *chunk,
                Matrix sums) {
    const Call *call = &plan->problem->call;
    Matrix factors[2];
    for (int side = 0; side < 2; side++) {
        const View *view = call_extra(call, TENSOR_A_UPDATE + (side ^ plan->transposed));
        factors[side] = entry_matrix(call, view, view->info.dtype, block->entry);
    }
    float *b = scratch + plan->chunk_rows * SLICE_RANK;
    for (int64_t k = 0; k < call->rank; k += SLICE_RANK) {
        const int64_t depth = min64(SLICE_RANK, call->rank - k);
        const Matrix rows = matrix_from(factors[0], block->row + chunk->row, k);
        const Matrix columns =
            matrix_transposed(matrix_from(factors[1], block->col + chunk->col, k));
        plan->kernels->load(scratch, SLICE_RANK, &rows, chunk->rows, depth);
        plan->kernels->load(b, row_length(plan), &columns, depth, chunk->cols);
        plan->kernels->multiply(&(Product){
            .rows = chunk->rows,
            .cols = chunk->cols,
            .depth = depth,
            .a = scratch,
            .a_row = SLICE_RANK,
            .a_step = 1,
            .b = b,
            .b_panel = plan->kernels->tile_cols,
            .b_step = row_length(plan),
            .b_dtype = TW_F32,
            .c = sums.data,
            .c_row = sums.row,
            .add = true,
            .upcoming = &(Upcoming){0},
        });
    }
}
