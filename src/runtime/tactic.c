// Lists the ways to launch a variant on a call, and picks the quickest.
#include "runtime/cost.h"

enum { MOST_PIECES = 16384 }; // This keeps piece_start's arithmetic within 31 bits.

typedef struct {
    const Gpu *gpu;
    const Variant *v;
    const Workload *work;
    const Limits *limits;
    TacticVisitor *visit;
    void *context;
    Tactic common;
    int64_t slots;       // The clusters that can run at once.
    int64_t most_pieces; // The pieces whose partial sums fit in the workspace.
} Search;

// Tiles that run at the same time share their lines of A and B in L2, and need the fewest lines if
// they cover a square. So a stripe has about as many rows of tiles as that square.
static int choose_stripe(const Search *s) {
    // Any one group may have far more rows than the average.
    const bool is_ragged = s->v->ragged == RAGGED_M;
    if (s->limits->stripe > 0)
        return (int)min64(s->limits->stripe,
                          is_ragged ? s->work->most_tiles / s->work->columns : s->work->rows);
    const int64_t height = (int64_t)s->v->tile_m * s->v->cluster_m * side_factors(s->v, 0);
    const int64_t width = (int64_t)s->v->tile_n * s->v->cluster_n * side_factors(s->v, 1);
    int64_t rows = 1;
    while ((rows + 1) * rows * height <= s->slots * width)
        rows++;
    if (is_ragged)
        return (int)rows;
    return (int)ceil_div(s->work->rows, max64((s->work->rows + rows / 2) / rows, 1));
}

static int choose_hints(const Search *s) {
    if (s->limits->hints > 0)
        return s->limits->hints - 1;
    // L2 need not keep a factor if all who read a line of it do so at about the same time. One that
    // is far smaller than the other is worth keeping even so.
    const Workload *work = s->work;
    const bool at_once = work->tiles <= s->slots;
    const bool a = (at_once || work->columns == 1) && 4 * work->a_bytes >= work->b_bytes;
    const bool b = (at_once || work->rows == 1) && 4 * work->b_bytes >= work->a_bytes;
    // A result that cannot stay in L2 anyway should not push the operands out.
    const int result = work->epilogue_bytes > s->gpu->l2_bytes ? STREAM_RESULT : 0;
    return result + (work->entries > 1 ? 0 : a * STREAM_A + b * STREAM_B);
}

static int64_t pieces_that_fit(const Search *s) {
    const Workload nothing = {0};
    const int64_t each = workspace_map(s->v, &nothing, 1).size - L2_LINE_BYTES;
    const int64_t spare = s->limits->workspace - workspace_map(s->v, s->work, 0).size;
    return min64((min64(spare, SPLIT_WORKSPACE_LIMIT) - L2_LINE_BYTES) / each, MOST_PIECES);
}

static bool can_split(const Search *s, int split, int64_t split_tiles, int64_t pieces) {
    // A grouped kernel decides for itself how many tiles to split.
    const int64_t most_tiles = s->v->ragged ? s->work->most_tiles : split_tiles;
    if (pieces > s->most_pieces || most_tiles * s->work->most_steps > INT32_MAX)
        return false;
    // An owner waits for its tile's other pieces. A piece that was queued behind a waiting cluster
    // would never start, so each piece needs a cluster of its own.
    if (s->v->fixup == FIXUP_OWNER)
        return pieces <= s->slots;
    return s->v->fixup == FIXUP_KERNEL && split != SPLIT_STREAM_K;
}

// Whether the launch should be ready for another kernel to hold some SMs. The Hopper kernel's
// clusters then claim tiles, which pays if the launch is long. The other kernels launch a CTA for
// each tile, which the GPU starts wherever there is room. That pays if each tile is long.
static bool wants_claims(const Search *s, const Tactic *t, int64_t whole_tiles) {
    enum { LONG_ENOUGH = 100000 }; // In clocks.
    const bool is_hopper = variant_uses_tma(s->v);
    const bool is_able =
        is_hopper ? s->v->ragged != RAGGED_K && s->work->steps >= s->v->stages
                  : !s->v->ragged && s->slots == (int64_t)s->gpu->sms * s->v->ctas_per_sm;
    if (!is_able || whole_tiles <= t->clusters)
        return false;
    if (s->limits->claim > 0)
        return s->limits->claim - 1;
    return t->clocks / (is_hopper ? 1 : (double)s->work->tiles / t->clusters) > LONG_ENOUGH;
}

