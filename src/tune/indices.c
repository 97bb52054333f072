// Each value follows from its place in memory, so it is valid under any strides, even those that
// make batch entries overlap.
#include "tune/indices.h"

#include "base/hash.h"
#include "problem/dtype.h"
#include "tune/uniform.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void store(const View *view, char *memory, int64_t place, int64_t value) {
    dtype_store(view->info.dtype, memory + place * view_size(view), (double)value);
}

// Exponentially distributed shares make every way of sharing the rows equally likely, which is what
// the planner assumes in src/runtime/groups.c.
static double share_of(int64_t group) {
    return -log(uniform_at((uint64_t)group, TENSOR_OFFSETS));
}

static void make_offsets(const Call *call, const View *view, char *memory, int64_t count) {
    const int64_t groups = call_batches(call);
    const int64_t stride = call->batch_rank > 0 ? view->batch[0] : 0;
    const double size = (double)call_size(call, call_ragged_dim(call));
    double total = 0;
    for (int64_t group = 0; group < groups; group++)
        total += share_of(group);
    memset(memory, 0, (size_t)(count * view_size(view)));
    double so_far = 0;
    for (int64_t group = 0; group < groups; group++) {
        so_far += share_of(group);
        store(view, memory, (stride < 0 ? count - 1 : 0) + group * stride,
              llround(so_far / total * size));
    }
}

// A batch entry's indices are at M places that count up by one, once they are divided by the
// stride. Multiplying by a prime above any size shuffles those and keeps them distinct.
static int64_t out_row_at(const Call *call, const View *view, int64_t place) {
    const uint64_t prime = 2654435761;
    // Indices that are all one element cannot differ, so they can only drop their rows.
    if (view->row == 0 && call->m > 1)
        return -1;
    const uint64_t period = (uint64_t)max64(call->m, call->target_rows);
    const uint64_t nth = (uint64_t)(place / max64(llabs(view->row), 1));
    const int64_t row = (int64_t)(nth % period * prime % period);
    return row < call->target_rows ? row : -1;
}

static int64_t row_at(const Call *call, int64_t place) {
    const uint64_t rows = (uint64_t)max64(call->source_rows, 1);
    return (int64_t)(hash_bytes(&place, sizeof place, TENSOR_ROWS) % rows);
}

void indices_make(const Call *call, const View *view, char *memory, int64_t count) {
    if (view->info.role == TENSOR_OFFSETS) {
        make_offsets(call, view, memory, count);
        return;
    }
    for (int64_t place = 0; place < count; place++)
        store(view, memory, place,
              view->info.role == TENSOR_ROWS ? row_at(call, place) : out_row_at(call, view, place));
}
