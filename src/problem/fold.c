// Runs a batch that is really one tall matrix as one.
#include "problem/problem.h"

// Whether one step along a batch dimension lands where the row after the last would be.
static bool continues_rows(const Call *call, const View *view, Axes axes, int dimension) {
    if (!(axes & AXES_M))
        return view->batch[dimension] == 0;
    return call->m == 1 || view->batch[dimension] == view->row * call->m;
}

static bool can_fold(const Call *call, const Signature *signature, int dimension) {
    bool tall = continues_rows(call, &call->a, AXES_M, dimension);
    for (int i = 0; i < call->b_count; i++)
        tall &= continues_rows(call, &call->b[i], AXES_N, dimension);
    for (int i = 0; i < call->input_count; i++)
        tall &= continues_rows(call, &call->inputs[i], signature->inputs[i].axes, dimension);
    for (int i = 0; i < call->output_count; i++) {
        const View *view = &call->outputs[i];
        Axes axes = signature->outputs[i].axes;
        tall &= continues_rows(call, view, axes, dimension);
        // An [m] reduction that runs over the batch cannot run over rows instead.
        tall &= !(axes & AXES_M) || view->batch[dimension] != 0;
    }
    return tall;
}

static void remove_dimension(int64_t *batch, int rank, int dimension) {
    for (int i = dimension; i + 1 < rank; i++)
        batch[i] = batch[i + 1];
}

static void fold_views(const Call *call, View *views, int count, int dimension, bool has_rows) {
    for (View *view = views; view < views + count; view++) {
        if (has_rows && call->m == 1)
            view->row = view->batch[dimension];
        remove_dimension(view->batch, call->batch_rank, dimension);
    }
}

void problem_fold_batch(Problem *problem, const Signature *signature) {
    Call *call = &problem->call;
    if (call->m == 0 || call_batches(call) == 0)
        return;
    int dimension = 0;
    while (dimension < call->batch_rank) {
        if (!can_fold(call, signature, dimension)) {
            dimension++;
            continue;
        }
        fold_views(call, &call->a, 1, dimension, true);
        fold_views(call, call->b, call->b_count, dimension, false);
        fold_views(call, call->inputs, call->input_count, dimension, true);
        fold_views(call, call->outputs, call->output_count, dimension, true);
        call->m *= call->batch[dimension];
        remove_dimension(call->batch, call->batch_rank, dimension);
        call->batch_rank--;
        dimension = 0;
    }
}