// A kernel that starts early takes whatever room it finds, so its CTAs pile up on the SMs that the
// previous kernel leaves first. If arithmetic is the limit, that can double its time. On an idle
// GPU they spread evenly, and waiting for that costs only a microsecond or two.
static bool should_start_late(const Search *s, const Tactic *t, const Cost *cost) {
    enum { LONG_ENOUGH = 35000 }; // In clocks.
    const bool has_room = (t->occupancy + 1) * s->v->shared_bytes <= s->gpu->shared_per_sm;
    return family_model(s->v->family)->has_small_ctas && has_room && !t->claims &&
           cost->busiest_sm > LONG_ENOUGH && cost->busiest_sm > 2 * cost->dram;
}

static void offer(const Search *s, int split, int64_t split_tiles, int64_t pieces) {
    if (pieces > 0 && !can_split(s, split, split_tiles, pieces))
        return;
    Tactic tactic = s->common;
    tactic.split = split;
    if (split == SPLIT_STREAM_K && s->limits->hints == 0 && s->work->rows > 1 &&
        s->work->columns > 1)
        tactic.hints &= STREAM_RESULT; // Its clusters come to a line at different times.
    tactic.split_tiles = (int)split_tiles;
    tactic.pieces = (int)pieces;
    const int64_t whole = s->v->ragged ? s->work->most_tiles : s->work->tiles - split_tiles;
    tactic.clusters = (int)min64(s->slots, max64(pieces, whole));
    // So few clusters get an SM each anyway, and that tactic is offered with an occupancy of 1.
    if (s->limits->occupancy == 0 && tactic.occupancy > 1 &&
        tactic.clusters <= s->slots / tactic.occupancy)
        return;
    const Cost cost = predict_cost(s->gpu, s->v, s->work, &tactic);
    tactic.clocks = cost.total;
    const WorkspaceMap map = workspace_map(s->v, s->work, tactic.pieces);
    const int64_t with_counter =
        variant_uses_tma(s->v) ? map.counter + 2LL * L2_LINE_BYTES : map.size;
    tactic.claims = wants_claims(s, &tactic, whole) && with_counter <= s->limits->workspace;
    tactic.workspace = tactic.claims ? with_counter : map.size;
    tactic.starts_late = should_start_late(s, &tactic, &cost);
    s->visit(s->context, &tactic);
}

static void offer_split(const Search *s, int64_t tiles, int64_t count) {
    offer(s, (int)count, tiles, tiles * count);
}

// Shares out the last, partial wave together with one full wave. Each piece is then a tile long or
// more, so no tile has over two contributors, and its partial sum is ready long before it is
// needed.
static void offer_stream_k(const Search *s) {
    const int64_t tiles = min64(s->work->tiles, s->work->tiles % s->slots + s->slots);
    const int64_t worthwhile = max64(tiles * s->work->steps / SHORTEST_PIECE, tiles);
    const int64_t pieces = min64(min64(s->slots, worthwhile), s->most_pieces);
    if (pieces > 1 || worthwhile == 1 || s->slots == 1)
        offer(s, SPLIT_STREAM_K, pieces > 1 ? tiles : 0, pieces > 1 ? pieces : 0);
}

// A grouped kernel counts its tiles when it runs, and cuts them as Stream-K does. The host only
// says whether it may, and into how many pieces at most. A count limits those of the likely tiles.
static void offer_grouped(const Search *s) {
    const int split = s->limits->split;
    const int64_t tiles = min64(s->work->tiles, s->work->tiles % s->slots + s->slots);
    const int64_t each = split > 0 ? split : max64(s->work->longest_steps / SHORTEST_PIECE, 1);
    const int64_t pieces = min64(min64(s->slots, tiles * each), s->most_pieces);
    if (split == 0 || split == SPLIT_NONE || min64(s->slots, tiles * each) == 1)
        offer(s, SPLIT_NONE, 0, 0);
    if (pieces > 1 && (split == 0 ? each > 1 : split != SPLIT_NONE))
        offer(s, split > 0 ? split : SPLIT_STREAM_K, tiles, pieces);
}

