// Checks a call's offsets and row indices.
#include "cpu/indices.h"

#include "base/error.h"
#include "cpu/plan.h"

#include <inttypes.h>
#include <stdlib.h>

int64_t group_start(const Call *call, int64_t group) {
    const View *offsets = call_extra(call, TENSOR_OFFSETS);
    return group == 0 ? 0
                      : index_at(entry_matrix(call, offsets, offsets->info.dtype, group - 1), 0);
}

static tw_status check_offsets(const Call *call, tw_error *error) {
    const int64_t size = call_size(call, call_ragged_dim(call));
    for (int64_t group = 0; group < call_batches(call); group++) {
        const int64_t start = group_start(call, group);
        const int64_t end = group_start(call, group + 1);
        if (end < start)
            return FAIL(error, TW_ERROR_VALUE,
                        "offsets[%" PRId64 "] is %" PRId64 ", but its group starts at %" PRId64
                        "; 'offsets' holds the groups' ends, not their sizes, and may not fall",
                        group, end, start);
        if (end > size)
            return FAIL(error, TW_ERROR_VALUE,
                        "offsets[%" PRId64 "] is %" PRId64
                        ", past the end of %s, which is %" PRId64,
                        group, end, call->ragged == RAGGED_K ? "K" : "M", size);
    }
    return TW_OK;
}

static int by_value(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

// Two threads that wrote one row would race.
static tw_status check_distinct(Matrix indices, int64_t count, tw_error *error) {
    int64_t *sorted = malloc((size_t)count * sizeof *sorted);
    if (!sorted)
        return FAIL_MEMORY(error);
    for (int64_t i = 0; i < count; i++)
        sorted[i] = index_at(indices, i);
    qsort(sorted, (size_t)count, sizeof *sorted, by_value);
    int64_t repeated = -1;
    for (int64_t i = 1; i < count; i++)
        repeated = sorted[i] == sorted[i - 1] ? sorted[i] : repeated;
    free(sorted);
    return repeated < 0 ? TW_OK
                        : FAIL(error, TW_ERROR_VALUE,
                               "'out_rows' holds %" PRId64 " twice; each row needs its own target",
                               repeated);
}

static tw_status check_rows(const Call *call, TensorRole role, Matrix indices, int64_t count,
                            tw_error *error) {
    const bool gathers = role == TENSOR_ROWS;
    const int64_t bound = gathers ? call->source_rows : call->target_rows;
    for (int64_t i = 0; i < count; i++) {
        const int64_t index = index_at(indices, i);
        if (index >= bound || (gathers && index < 0))
            return FAIL(error, TW_ERROR_VALUE,
                        "%s[%" PRId64 "] is %" PRId64 ", but '%s' has %" PRId64 " rows",
                        extra_name(role), i, index, gathers ? "a" : "out", bound);
    }
    return gathers || count < 2 ? TW_OK : check_distinct(indices, count, error);
}

tw_status indices_check(const Call *call, tw_error *error) {
    if (call->ragged)
        TRY(check_offsets(call, error));
    // The indices of rows past the last group are never used, and may be anything.
    const int64_t count =
        call->ragged == RAGGED_M ? group_start(call, call_batches(call)) : call->m;
    for (TensorRole role = TENSOR_ROWS; role <= TENSOR_OUT_ROWS && count > 0; role++) {
        const View *view = call_extra(call, role);
        const char *checked = NULL;
        for (int64_t entry = 0; view && entry < call_batches(call); entry++) {
            const Matrix indices = entry_matrix(call, view, view->info.dtype, entry);
            if (indices.data != checked)
                TRY(check_rows(call, role, indices, count, error));
            checked = indices.data;
        }
    }
    return TW_OK;
}
