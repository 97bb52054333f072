// Stand-ins for the calls that a range of sizes will bring: the example, with other sizes.
#include "plan/sample.h"

#include "runtime/operand.h"

#include <math.h>
#include <stdlib.h>

static bool varies(const Domain *domain, int size) {
    return domain->ranges[size].min < domain->ranges[size].max;
}

bool domain_varies(const Domain *domain) {
    return varies(domain, SIZE_M) || varies(domain, SIZE_N) || varies(domain, SIZE_K) ||
           varies(domain, SIZE_BATCH);
}

// Gives a matrix the strides that it is likely to have at the new sizes. It stays contiguous along
// the same axis, and its lines are as close together as the promise of alignment allows.
static void resize_matrix(const Domain *domain, const Call *call, View *view) {
    const Call *old = &domain->example->call;
    const bool by_columns = lies_by_columns(old, view);
    const Dim inner = by_columns ? view->info.rows : view->info.cols;
    const Dim outer = by_columns ? view->info.cols : view->info.rows;
    int64_t *step = by_columns ? &view->row : &view->col;
    int64_t *pitch = by_columns ? &view->col : &view->row;
    const int64_t unit =
        tensor_is_promised(view->info) ? max64(domain->align / view_size(view), 1) : 1;
    if (call_size(old, inner) <= 1)
        *step = 1;
    if (call_size(old, outer) <= 1 ||
        (inner < DIM_NONE && varies(domain, inner) && *step == 1 && *pitch != 0))
        *pitch = round_up((by_columns ? tensor_rows : tensor_cols)(call, view->info), unit);

    bool shared = old->batch_rank > 0 || call_cuts(call, inner) || call_cuts(call, outer);
    for (int i = 0; i < old->batch_rank; i++)
        shared &= view->batch[i] == 0;
    int64_t stride = round_up(max64(call_size(call, outer) * llabs(*pitch), 1), unit);
    for (int i = 0; i < call->batch_rank; i++) {
        const bool broadcast = varies(domain, SIZE_BATCH) ? shared : view->batch[i] == 0;
        view->batch[i] = broadcast ? 0 : stride;
        stride *= broadcast ? 1 : call->batch[i];
    }
}

void sample_resize(const Domain *domain, const int64_t *sizes, Call *call) {
    Problem problem = *domain->example;
    Call *resized = &problem.call;
    resized->m = sizes[SIZE_M];
    resized->n = sizes[SIZE_N];
    resized->k = sizes[SIZE_K];
    if (varies(domain, SIZE_BATCH)) {
        resized->batch_rank = sizes[SIZE_BATCH] > 1;
        resized->batch[0] = sizes[SIZE_BATCH];
    }
    for (int i = 0; i < resized->tensor_count && domain_varies(domain); i++) {
        View *view = &resized->tensors[i];
        if (tensor_is_matrix(view->info))
            resize_matrix(domain, resized, view);
        else if (varies(domain, SIZE_BATCH))
            view->batch[0] = 0;
    }
    problem_fold_batch(&problem);
    *call = *resized;
}

static int64_t within(tw_range range, int64_t size) {
    return max64(min64(max64(size, range.min), range.max), 1);
}

// Gives sample `index` one of its sizes. The fractional parts of an irrational number's multiples
// cover 0 to 1 evenly. Each size has its own number, so that the sizes do not move together.
static int64_t spread(const Domain *domain, int size, int index) {
    static const double STRIDES[SIZE_COUNT] = {0.6180339887, 0.4142135624, 0.7320508076,
                                               0.3166247904};
    const tw_range range = domain->ranges[size];
    const double low = (double)max64(range.min, 1);
    const double high = (double)max64(range.max, 1);
    const double fraction = fmod(index * STRIDES[size], 1);
    // Small sizes behave alike if their ratio is near 1, so two samples in three are spread by
    // ratio. Large sizes differ by how full their last wave of tiles is, so the rest are spread
    // evenly.
    const double value =
        index % 3 ? low * pow(high / low, fraction) : low + (high - low) * fraction;
    // In real programs N and K are mostly round numbers, so here three in four are.
    const bool round = (size == SIZE_N || size == SIZE_K) && index % 4 != 1;
    return within(range,
                  round ? round_up((int64_t)value, value > 256 ? 64 : 16) : (int64_t)(value + 0.5));
}

void sample_call(const Domain *domain, int index, Call *call) {
    int64_t sizes[SIZE_COUNT];
    for (int i = 0; i < SIZE_COUNT; i++)
        sizes[i] = index == 0 ? max64(domain->ranges[i].max, 1) : spread(domain, i, index);
    sample_resize(domain, sizes, call);
}

void sample_ragged_call(const Domain *domain, Call *call) {
    int64_t sizes[SIZE_COUNT];
    for (int i = 0; i < SIZE_COUNT; i++)
        sizes[i] = varies(domain, i) ? max64(domain->ranges[i].max | 1, 3)
                                     : max64(domain->ranges[i].max, 1);
    sample_resize(domain, sizes, call);
}

void stand_in_for_empty(const Call *call, Call *filled) {
    *filled = *call;
    filled->m = max64(call->m, 1);
    filled->n = max64(call->n, 1);
    for (int i = 0; i < call->batch_rank; i++)
        filled->batch[i] = max64(call->batch[i], 1);
}
