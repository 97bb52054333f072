// Prepares the factors of a product with packed weights, and corrects its sums.
#include "cpu/bricks.h"

#include <math.h>
#include <string.h>

Bricks bricks_from(const Plan *plan, int set, int64_t entry, int64_t col, int64_t k) {
    const View *view = plan->b.views[set];
    return (Bricks){coding_from(plan->coding),
                    entry_matrix(&plan->problem->call, view, TW_U8, entry).data, view->row, col, k};
}

void bricks_arrange_a(const Plan *plan, Product *product) {
    uint8_t order[BRICK_K];
    for (int place = 0; place < BRICK_K; place++)
        order[place] = (uint8_t)brick_order(coding_from(plan->coding), place);
    for (int64_t i = 0; i < product->rows; i++) {
        for (int64_t k = 0; k < product->depth; k += BRICK_K) {
            float *run = (float *)product->a + i * product->a_row + k;
            float given[BRICK_K] = {0};
            memcpy(given, run, (size_t)min64(BRICK_K, product->depth - k) * sizeof *run);
            for (int place = 0; place < BRICK_K; place++)
                run[place] = given[order[place]];
        }
    }
    // The kernel for a few rows multiplies all that it could have.
    for (int64_t i = product->rows; plan->along_k && i > 1 && i < MOST_BRICK_ROWS; i++)
        memset((float *)product->a + i * product->a_row, 0, (size_t)product->a_row * sizeof(float));
    product->depth = round_up(product->depth, BRICK_K);
}

void bricks_make_panels(const Plan *plan, float *to, int64_t width, Bricks from,
                        const Product *product, float *spare) {
    for (int64_t col = 0; col < product->cols; col += width) {
        const int64_t cols = min64(width, product->cols - col);
        for (int64_t k = 0; k < product->depth; k += BRICK_K) {
            const Bricks part = {from.coding, from.data, from.course, from.col + col, from.k + k};
            plan->kernels->unpack(spare, BRICK_K, &part, cols, BRICK_K);
            plan->kernels->load(to + col * product->depth + k * width, width,
                                &(Matrix){(char *)spare, 1, BRICK_K, TW_F32}, BRICK_K, cols);
        }
    }
}

void bricks_drop_columns(const Bricks *bricks, const Product *product) {
    for (int64_t j = 0; j < product->cols; j++) {
        const int64_t col = bricks->col + j;
        const int lift = column_lift(bricks, col);
        if (lift == 0)
            continue;
        const float drop =
            column_exponent(bricks, col) == EXPONENT_NOT_FINITE ? NAN : ldexpf(1, -lift);
        for (int64_t i = 0; i < product->rows; i++)
            ((float *)product->c)[i * product->c_row + j] *= drop;
    }
}
