// Makes up packed weights. Random bytes would not do, since a column's exponent must be true.
#include "tune/bricks.h"

#include "problem/packed.h"
#include "tune/uniform.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMNS = MADE_COURSES * BRICK_N };

// Where the coding fixes the zero point, that is it.
static int zero_of(Coding coding) {
    return coding.zero_dtype ? (coding.format == CODES_U4) * 8 : coding.zero - code_bias(coding);
}

static void store_code(Coding coding, double uniform, bool for_checking, char *to) {
    const int top = code_bits(coding) == 4 ? 16 : 256;
    const double near_zero = zero_of(coding) + floor(5 * uniform) - 2;
    if (coding.format == CODES_E4M3)
        dtype_store(TW_E4M3, to, for_checking ? near_zero : 4 * uniform - 2);
    else if (coding.format == CODES_E2M1 || !for_checking)
        *to = (char)(int)(top * uniform);
    else
        dtype_store(codes_dtype(coding), to, fmin(near_zero, top - 1));
}

// An element depends only on the sum of its row and its column, so each part is one short line.
bool bricks_make(Coding coding, int64_t k, double size, bool for_checking, uint64_t seed,
                 char *to) {
    const int64_t count = k + COLUMNS;
    const int scale_size = dtype_size(coding.scale_dtype);
    char *codes = malloc((size_t)count);
    char *scales = malloc((size_t)(count * scale_size));
    char zero[sizeof(float)];
    for (int64_t i = 0; codes && scales && i < count; i++) {
        const double uniform = uniform_at(i, 2 * seed + 1);
        store_code(coding, uniform_at(i, 2 * seed), for_checking, codes + i);
        dtype_store(coding.scale_dtype, scales + i * scale_size,
                    size * exp2(for_checking ? floor(3 * uniform) - 1 : 2 * uniform - 1));
    }
    if (coding.zero_dtype)
        dtype_store(coding.zero_dtype, zero, zero_of(coding));
    const PackJob job = {
        coding,
        1,
        k,
        COLUMNS,
        to,
        {{codes, 0, 1, 1, 0, codes_dtype(coding), 0, 0},
         {scales, 0, scale_size, scale_size, 0, coding.scale_dtype, coding.k_shift, coding.n_shift},
         {coding.zero_dtype ? zero : NULL, 0, 0, 0, zero_of(coding), coding.zero_dtype, 0, 0}},
        NULL};
    memset(to, 0, (size_t)job_bytes(&job));
    for (int i = 0; codes && scales && i < COLUMNS; i++)
        pack_column(&job, i);
    const bool had_memory = codes && scales;
    free(codes);
    free(scales);
    return had_memory;
}
