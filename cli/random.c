// Seeded random numbers, and arrays of them.
#include "cli/random.h"

#include <math.h>
#include <string.h>

// Knuth's 64-bit congruential generator, whose weak low bits are mixed with its high ones.
uint64_t random_bits(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return *state ^ (*state >> 32);
}

double random_uniform(uint64_t *state) {
    return ldexp((double)(random_bits(state) >> 11), -53);
}

static double random_value(tw_dtype dtype, uint64_t *state) {
    if (NUMBER_TYPES[dtype].least == 0)
        return floor(random_uniform(state) * (NUMBER_TYPES[dtype].largest + 1));
    if (number_is_integer(dtype))
        return (int8_t)random_bits(state);
    double radius = sqrt(-2 * log(1 - random_uniform(state)));
    return radius * cos(2 * M_PI * random_uniform(state));
}

// Drawing from a palette of encoded values is many times faster than encoding each element.
void random_fill(Array *array, uint64_t *state) {
    enum { PALETTE_SIZE = 4096 };
    const DtypeInfo *type = &NUMBER_TYPES[array->dtype];
    char palette[PALETTE_SIZE][sizeof(double)];
    for (int i = 0; i < PALETTE_SIZE; i += 2) {
        // In opposite pairs, so that the mean is 0, or the middle of an unsigned integer's range.
        double value = random_value(array->dtype, state);
        number_store(array->dtype, palette[i], value);
        number_store(array->dtype, palette[i + 1],
                     type->least == 0 ? type->largest - value : -value);
    }
    size_t size = (size_t)number_size(array->dtype);
    for (int64_t i = 0; i < array->count; i++)
        memcpy(array->data + (size_t)i * size, palette[random_bits(state) % PALETTE_SIZE], size);
}

void random_fill_scales(Array *array, uint64_t *state) {
    for (int64_t i = 0; i < array->count; i++)
        array_set(array, i, exp2(3 * random_uniform(state) - 2));
}
