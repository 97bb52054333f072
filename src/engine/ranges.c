// The ranges of sizes that a set of kernels is compiled for.
#include "engine/ranges.h"

#include <inttypes.h>

const char *const SIZE_NAMES[SIZE_COUNT] = {"m", "n", "k", "batch"};

static bool is_given(tw_range range) {
    return range.min != 0 || range.max != 0;
}

bool options_have_ranges(const tw_options *options) {
    return is_given(options->m) || is_given(options->n) || is_given(options->k) ||
           is_given(options->batch);
}

tw_status check_ranges(const tw_range *ranges, const Call *call, tw_error *error) {
    const int64_t sizes[SIZE_COUNT] = {call->m, call->n, call->k, call_batches(call)};
    for (int i = 0; i < SIZE_COUNT; i++)
        if (sizes[i] < ranges[i].min || sizes[i] > ranges[i].max)
            return FAIL(error, TW_ERROR_VALUE,
                        "%s is %" PRId64 ", outside the compiled range %" PRId64 "..%" PRId64,
                        SIZE_NAMES[i], sizes[i], ranges[i].min, ranges[i].max);
    return TW_OK;
}

tw_status request_domain(const Request *request, const tw_options *options, Domain *domain,
                         tw_error *error) {
    const Call *call = &request->problem.call;
    const int64_t sizes[SIZE_COUNT] = {call->m, call->n, call->k, call_batches(call)};
    *domain = (Domain){&request->problem,
                       request->signature,
                       {options->m, options->n, options->k, options->batch},
                       options->align,
                       options->max_kernels};
    double volume = 1;
    for (int i = 0; i < SIZE_COUNT; i++) {
        tw_range *range = &domain->ranges[i];
        if (range->min < 0 || range->min > range->max)
            return FAIL(error, TW_ERROR_VALUE,
                        "the range of %s, %" PRId64 "..%" PRId64
                        ", must run upwards from 0 or more",
                        SIZE_NAMES[i], range->min, range->max);
        const int unsure = i < DIM_NONE ? request->problem.unsure_blocks[i] : 0;
        if (unsure && range->min < range->max)
            return FAIL(error, TW_ERROR_VALUE,
                        "'%s' has one block along %s, which does not show how long a block is at "
                        "the range's other sizes; state it in '%c_block'",
                        extra_name(unsure), SIZE_NAMES[i], unsure == TENSOR_A_SCALE ? 'a' : 'b');
        if (i == SIZE_N && call_factor(call, 1)->has_parts && range->min < range->max)
            return FAIL(error, TW_ERROR_VALUE, "with 'b_more', n cannot have a range");
        if (!is_given(*range))
            *range = (tw_range){sizes[i], sizes[i]};
        volume *= (double)max64(range->max, 1);
    }
    // No GPU could finish such a product, and the planner counts in 64 bits.
    const double largest_volume = 1e18;
    if (volume > largest_volume && request->problem.device != TW_CPU)
        return FAIL(error, TW_ERROR_VALUE,
                    "the ranges are too wide: m * n * k * batch may reach 1e18 at most");
    return signature_check_indices(request->signature, domain->ranges[SIZE_M].max,
                                   domain->ranges[SIZE_N].max, error);
}
