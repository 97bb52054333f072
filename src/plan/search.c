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