// A count splits the partial wave where that fits on the chip. Otherwise it splits as many tiles as
// the workspace holds.
static void offer_forced_count(const Search *s) {
    const int64_t count = min64(s->limits->split, s->work->steps);
    const int64_t left = s->work->tiles % s->slots;
    if (count == 1)
        offer(s, SPLIT_NONE, 0, 0);
    else if (left > 0 && left * count <= s->slots)
        offer_split(s, left, count);
    else if (s->most_pieces >= count)
        offer_split(s, min64(s->work->tiles, s->most_pieces / count), count);
}

static void offer_all(const Search *s) {
    const int64_t left = s->work->tiles % s->slots;
    offer(s, SPLIT_NONE, 0, 0);
    if (left == 0 || s->work->steps < 2LL * SHORTEST_PIECE)
        return;
    offer_stream_k(s);
    // A finishing kernel costs more than it can save on the last of several waves.
    if (s->v->fixup == FIXUP_KERNEL && left < s->work->tiles && s->limits->fixup == 0)
        return;
    const int64_t most =
        min64(min64(s->slots, s->most_pieces) / left, s->work->steps / SHORTEST_PIECE);
    for (int64_t count = most; count > 1;
         count = s->v->fixup == FIXUP_KERNEL ? count / 2 : count * 3 / 4)
        offer_split(s, left, count);
}

void tactics_visit(const Gpu *gpu, const Variant *v, const Workload *work, const Limits *limits,
                   TacticVisitor *visit, void *context) {
    Search s = {
        .gpu = gpu, .v = v, .work = work, .limits = limits, .visit = visit, .context = context};
    if (workspace_map(v, work, 0).size > limits->workspace)
        return;
    s.most_pieces = pieces_that_fit(&s);
    // The hardware gives every SM a CTA before it gives any a second. So to stay within max_sms, a
    // launch may have only that many CTAs.
    const bool capped = limits->max_sms > 0 && limits->max_sms < gpu->sms;
    const int sms = capped ? limits->max_sms : gpu->sms;
    const int fullest = capped ? 1 : v->ctas_per_sm;
    for (int occupancy = 1; occupancy <= fullest && sms >= variant_cluster(v); occupancy++) {
        const bool usual = occupancy == 1 || occupancy == fullest;
        if (limits->occupancy > 0 ? limits->occupancy != occupancy : !usual)
            continue;
        s.slots = usable_sms(gpu, sms, variant_cluster(v)) / variant_cluster(v) * occupancy;
        s.common = (Tactic){
            .occupancy = occupancy, .stripe = choose_stripe(&s), .hints = choose_hints(&s)};
        if (v->ragged)
            offer_grouped(&s);
        else if (limits->split == 0)
            offer_all(&s);
        else if (limits->split == SPLIT_STREAM_K)
            offer_stream_k(&s);
        else
            offer_forced_count(&s);
    }
}

static void keep_quickest(void *context, const Tactic *tactic) {
    Tactic *best = context;
    if (best->clusters == 0 || tactic->clocks < best->clocks)
        *best = *tactic;
}

bool tactic_choose(const Gpu *gpu, const Variant *v, const Workload *work, const Limits *limits,
                   Tactic *best) {
    *best = (Tactic){0};
    tactics_visit(gpu, v, work, limits, keep_quickest, best);
    return best->clusters > 0;
}

int variant_choose(const Gpu *gpu, const Variant *variants, int count, const Call *call,
                   const Limits *limits, Tactic *tactic) {
    Call transposed;
    call_transpose(call, &transposed);
    int chosen = -1;
    for (int i = 0; i < count; i++) {
        const Variant *v = &variants[i];
        Workload work;
        Tactic best;
        if (workload_measure(v, v->swapped ? &transposed : call, &work) &&
            (chosen < 0 || least_clocks(gpu, v, &work) < tactic->clocks) &&
            tactic_choose(gpu, v, &work, limits, &best) &&
            (chosen < 0 || best.clocks < tactic->clocks)) {
            chosen = i;
            *tactic = best;
        }
    }
    return chosen;
}
