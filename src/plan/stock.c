// Says which calls share the stock kernels, and which kernels those are.
#include "plan/stock.h"

#include "plan/gpus.h"

#include <string.h>

static const Stock STOCK[] = {
#define ENTRY(family, fixup, ...) {FAMILY_##family, FIXUP_##fixup, __VA_ARGS__},
#include "plan/h100_stock.h"
};

Stock stock_of(const Variant *v) {
    return (Stock){.family = v->family,
                   .fixup = v->fixup,
                   .swapped = v->swapped,
                   .rows = v->tile_m,
                   .columns = variant_columns(v),
                   .step_k = v->step_k,
                   .cluster_m = v->cluster_m,
                   .cluster_n = v->cluster_n,
                   .teams = v->teams,
                   .ctas = variant_uses_tma(v) ? v->ctas_per_sm : 0,
                   .warps = v->threads / WARP_SIZE,
                   .groups = greater(v->k_threads, v->warp_splits)};
}

bool is_in_stock(const Variant *v) {
    const Stock stock = stock_of(v);
    for (size_t i = 0; i < sizeof STOCK / sizeof *STOCK; i++)
        if (memcmp(&STOCK[i], &stock, sizeof stock) == 0)
            return true;
    return false;
}

bool has_odd_sizes(const Task *task) {
    const double most_terms = 0x1p35; // An H100 takes about 100 us for so many.
    const Call *call = task->call;
    const bool is_plain = call->tensor_count == 3 + call->input_count && call_has_result(call) &&
                          call->batch_rank == 0 && view_size(call_factor(call, 0)) == 2 &&
                          !call_coding(call);
    return is_plain && task->gpu->capability == HOPPER && !task->any_size && !task->any_layout &&
           !task->batch_invariant && (call->n % 8 != 0 || call->k % 8 != 0) &&
           (double)call->m * (double)call->n * (double)call->k <= most_terms;
}
