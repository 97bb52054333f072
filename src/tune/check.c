// Checks a candidate's outputs against those of the planner's own choice. The inputs make every sum
// over K exact, and all variants round the epilogue alike, so the two must be equal. Only a `sum`
// or a `logsumexp` may differ, since its order follows the tile.
#include "tune/check.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 256 << 10, SAMPLED_CHUNKS = 32 };

static int inputs_of(const Checker *checker) {
    return checker->invariant ? FIRST_RACING_COPY : CHECKING_COPY;
}

tw_status check_prepare(const Checker *checker, const Decision *planned, tw_error *error) {
    TRY(scratch_poison(checker->scratch, CHECKING_COPY, error));
    TRY(scratch_launch(checker->scratch, planned, inputs_of(checker), CHECKING_COPY, error));
    return scratch_wait(checker->scratch, error);
}

// How many values go into each element of an output, where their order is free. Else 0.
static double terms_of(const Checker *checker, int output) {
    const Request *request = checker->scratch->request;
    const Call *call = &request->problem.call;
    const Port *port = &request->signature->outputs[output];
    const bool adds = port->reduction == REDUCE_SUM || port->reduction == REDUCE_LOGSUMEXP;
    if (!adds || checker->invariant)
        return 0;
    double terms = (double)(port->axes & AXES_M ? 1 : call->m);
    terms *= (double)(port->axes & AXES_N ? 1 : call->n);
    // Groups of rows are parts of M, which has been counted.
    for (int i = 0; i < call->batch_rank && call->ragged != RAGGED_M; i++)
        terms *= (double)(call_output(call, output)->batch[i] == 0 ? call->batch[i] : 1);
    return terms;
}

// Each of n additions errs by a last place of a partial sum at most, and those errors add up as a
// random walk does. A partial sum is taken to be no larger than the largest total, or than a walk
// of n terms near 1.
static double sum_tolerance(tw_dtype dtype, const char *expected, int64_t bytes, double terms) {
    const double deviations = 8;
    double largest = sqrt(terms);
    for (int64_t i = 0; i < bytes; i += dtype_size(dtype)) {
        const double total = fabs(dtype_load(dtype, expected + i));
        largest = isfinite(total) && total > largest ? total : largest;
    }
    return deviations * sqrt(terms) * FLT_EPSILON * largest;
}

static bool chunks_agree(tw_dtype dtype, const char *expected, const char *actual, int64_t bytes,
                         double terms) {
    if (memcmp(expected, actual, (size_t)bytes) == 0)
        return true;
    if (terms == 0)
        return false;
    const double tolerance = sum_tolerance(dtype, expected, bytes, terms);
    for (int64_t i = 0; i < bytes; i += dtype_size(dtype)) {
        const double x = dtype_load(dtype, expected + i);
        const double y = dtype_load(dtype, actual + i);
        // Two close sums may round to neighbours in a narrow dtype, with nothing between them.
        const double middle = dtype_round(dtype, (x + y) / 2);
        if (!(fabs(x - y) <= tolerance || (isfinite(middle) && (middle == x || middle == y)) ||
              x == y || (isnan(x) && isnan(y))))
            return false;
    }
    return true;
}

static tw_status compare_output(const Checker *checker, int output, bool whole, char *host,
                                bool *right, tw_error *error) {
    const Buffer *buffer = scratch_output(checker->scratch, output);
    const int64_t chunks = ceil_div(buffer->bytes, CHUNK_BYTES);
    const int64_t compared = whole ? chunks : min64(chunks, SAMPLED_CHUNKS);
    for (int64_t i = 0; i < compared && *right; i++) {
        const int64_t offset = i * (chunks - 1) / max64(compared - 1, 1) * CHUNK_BYTES;
        const int64_t bytes = min64(CHUNK_BYTES, buffer->bytes - offset);
        for (int copy = CHECKING_COPY; copy <= FIRST_RACING_COPY; copy++) {
            const uintptr_t from = (uintptr_t)buffer_copy(buffer, copy) + offset;
            TRY(cuda_check((int)cuda.cuMemcpyDtoHAsync_v2(host + copy * CHUNK_BYTES, from, bytes,
                                                          checker->scratch->stream),
                           "reading a candidate's result", error));
        }
        TRY(scratch_wait(checker->scratch, error));
        *right =
            chunks_agree(buffer->dtype, host, host + CHUNK_BYTES, bytes, terms_of(checker, output));
    }
    return TW_OK;
}

tw_status check_candidate(const Checker *checker, const Decision *candidate, bool whole,
                          bool *right, tw_error *error) {
    const Scratch *scratch = checker->scratch;
    tw_error refusal;
    TRY(scratch_poison(scratch, FIRST_RACING_COPY, error));
    *right = scratch_launch(scratch, candidate, inputs_of(checker), FIRST_RACING_COPY, &refusal) ==
             TW_OK;
    if (!*right)
        log_line("%s", refusal.message);
    TRY(scratch_wait(scratch, error));
    char *host = malloc(2 * (size_t)CHUNK_BYTES);
    tw_status status = host ? TW_OK : FAIL_MEMORY(error);
    for (int i = 0; i < scratch->request->problem.call.output_count && status == TW_OK; i++)
        status = compare_output(checker, i, whole, host, right, error);
    free(host);
    return status;
}
