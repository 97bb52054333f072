// The functions through which a family learns what the search wants, and offers it blueprints.
#include "plan/search.h"

void search_offer(BlueprintSearch *search, const Blueprint *blueprint, Refusal refusal) {
    if (!refusal) {
        search->offered++;
        search->offered_in_place |=
            variant_uses_tma(&blueprint->variant) && !blueprint->variant.repacks;
        search->visit(search->context, blueprint, search->call);
    } else if (!search->refusal) {
        search->refusal = refusal;
    }
}

bool search_wants(const BlueprintSearch *search, bool finishing) {
    const Limits *limits = &search->schedule->limits;
    if (!finishing)
        return limits->fixup != FIXUP_KERNEL || limits->split == SPLIT_NONE;
    const int shortest_worth_splitting = 1024; // In elements of K.
    return limits->fixup != FIXUP_OWNER && !search->call->ragged &&
           (limits->split > SPLIT_NONE || limits->fixup != 0 ||
            (limits->split == 0 && search->call->k >= shortest_worth_splitting));
}

void search_set_scales(const BlueprintSearch *search, int most_k, Variant *v) {
    for (int factor = 0; factor < 2; factor++) {
        const int port = factor_scale_port(v, factor);
        if (port == 0)
            continue;
        const TensorInfo info = call_port(search->call, port)->info;
        v->scale_k = (int)min64(v->scale_k > 0 ? v->scale_k : most_k, (int64_t)1 << info.col_shift);
        // Tiles start at multiples of their side, but groups and gathered rows start anywhere.
        const int side = factor_extent(v, factor);
        const bool is_cut = info.rows > DIM_NONE || call_cuts(search->call, info.rows);
        const int lines = is_cut ? 1 : (int)min64(side & -side, (int64_t)1 << info.row_shift);
        // The lanes of a warp share out each eight columns, so fewer than that save nothing.
        v->scale_lines[factor] = factor == 1 && lines < BLOCK_N ? 1 : lines;
    }
}
