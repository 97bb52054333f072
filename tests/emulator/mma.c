// mma.sync. Lane 4g + t holds sum i in row g + 8 (i / 2) and column 2t + i % 2.
#include <math.h>

#include "machine.h"

enum { MMA_M = 16, MMA_N = 8, MMA_K_BYTES = 32, F64_K = 4, WORD_BYTES = 4 };

typedef struct {
    void *sums;
    const void *a;
    const void *b;
    int a_dtype;
    int b_dtype;
} Mma;

// Register j of A is row g + 8 (j % 2), from byte 4t + 16 (j / 2) of K on. Register j of B is
// column g, from byte 4t + 16j on.
static void read_fragments(void *const operands[WARP_SIZE], int size, float a[][MMA_M],
                           float b[][MMA_N]) {
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const Mma *mma = operands[lane];
        for (int byte = 0; byte < 4 * WORD_BYTES; byte += size) {
            const int j = byte / WORD_BYTES;
            const int first = lane % 4 * WORD_BYTES + byte % WORD_BYTES;
            a[(first + j / 2 * CHUNK_BYTES) / size][lane / 4 + j % 2 * 8] =
                tensor_core_value(mma->a_dtype, (const unsigned char *)mma->a + byte);
            if (j < 2)
                b[(first + j * CHUNK_BYTES) / size][lane / 4] =
                    tensor_core_value(mma->b_dtype, (const unsigned char *)mma->b + byte);
        }
    }
}

static void execute_mma(void *const operands[WARP_SIZE]) {
    const int dtype = ((const Mma *)operands[0])->a_dtype;
    const int size = tensor_core_bytes(dtype);
    float a[MMA_K_BYTES][MMA_M];
    float b[MMA_K_BYTES][MMA_N];
    float products[MMA_M][MMA_N] = {{0}}; // exact for s8
    read_fragments(operands, size, a, b);
    for (int k = 0; k < MMA_K_BYTES / size; k++)
        for (int row = 0; row < MMA_M; row++)
            for (int column = 0; column < MMA_N; column++)
                products[row][column] += a[k][row] * b[k][column];
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        void *sums = ((Mma *)operands[lane])->sums;
        for (int i = 0; i < 4; i++) {
            const float product = products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
            if (dtype == S8)
                ((u32 *)sums)[i] += (u32)(int)product;
            else
                ((float *)sums)[i] += product;
        }
    }
}

void mma_sync(void *sums, const u32 *a, const u32 *b, int a_dtype, int b_dtype) {
    tensor_core_check_dtypes("mma.sync", a_dtype, b_dtype);
    if (is_fp8(a_dtype))
        require_capability(89, "mma.sync on fp8");
    warp_collective("mma_sync", execute_mma, &(Mma){sums, a, b, a_dtype, b_dtype});
}

// Lane 4g + t holds element t of A's rows g and g + 8, and of B's column g.
static void execute_mma_f64(void *const operands[WARP_SIZE]) {
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        double *sums = ((Mma *)operands[lane])->sums;
        for (int i = 0; i < 4; i++) {
            for (int k = 0; k < F64_K; k++) {
                const double *a = ((const Mma *)operands[lane / 4 * 4 + k])->a;
                const double *b = ((const Mma *)operands[(lane % 4 * 2 + i % 2) * 4 + k])->b;
                sums[i] = fma(a[i / 2], *b, sums[i]);
            }
        }
    }
}

void mma_f64(double *sums, const double *a, double b) {
    warp_collective("mma_f64", execute_mma_f64, &(Mma){sums, a, &b, F64, F64});
}
