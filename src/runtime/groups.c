// The sizes of a product's groups are known only on the GPU, so the host plans for likely ones.
//
// Real routing is uneven: a few experts get many rows, and many get a few. We take every way of
// sharing the rows among the groups to be equally likely, which is about as uneven as that.
#include "runtime/tactic.h"

// The tiles, each `side` long, that cover the groups. A group has half a tile to spare on average,
// but nearly a whole one if it is small.
static int64_t likely_tiles(int64_t size, int64_t filled, int64_t side) {
    const double whole = (double)size / (double)filled / (double)side;
    const double each = size <= side ? 1 : whole + 0.5 + 0.5 / (1 + 3 * whole);
    return filled == 1 ? ceil_div(size, side) : (int64_t)((double)filled * each + 0.5);
}

static void group_rows(const Variant *v, int64_t groups, Workload *work) {
    const bool by_rows = v->ragged == RAGGED_M;
    int64_t *size = by_rows ? &work->m : &work->n;
    int64_t *tiles = by_rows ? &work->rows : &work->columns;
    const int64_t across = by_rows ? work->columns : work->rows;
    const int64_t side = by_rows ? v->tile_m * v->cluster_m : v->tile_n * v->cluster_n;
    // This many groups are likely to have a row, and the others' weights are never read.
    const int64_t filled = (2 * groups * *size / (groups + *size - 1) + 1) / 2;
    const int64_t most = (*size + min64(groups, *size) * (side - 1)) / side;
    const int64_t likely = min64(likely_tiles(*size, filled, side), most);
    work->entries = filled;
    work->tiles = likely * across;
    work->most_tiles = most * across;
    *size = ceil_div(*size, filled);
    *tiles = (2 * likely / filled + 1) / 2;
}

static void group_k(const Variant *v, int64_t k, int64_t groups, Workload *work) {
    // The largest of G such groups is about 1 + ln G times the average.
    double largest = 1;
    for (int64_t more = groups; more > 1; more /= 2)
        largest += 0.7;
    const int64_t all = work->steps;
    work->steps = max64(likely_tiles(k, groups, v->step_k) / groups, 1);
    work->longest_steps = min64((int64_t)(largest * (double)work->steps), all);
    // A group may start and end inside a step.
    work->most_steps = all / groups + 3;
}

void workload_group(const Variant *v, const Call *call, Workload *work) {
    if (v->ragged == RAGGED_K)
        group_k(v, call->k, call_batches(call), work);
    else
        group_rows(v, call_batches(call), work);
}
