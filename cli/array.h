// An array in host memory, with no gaps between its elements.
#ifndef TW_CLI_ARRAY_H
#define TW_CLI_ARRAY_H

#include "cli/number.h"

enum { MAX_RANK = 32 };

typedef struct {
    tw_dtype dtype;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; // in elements
    int64_t count;
    char *data; // NULL until it is allocated
} Array;

typedef enum {
    ORDER_ROWS,       // C's
    ORDER_COLUMNS,    // Fortran's
    ORDER_TRANSPOSED, // C's, but for the last two dimensions
} Order;

// Fills in the strides and the count from the shape. False if the size is beyond any memory.
bool array_lay_out(Array *array, Order order);

size_t array_bytes(const Array *array);
tw_status array_allocate(Array *array, tw_error *error);

// As array_allocate, with every byte set to `byte`.
tw_status array_allocate_filled(Array *array, int byte, tw_error *error);
void array_free(Array *array);

// `offset` is in elements.
double array_get(const Array *array, int64_t offset);
void array_set(Array *array, int64_t offset, double value);

// Rounds every element to `dtype`.
tw_status array_convert(Array *array, tw_dtype dtype, tw_error *error);

#endif
