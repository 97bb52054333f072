// Runs a batch that is really one tall matrix as one.
#include "problem/problem.h"

// Whether one step along a batch dimension lands where the row after the last would be.
static bool continues_rows(const Call *call, const View *view, int dimension) {
    // Groups are no batch. An index, and a block of several rows, count within one batch entry.
    if (role_is_indices(view->info.role) || (view->info.rows == DIM_M && view->info.row_shift > 0))
        return false;
    if (view->info.rows != DIM_M)
        return view->batch[dimension] == 0;
    // An [m] reduction that runs over the batch cannot run over rows instead.
    if (view->info.role == TENSOR_OUTPUT && view->batch[dimension] == 0)
        return false;
    return call->m == 1 || view->batch[dimension] == view->row * call->m;
}

static bool can_fold(const Call *call, int dimension) {
    for (int i = 0; i < call->tensor_count; i++)
        if (!continues_rows(call, &call->tensors[i], dimension))
            return false;
    return true;
}

static void remove_dimension(int64_t *batch, int rank, int dimension) {
    for (int i = dimension; i + 1 < rank; i++)
        batch[i] = batch[i + 1];
}

void problem_fold_batch(Problem *problem) {
    Call *call = &problem->call;
    if (call->m == 0 || call_batches(call) == 0 || problem->reads_m)
        return;
    int dimension = 0;
    while (dimension < call->batch_rank) {
        if (!can_fold(call, dimension)) {
            dimension++;
            continue;
        }
        for (View *view = call->tensors; view < call->tensors + call->tensor_count; view++) {
            if (view->info.rows == DIM_M && call->m == 1)
                view->row = view->batch[dimension];
            remove_dimension(view->batch, call->batch_rank, dimension);
        }
        call->m *= call->batch[dimension];
        remove_dimension(call->batch, call->batch_rank, dimension);
        call->batch_rank--;
        dimension = 0;
    }
}
