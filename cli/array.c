// Lays out, allocates and converts arrays.
#include "cli/array.h"

#include "cli/status.h"

#include <stdlib.h>
#include <string.h>

// As the GPU's allocator gives, so that any promise of alignment that the strides keep is kept.
enum { ALIGNMENT = 256 };
static const int64_t MAX_ELEMENTS = INT64_C(1) << 56;

static int nth_innermost(int nth, int rank, Order order) {
    if (order == ORDER_COLUMNS)
        return nth;
    if (order == ORDER_TRANSPOSED && nth < 2)
        return rank - 2 + nth;
    return rank - 1 - nth;
}

bool array_lay_out(Array *array, Order order) {
    int64_t stride = 1;
    bool empty = false;
    for (int nth = 0; nth < array->rank; nth++) {
        int dimension = nth_innermost(nth, array->rank, order);
        int64_t size = array->shape[dimension];
        array->strides[dimension] = stride;
        if (size > MAX_ELEMENTS / stride)
            return false;
        if (size == 0)
            empty = true;
        else
            stride *= size;
    }
    array->count = empty ? 0 : stride;
    return true;
}

size_t array_bytes(const Array *array) {
    return (size_t)array->count * (size_t)number_size(array->dtype);
}

tw_status array_allocate(Array *array, tw_error *error) {
    size_t bytes = array_bytes(array);
    array->data = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
    if (!array->data)
        return FAIL(error, TW_ERROR_MEMORY, "out of memory for an array of %zu bytes", bytes);
    return TW_OK;
}

tw_status array_allocate_filled(Array *array, int byte, tw_error *error) {
    TRY(array_allocate(array, error));
    memset(array->data, byte, array_bytes(array));
    return TW_OK;
}

void array_free(Array *array) {
    free(array->data);
    array->data = NULL;
}

static char *element_at(const Array *array, int64_t offset) {
    return array->data + offset * number_size(array->dtype);
}

double array_get(const Array *array, int64_t offset) {
    return number_load(array->dtype, element_at(array, offset));
}

void array_set(Array *array, int64_t offset, double value) {
    number_store(array->dtype, element_at(array, offset), value);
}

tw_status array_convert(Array *array, tw_dtype dtype, tw_error *error) {
    if (array->dtype == dtype)
        return TW_OK;
    Array converted = *array;
    converted.dtype = dtype;
    TRY(array_allocate(&converted, error));
    for (int64_t i = 0; i < array->count; i++)
        array_set(&converted, i, array_get(array, i));
    array_free(array);
    *array = converted;
    return TW_OK;
}
