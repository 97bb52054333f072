// Decides overlap by asking whether bounded multiples of some strides can add up to a distance.
#include "problem/overlap.h"

#include <stdlib.h>

enum { MAX_TERMS = 2 * (MAX_RANK + 1), MAX_SEARCH_STEPS = 1 << 20 };

// Stands for 0, step, 2 * step, and so on up to most * step.
typedef struct {
    int64_t step;
    int64_t most;
} Term;

// Terms are sorted by step, smallest first.
typedef struct {
    Term terms[MAX_TERMS];
    int count;
} Sum;

static void add_term(Sum *sum, int64_t step, int64_t most) {
    if (step == 0 || most == 0)
        return;
    int at = sum->count++;
    for (; at > 0 && sum->terms[at - 1].step > step; at--)
        sum->terms[at] = sum->terms[at - 1];
    sum->terms[at] = (Term){step, most};
}

// Joins two terms if the smaller fills the gaps of the larger. A dense tensor becomes one term.
static void join_terms(Sum *sum) {
    int kept = 0;
    for (int i = 0; i < sum->count; i++) {
        Term term = sum->terms[i];
        Term *filler = NULL;
        for (Term *small = sum->terms; small < sum->terms + kept && !filler; small++) {
            if (term.step % small->step == 0 && term.step / small->step <= small->most + 1)
                filler = small;
        }
        if (filler)
            filler->most += term.step / filler->step * term.most;
        else
            sum->terms[kept++] = term;
    }
    sum->count = kept;
}

static int64_t gcd(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

typedef struct {
    const Term *terms;
    int64_t reach[MAX_TERMS + 1];   // the most that the first i terms add up to
    int64_t divisor[MAX_TERMS + 1]; // divides all that they add up to
    int steps_left;
} Search;

// Tries each multiple of the largest term that leaves a rest within the others' reach. Where
// strides nest, as in any slice of an array, that is one or two at each level.
static Overlap search_terms(Search *search, int count, int64_t target) {
    if (target < 0 || target > search->reach[count])
        return OVERLAP_NO;
    if (count == 0)
        return OVERLAP_YES;
    if (target % search->divisor[count] != 0)
        return OVERLAP_NO;
    Term term = search->terms[count - 1];
    int64_t times = target / term.step < term.most ? target / term.step : term.most;
    for (; times >= 0 && target - times * term.step <= search->reach[count - 1]; times--) {
        if (--search->steps_left < 0)
            return OVERLAP_UNKNOWN;
        Overlap found = search_terms(search, count - 1, target - times * term.step);
        if (found != OVERLAP_NO)
            return found;
    }
    return OVERLAP_NO;
}

static Overlap can_add_up_to(Sum *sum, int64_t target) {
    join_terms(sum);
    Search search = {.terms = sum->terms, .steps_left = MAX_SEARCH_STEPS};
    for (int i = 0; i < sum->count; i++) {
        search.reach[i + 1] = search.reach[i] + sum->terms[i].step * sum->terms[i].most;
        search.divisor[i + 1] = gcd(sum->terms[i].step, search.divisor[i]);
    }
    return search_terms(&search, sum->count, target);
}

// Adds terms whose sums are the distances of a tensor's bytes from either end of its extent.
static void add_bytes(Sum *sum, const tw_tensor *tensor, Extent extent) {
    if (!tensor->strides) {
        add_term(sum, 1, (int64_t)(extent.end - extent.start) - 1);
        return;
    }
    int64_t element = dtype_size(tensor->dtype);
    add_term(sum, 1, element - 1);
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] > 1)
            add_term(sum, llabs(tensor->strides[i]) * element, tensor->shape[i] - 1);
    }
}

Overlap overlap_between(const tw_tensor *a, Extent a_extent, const tw_tensor *b, Extent b_extent) {
    if (!extents_meet(a_extent, b_extent))
        return OVERLAP_NO;
    // A shared byte lies some way up from a's first byte, and the rest of the way down from b's
    // last.
    Sum sum;
    sum.count = 0;
    add_bytes(&sum, a, a_extent);
    add_bytes(&sum, b, b_extent);
    return can_add_up_to(&sum, (int64_t)(b_extent.end - 1 - a_extent.start));
}

// Whether a move of 1 or more along dimension `last` can be undone along those before it. Those
// moves run from -most to most, and are shifted here to start at 0.
static Overlap can_undo_move(const Sum *dimensions, int last, int64_t reach) {
    Sum sum;
    sum.count = 0;
    for (int i = 0; i < last; i++)
        add_term(&sum, dimensions->terms[i].step, 2 * dimensions->terms[i].most);
    Term move = dimensions->terms[last];
    add_term(&sum, move.step, move.most - 1);
    return can_add_up_to(&sum, reach - move.step);
}

Overlap overlap_within(const tw_tensor *tensor) {
    Sum dimensions;
    dimensions.count = 0;
    for (int i = 0; i < tensor->rank && tensor->strides; i++) {
        if (tensor->shape[i] == 1)
            continue;
        if (tensor->strides[i] == 0)
            return OVERLAP_YES;
        add_term(&dimensions, llabs(tensor->strides[i]), tensor->shape[i] - 1);
    }
    int64_t reach = 0;
    for (int i = 0; i < dimensions.count; i++) {
        Term term = dimensions.terms[i];
        Overlap found = term.step > reach ? OVERLAP_NO : can_undo_move(&dimensions, i, reach);
        if (found != OVERLAP_NO)
            return found;
        reach += term.step * term.most;
    }
    return OVERLAP_NO;
}
