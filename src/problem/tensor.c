// Checks one tensor, and words its parts for messages.
#include "problem/tensor.h"

#include "base/error.h"
#include "device/packed/brick.h"

#include <inttypes.h>
#include <stdio.h>

enum { SIZE_TEXT_ROOM = 32 }; // for one size, its separator, and the end of the list

Phrase phrase_shape(const int64_t *shape, int rank) {
    Phrase phrase = {"("};
    size_t used = 1;
    int shown = 0;
    for (; shown < rank && used + SIZE_TEXT_ROOM < PHRASE_SIZE; shown++) {
        used += (size_t)snprintf(phrase.text + used, PHRASE_SIZE - used, "%s%" PRId64,
                                 shown > 0 ? ", " : "", shape[shown]);
    }
    const char *end = rank == 1 ? ",)" : ")";
    (void)snprintf(phrase.text + used, PHRASE_SIZE - used, "%s", shown < rank ? ", ...)" : end);
    return phrase;
}

Phrase phrase_device(int device) {
    Phrase phrase = {"cpu"};
    if (device != TW_CPU)
        (void)snprintf(phrase.text, PHRASE_SIZE, "cuda:%" PRId64, (int64_t)device - TW_CUDA(0));
    return phrase;
}

// Adds the bytes that one dimension reaches to *below or *above. False if that is too many.
static bool add_reach(int64_t size, int64_t stride, int64_t element, int64_t *below,
                      int64_t *above) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(size - 1, stride, &reach) ||
        __builtin_mul_overflow(reach, element, &reach) || reach > MAX_TENSOR_BYTES ||
        reach < -MAX_TENSOR_BYTES)
        return false;
    if (reach < 0)
        *below -= reach;
    else
        *above += reach;
    return *below + *above <= MAX_TENSOR_BYTES;
}

static tw_status measure(const tw_tensor *tensor, const char *name, Extent *extent,
                         tw_error *error) {
    int64_t element = dtype_size(tensor->dtype);
    int64_t bytes = element;
    bool empty = false;
    for (int i = 0; i < tensor->rank; i++) {
        int64_t size = tensor->shape[i];
        empty |= size == 0;
        if (size < 0)
            return FAIL(error, TW_ERROR_VALUE, "'%s' has a negative size in its shape %s", name,
                        phrase_shape(tensor->shape, tensor->rank).text);
        if (size > 0 && (__builtin_mul_overflow(bytes, size, &bytes) || bytes > MAX_TENSOR_BYTES))
            return FAIL(error, TW_ERROR_VALUE, "'%s' is too large: its shape is %s", name,
                        phrase_shape(tensor->shape, tensor->rank).text);
    }

    int64_t below = 0;
    int64_t above = tensor->strides ? element : bytes;
    for (int i = 0; i < tensor->rank && tensor->strides && !empty; i++) {
        if (!add_reach(tensor->shape[i], tensor->strides[i], element, &below, &above))
            return FAIL(error, TW_ERROR_VALUE, "'%s' spans too much memory: its strides are %s",
                        name, phrase_shape(tensor->strides, tensor->rank).text);
    }
    uintptr_t data = (uintptr_t)tensor->data;
    extent->start = data - (uintptr_t)below;
    extent->end = empty ? data : data + (uintptr_t)above;
    return TW_OK;
}

tw_status tensor_check(const tw_tensor *tensor, const char *name, Extent *extent, tw_error *error) {
    int dtype = (int)tensor->dtype;
    if (dtype >= CODING_MARK)
        return FAIL(error, TW_ERROR_TYPE, "'%s' is a packed weight, which only a B can be", name);
    if (dtype <= TW_DTYPE_DEFAULT || dtype >= DTYPE_COUNT)
        return FAIL(error, TW_ERROR_TYPE, "'%s' has no valid dtype (its code is %d)", name, dtype);
    if (tensor->rank < 0 || tensor->rank > MAX_RANK)
        return FAIL(error, TW_ERROR_VALUE, "'%s' has rank %d; a rank is 0 to %d", name,
                    tensor->rank, MAX_RANK);
    if (tensor->rank > 0 && !tensor->shape)
        return FAIL(error, TW_ERROR_VALUE, "'%s' has rank %d, but its shape is NULL", name,
                    tensor->rank);
    return measure(tensor, name, extent, error);
}

tw_status tensor_check_data(const tw_tensor *tensor, const char *name, Extent extent,
                            tw_error *error) {
    if (extent_is_empty(extent))
        return TW_OK;
    const DtypeInfo *dtype = &DTYPES[tensor->dtype];
    if (!tensor->data)
        return FAIL(error, TW_ERROR_VALUE, "'%s' is not empty, but its data is NULL", name);
    if ((uintptr_t)tensor->data & (uintptr_t)(dtype_size(tensor->dtype) - 1))
        return FAIL(error, TW_ERROR_VALUE, "'%s' is %s, so its data must be aligned to %d bytes",
                    name, dtype->name, dtype_size(tensor->dtype));
    if (extent.start > extent.end)
        return FAIL(error, TW_ERROR_VALUE, "'%s' reaches outside the address space", name);
    return TW_OK;
}

bool tensor_shapes_are_equal(const tw_tensor *a, const tw_tensor *b) {
    bool are_equal = a->rank == b->rank;
    for (int i = 0; are_equal && i < a->rank; i++)
        are_equal = a->shape[i] == b->shape[i];
    return are_equal;
}

Phrase phrase_dtypes(bool (*is_listed)(tw_dtype)) {
    Phrase phrase;
    int last = DTYPE_COUNT - 1;
    while (!is_listed(last))
        last--;
    for (int dtype = TW_F64, used = 0; dtype <= last; dtype++)
        if (is_listed(dtype))
            used += snprintf(phrase.text + used, PHRASE_SIZE - (size_t)used, "%s%s",
                             used == 0       ? ""
                             : dtype == last ? " or "
                                             : ", ",
                             DTYPES[dtype].name);
    return phrase;
}
