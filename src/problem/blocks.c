// Works out the blocks from a scale's shape, or checks those that the caller states.
#include "problem/blocks.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { USUAL_SHIFT = 7 };

// One of the two dimensions of a factor's matrix, and of its scale's.
typedef struct {
    int64_t size;
    int64_t count;  // The scale's blocks along it.
    int64_t stated; // The side that the caller gave them, or 0.
    int least;      // The least shift, which is 0 unless this is K.
} Side;

// The shift of the blocks, or -1 if there is none that gives their count.
static int find_shift(Side side) {
    for (int shift = side.least; shift <= WHOLE_SHIFT; shift++) {
        const bool is_allowed = side.stated > 0
                                    ? side.stated == (int64_t)1 << shift
                                    : side.count > 1 || side.size <= 1 || shift == WHOLE_SHIFT;
        if (is_allowed && block_count_of(side.size, shift) == side.count)
            return shift;
    }
    return -1;
}

// Says which counts would fit along a side, from the most down.
static Phrase phrase_counts(Side side) {
    Phrase phrase = {"0"};
    int used = 0;
    int64_t count = side.size > 0 ? INT64_MAX : 0;
    for (int shift = side.least; count > 1 && shift <= WHOLE_SHIFT && used < PHRASE_SIZE / 2;
         shift++) {
        count = block_count_of(side.size, shift);
        used += snprintf(phrase.text + used, PHRASE_SIZE - (size_t)used, "%s%" PRId64,
                         used == 0   ? ""
                         : count > 1 ? ", "
                                     : " or ",
                         count);
    }
    return phrase;
}

// `sides` are in the order of the factor's last dimensions, of which there are `count`.
static tw_status refuse_shape(const Blocked *b, const Side *sides, int count, tw_error *error) {
    const tw_tensor *tensor = b->factor;
    int64_t shape[MAX_RANK];
    int64_t blocks[2];
    memcpy(shape, tensor->shape, (size_t)tensor->rank * sizeof *shape);
    for (int i = 0; i < count; i++) {
        const bool is_by_line =
            sides[i].least == 0 && (b->is_a || b->least_k_shift == LEAST_RUN_SHIFT);
        blocks[i] = sides[i].stated > 0 ? sides[i].stated : is_by_line ? 1 : 1 << USUAL_SHIFT;
        shape[tensor->rank - count + i] = ceil_div(sides[i].size, blocks[i]);
    }
    return FAIL(error, TW_ERROR_VALUE,
                "'%s' has shape %s, which does not fit '%s', of shape %s. Blocks of %s need the "
                "shape %s. Other blocks are powers of two, and %" PRId64
                " or more along K, which gives %s "
                "of them%s%s",
                b->scale_name, phrase_shape(b->scale->shape, b->scale->rank).text, b->name,
                phrase_shape(tensor->shape, tensor->rank).text, phrase_shape(blocks, count).text,
                phrase_shape(shape, tensor->rank).text, INT64_C(1) << b->least_k_shift,
                phrase_counts(sides[0]).text, count > 1 ? ", by " : "",
                count > 1 ? phrase_counts(sides[1]).text : "");
}

static tw_status check_stated(const Blocked *b, tw_error *error) {
    for (int i = 0; i < 2; i++) {
        const int64_t side = b->stated[i];
        const int64_t least = i == b->is_a ? 1 << b->least_k_shift : 1;
        if (side != 0 &&
            (side < least || side > (int64_t)1 << WHOLE_SHIFT || (side & (side - 1)) != 0))
            return FAIL(error, TW_ERROR_VALUE,
                        "'%s' is %s, but a block's sides are powers of two, and %d or more along K",
                        b->stated_name, phrase_shape(b->stated, 2).text, 1 << b->least_k_shift);
    }
    return TW_OK;
}

static bool batch_fits(const tw_tensor *scale, const tw_tensor *factor) {
    bool fits = scale->rank == factor->rank;
    for (int i = 0; fits && i < factor->rank - 2; i++)
        fits = scale->shape[i] == factor->shape[i] || scale->shape[i] == 1;
    return fits;
}

tw_status blocks_find(const Blocked *b, int shifts[2], tw_error *error) {
    TRY(check_stated(b, error));
    const int count = b->factor->rank > 1 ? 2 : 1;
    const bool has_rank = batch_fits(b->scale, b->factor);
    bool fits = has_rank;
    Side sides[2];
    for (int i = 0; i < count; i++) {
        const int place = count == 1 ? b->is_a : i;
        const int dimension = b->factor->rank - count + i;
        sides[i] = (Side){b->factor->shape[dimension], has_rank ? b->scale->shape[dimension] : 0,
                          b->stated[place], place == b->is_a ? b->least_k_shift : 0};
        shifts[place] = find_shift(sides[i]);
        fits &= shifts[place] >= 0;
    }
    return fits ? TW_OK : refuse_shape(b, sides, count, error);
}

tw_status scale_check_dtype(const tw_tensor *scale, const char *name, tw_error *error) {
    if (dtype_is_integer(scale->dtype))
        return FAIL(error, TW_ERROR_TYPE,
                    "'%s' is %s, but a scale has a float dtype, such as f32, or is e8m0", name,
                    DTYPES[scale->dtype].name);
    return TW_OK;
}
