// Stand-ins for the calls that a range of sizes will bring: the example, with other sizes.
#include "plan/sample.h"

#include "runtime/variant.h"

#include <math.h>
#include <stdlib.h>

static bool varies(const Domain *domain, int size) {
    return domain->ranges[size].min < domain->ranges[size].max;
}

bool domain_varies(const Domain *domain) {
    return varies(domain, SIZE_M) || varies(domain, SIZE_N) || varies(domain, SIZE_K) ||
           varies(domain, SIZE_BATCH);
}

// A matrix keeps the axis along which it is contiguous, and becomes as dense as the promise allows.
static void resize_view(const Domain *domain, const Call *call, int size, SizeIndex down,
                        SizeIndex across, View *view) {
    const Call *old = &domain->example->call;
    const int64_t before[] = {old->m, old->n, old->k};
    const int64_t after[] = {call->m, call->n, call->k};
    const bool by_columns = view->row == 1 && view->col != 1 && before[across] > 1;
    const SizeIndex inner = by_columns ? down : across;
    const SizeIndex outer = by_columns ? across : down;
    int64_t *step = by_columns ? &view->row : &view->col;
    int64_t *pitch = by_columns ? &view->col : &view->row;
    const int64_t unit = max64(domain->align / size, 1);
    if (before[inner] <= 1)
        *step = 1;
    if (before[outer] <= 1 || (varies(domain, inner) && *step == 1 && *pitch != 0))
        *pitch = round_up(after[inner], unit);

    bool shared = old->batch_rank > 0;
    for (int i = 0; i < old->batch_rank; i++)
        shared &= view->batch[i] == 0;
    int64_t stride = round_up(max64(after[outer] * llabs(*pitch), 1), unit);
    for (int i = 0; i < call->batch_rank; i++) {
        const bool broadcast = varies(domain, SIZE_BATCH) ? shared : view->batch[i] == 0;
        view->batch[i] = broadcast ? 0 : stride;
        stride *= broadcast ? 1 : call->batch[i];
    }
}

static void resize_port(const Domain *domain, const Call *call, const Port *port, tw_dtype dtype,
                        View *view) {
    if (port->axes == AXES_MN)
        resize_view(domain, call, DTYPES[dtype].size, SIZE_M, SIZE_N, view);
    else if (varies(domain, SIZE_BATCH))
        view->batch[0] = 0;
}

static void resize(const Domain *domain, const int64_t *sizes, Call *call) {
    const Dtypes *dtypes = &domain->example->dtypes;
    Problem problem = *domain->example;
    Call *resized = &problem.call;
    resized->m = sizes[SIZE_M];
    resized->n = sizes[SIZE_N];
    resized->k = sizes[SIZE_K];
    if (varies(domain, SIZE_BATCH)) {
        resized->batch_rank = sizes[SIZE_BATCH] > 1;
        resized->batch[0] = sizes[SIZE_BATCH];
    }
    if (domain_varies(domain)) {
        resize_view(domain, resized, DTYPES[dtypes->a].size, SIZE_M, SIZE_K, &resized->a);
        for (int i = 0; i < resized->b_count; i++)
            resize_view(domain, resized, DTYPES[dtypes->b].size, SIZE_N, SIZE_K, &resized->b[i]);
        for (int i = 0; i < resized->input_count; i++)
            resize_port(domain, resized, &domain->signature->inputs[i], dtypes->inputs[i],
                        &resized->inputs[i]);
        for (int i = 0; i < resized->output_count; i++)
            resize_port(domain, resized, &domain->signature->outputs[i], dtypes->outputs[i],
                        &resized->outputs[i]);
    }
    problem_fold_batch(&problem, domain->signature);
    *call = *resized;
}

static int64_t within(tw_range range, int64_t size) {
    return max64(min64(max64(size, range.min), range.max), 1);
}

// Multiples of irrational numbers fill the unit cube evenly.
static int64_t spread(const Domain *domain, int size, int index) {
    static const double STRIDES[SIZE_COUNT] = {0.6180339887, 0.4142135624, 0.7320508076,
                                               0.3166247904};
    const tw_range range = domain->ranges[size];
    const double low = (double)max64(range.min, 1);
    const double high = (double)max64(range.max, 1);
    const double fraction = fmod(index * STRIDES[size], 1);
    // Small sizes differ by their ratios, and large ones by where their last wave ends.
    const double value =
        index % 3 ? low * pow(high / low, fraction) : low + (high - low) * fraction;
    // Most real widths and depths are round numbers.
    const bool round = (size == SIZE_N || size == SIZE_K) && index % 4 != 1;
    return within(range,
                  round ? round_up((int64_t)value, value > 256 ? 64 : 16) : (int64_t)(value + 0.5));
}

void sample_call(const Domain *domain, int index, Call *call) {
    int64_t sizes[SIZE_COUNT];
    for (int i = 0; i < SIZE_COUNT; i++)
        sizes[i] = index == 0 ? max64(domain->ranges[i].max, 1) : spread(domain, i, index);
    resize(domain, sizes, call);
}

void sample_ragged_call(const Domain *domain, Call *call) {
    int64_t sizes[SIZE_COUNT];
    for (int i = 0; i < SIZE_COUNT; i++)
        sizes[i] = varies(domain, i) ? max64(domain->ranges[i].max | 1, 3)
                                     : max64(domain->ranges[i].max, 1);
    resize(domain, sizes, call);
}

void stand_in_for_empty(const Call *call, Call *filled) {
    *filled = *call;
    filled->m = max64(call->m, 1);
    filled->n = max64(call->n, 1);
    for (int i = 0; i < call->batch_rank; i++)
        filled->batch[i] = max64(call->batch[i], 1);
}
