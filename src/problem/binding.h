// The state that the steps of problem_bind share. Private to this folder.
#ifndef TW_PROBLEM_BINDING_H
#define TW_PROBLEM_BINDING_H

#include "base/error.h"
#include "problem/packed.h"
#include "problem/problem.h"

// A tensor of the call, and the view that it becomes.
typedef struct {
    const char *name;
    const tw_tensor *tensor;
    const Port *port; // NULL unless the epilogue reads or writes it
    View *view;
    Extent extent;
    bool supplied; // false for an output that is still to be allocated
    // Dimensions are taken from the last to the first.
    int dimensions_left;
    int64_t dense_stride;
} BoundTensor;

typedef struct {
    const tw_call *call;
    const Signature *signature;
    BindMode mode;
    Problem *problem;
    tw_error *error;

    // All that is read, from the factors on, and then the outputs.
    BoundTensor operands[MAX_TENSORS];
    int operand_count;
    int first_output;

    Axes result_axes; // a 1-D factor takes its axis out of every shape
    int batch_rank;
    int64_t batch[MAX_RANK]; // broadcast but not merged; outermost first

    // What the Bs, or B's parts, are bound as if they are packed.
    PackedBytes packed[1 + LATER_PARTS];

    // Descriptions of the outputs that were not supplied.
    tw_tensor wanted[MAX_OUTPUTS];
    int64_t wanted_shapes[MAX_OUTPUTS][MAX_RANK];
} Binding;

// Sets m, n, k and the batch from the factors, and their views' rows and columns.
tw_status shape_bind_factors(Binding *binding);

// Makes the groups the batch, and settles which size they cut.
tw_status shape_bind_offsets(Binding *binding, const BoundTensor *offsets);

// For `rows`, whose length becomes m, and for `out_rows`.
tw_status shape_bind_rows(const Binding *binding, BoundTensor *rows);

// The shape that something with these axes has when nothing is broadcast. Returns its rank.
int shape_of_port(const Binding *binding, const Port *port, int64_t shape[MAX_RANK]);

// Check an operand's shape against its port, and set its view's row and column.
tw_status shape_bind_input(const Binding *binding, BoundTensor *input);
tw_status shape_bind_output(const Binding *binding, BoundTensor *output);

// Takes an operand's last remaining dimension, and returns its stride.
int64_t shape_take_stride(BoundTensor *operand);

// Refuses a block with no scale, a scale for only one of two Bs, and factors that take none.
tw_status scales_check_given(const tw_call *call, tw_error *error);

// Checks a scale against factor 0, 1 or 2, and sets its view's blocks, row and column.
tw_status scales_bind(const Binding *binding, int factor, BoundTensor *scale);

// Refuses what cannot go with `b_more`.
tw_status parts_check_given(const Binding *binding);

// Checks a later part of B, sets its view's row and column, and adds its columns to n.
tw_status parts_bind(const Binding *binding, int index, BoundTensor *part);

// Checks the shape of one of an update's factors, and sets its view's row and column.
tw_status shape_bind_update(const Binding *binding, BoundTensor *factor);

// Merges the batch dimensions, and sets every view's strides along them.
tw_status shape_bind_batch(Binding *binding);

// Refuses memory that is written through one name and read or written through another.
tw_status alias_check_output(const tw_tensor *tensor, Extent extent, const char *name,
                             tw_error *error);
tw_status alias_check_all(const Binding *binding);

#endif
