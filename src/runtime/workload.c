// Measures a call against a variant: whether it fits, its tiles, and the workspace that it needs.
#include "runtime/tactic.h"

#include <stdlib.h>

// A group can start in the middle of a slab's worth of rows, where the group before it ends. So
// each group's partial results lie one row further on than the last one's.
static int64_t slabs_along(const Call *call, Dim dim, int side) {
    const int64_t size = call_size(call, dim);
    return call_cuts(call, dim) ? size / side + call_batches(call) : ceil_div(size, side);
}

void reduction_grid(const Variant *v, const Call *call, int port, int64_t *rows, int64_t *cols) {
    const int axes = v->ports[port].axes;
    *rows = axes & AXES_M ? call->m : slabs_along(call, DIM_M, SLAB_M);
    const int width = axes == AXES_M && v->joins_slabs ? v->warp_n : v->slab_n;
    *cols = axes & AXES_N ? call->n : slabs_along(call, DIM_N, width);
}

int64_t reduction_size(const Variant *v, const Call *call, int port) {
    if (v->ports[port].reduction == REDUCE_NONE)
        return 0;
    int64_t rows = 0;
    int64_t cols = 0;
    reduction_grid(v, call, port, &rows, &cols);
    const int64_t grids = call->ragged & AXES_MN ? 1 : call_batches(call);
    return round_up(grids * rows * cols * partial_size(v, port), L2_LINE_BYTES);
}

// A CTA's threads share out each result's terms, about four to a thread. Neighbouring threads take
// neighbouring results, which lie together in memory, unless that would leave too few CTAs to fill
// the chip. The sharing fixes the order of a sum, so for invariant bits it must not depend on the
// results.
ReduceShape reduction_shape(const Variant *v, int port, int64_t results, int64_t terms) {
    enum { THREAD_TERMS = 4, ENOUGH_CTAS = 64, FEW_THREADS = 256 };
    int64_t rows = 1;
    while (rows < REDUCE_THREADS && rows * THREAD_TERMS < terms)
        rows *= 2;
    const bool is_fixed = v->invariant && v->ports[port].axes == AXES_M;
    ReduceShape shape = {0};
    while ((rows << shape.width_shift < FEW_THREADS || 1 << shape.width_shift < WARP_SIZE) &&
           (is_fixed || rows << shape.width_shift < WARP_SIZE ||
            results >> shape.width_shift >= 2 * ENOUGH_CTAS))
        shape.width_shift++;
    shape.threads = (int)min64(rows << shape.width_shift, REDUCE_THREADS);
    return shape;
}

static void measure_reduction(const Variant *v, const Call *call, int port, Workload *work) {
    const int axes = v->ports[port].axes;
    const int64_t bytes = reduction_size(v, call, port);
    const int64_t kept = axes == AXES_M ? call->m : axes == AXES_N ? call->n : 1;
    const int64_t results = distinct_entries(call, call_port(call, port)) * kept;
    const int64_t terms = bytes / partial_size(v, port) / max64(results, 1);
    work->reductions += bytes;
    work->reduce_launches++;
    const ReduceShape shape = reduction_shape(v, port, results, terms);
    work->reduce_trips += (double)ceil_div(terms, shape.threads >> shape.width_shift);
    // A column's partial results lie a row apart, so no two share a line.
    work->reduce_lines += axes == AXES_N ? (double)terms : 0;
}

// The share of a box's lines that lie across two of L2's. A box's line starts at a multiple of the
// stride plus a multiple of `step` bytes. `starts & -starts` is the largest power of two, up to
// 128, that divides both, and the lines start evenly at its multiples.
static double straddling(const Lines *lines, int step) {
    const int64_t bytes = lines->length * lines->size;
    const int64_t starts =
        lines->line_stride * lines->size | (bytes > step ? step : 0) | L2_LINE_BYTES;
    return (double)max64(min64(bytes, L2_LINE_BYTES) - (starts & -starts), 0) / L2_LINE_BYTES;
}

// The share of the boxes' lines in which TMA puts zeros, because they pass an edge of the factor.
// The edge of K always counts. The edge of M or N counts only if even the first tile's boxes pass
// it, since the other tiles go no faster for it.
static double zeroed(const Lines *lines, bool mn_major, int step, int step_k) {
    const int64_t side = SWIZZLE_BYTES / lines->size;
    const int64_t full_boxes = lines->length / side;
    const int64_t boxes = ceil_div(mn_major ? lines->length : round_up(lines->length, step), side);
    const bool passes = !mn_major || lines->length < round_up(step, side);
    const double along = passes ? (double)full_boxes / (double)boxes : 1;
    const double across =
        mn_major ? (double)lines->count / (double)round_up(lines->count, step_k) : 1;
    return 1 - along * across;
}

// The lines of a tile that are cut short, for which the CTAs that read them must take turns. TMA
// cuts a line short if it ends inside a sector of L2. cp.async does if it is shorter than a stage's
// line.
static double queued(const Variant *v, const Lines *lines, bool mn_major, int operand) {
    const int side = factor_extent(v, operand);
    const int64_t bytes = lines->length * lines->size;
    const bool is_narrow =
        lines->length < (mn_major ? side : v->step_k) && v->factor_align[operand] == VECTOR_BYTES;
    const bool is_cut = variant_uses_tma(v) ? bytes % SECTOR_BYTES != 0 : is_narrow;
    const int64_t count = mn_major ? lines->count : min64(lines->count, side);
    return is_cut ? (double)count / (double)ceil_div(bytes, SWIZZLE_BYTES) : 0;
}

// The bytes of A, or of all the Bs, that a step brings into a CTA.
static double brought_bytes(const Variant *v, const Workload *work, int factor) {
    const FamilyModel *family = family_model(v->family);
    int lines = factor_extent(v, factor);
    if (!family->copies_whole_tiles)
        lines = staged_lines((int)min64(factor == 0 ? work->m : work->n, lines),
                             factor_is_mn_major(v, factor) && family->uses_tma);
    return (double)lines * v->step_k * side_bytes(v, factor);
}

// Measures the factors. Returns false if the variant can neither read nor repack one of them.
static bool measure_factors(const Variant *v, const Call *call, Workload *work) {
    if (v->limbs && (call->k < SHORTEST_LIMB_K || call->k > GPU_SIZE_LIMIT / 4))
        return false;
    for (int i = 0; i <= call->b_count && call->k > 0; i++) {
        const bool mn_major = factor_is_mn_major(v, i);
        Lines lines = factor_lines(call, i, mn_major);
        const int64_t entries = min64(distinct_entries(call, lines.view), work->entries);
        const double bytes =
            (double)entries * (double)lines.count * (double)repacked_length(v, &lines) * lines.size;
        *(i == 0 || (i == 2 && v->swapped) ? &work->a_bytes : &work->b_bytes) += bytes;
        // No tile may lie in two parts, or pass the end of the last.
        const int extent = factor_extent(v, i);
        if (lines.view->has_parts &&
            (call->part_starts[0] % extent || call->part_starts[1] % extent ||
             call_size(call, lines.view->info.rows) % extent))
            return false;
        if (lines.view->info.coding)
            continue;
        const int align = v->factor_align[i > 0];
        const bool is_readable = variant_uses_tma(v)
                                     ? !v->limbs && hopper_can_read(call, &lines)
                                     : align == 0 || lines_are_whole(call, &lines, align);
        // The repacking kernel's copy has aligned lines, but groups would cut them all the same.
        if (variant_uses_tma(v) && lines.along != DIM_K && lines_are_cut(call, &lines))
            return false;
        if (!is_readable) {
            work->repacked[i] = repacked_size(v, call, &lines);
            if (!v->repacks || work->repacked[i] < 0)
                return false;
            work->transposed += lines.element_stride != 1 ? work->repacked[i] : 0;
            lines.line_stride = repacked_pitch(v, &lines) / lines.size;
            lines.length = repacked_length(v, &lines);
        }
        work->skewed[i > 0] = lines_are_skewed(&lines);
        const int step = mn_major ? extent : v->step_k;
        work->straddling[i > 0] = straddling(&lines, step * lines.size);
        work->zeroed[i > 0] = zeroed(&lines, mn_major, step, v->step_k);
        work->queued[i > 0] = queued(v, &lines, mn_major, i > 0) / (double)work->steps;
    }
    return true;
}

static bool measure_ports(const Variant *v, const Call *call, Workload *work) {
    for (int i = 0; i < v->port_count; i++) {
        const PortInfo *port = &v->ports[i];
        // A draft is laid out as its kernel expects.
        if ((i > 0 || !v->drafts) && !layout_fits(call, i, (Layout)port->layout))
            return false;
        if (port->reduction != REDUCE_NONE)
            measure_reduction(v, call, i, work);
        if (port->axes == AXES_MN)
            work->epilogue_bytes += (double)distinct_entries(call, call_port(call, i)) *
                                    (double)call->m * (double)block_count_of(call->n, port->shift) *
                                    port->size;
    }
    const int matrix = variant_first_matrix(v);
    const Lines result =
        lines_of(call, call_output(call, matrix), v->ports[matrix].layout == LAYOUT_TMA_COLUMNS);
    const bool is_in_place = v->ports[matrix].axes == AXES_MN && !v->drafts;
    work->skewed_result = is_in_place && lines_are_skewed(&result);
    const int64_t gap = min64(llabs(result.element_stride), llabs(result.line_stride));
    work->result_spread =
        is_in_place && gap > 1 ? (double)min64(gap, SECTOR_BYTES / result.size) : 1;
    // The kernel that finishes a reduction counts the partial results in 31 bits.
    return work->reductions / v->sum_size < INT32_MAX;
}

bool workload_measure(const Variant *v, const Call *call, Workload *work) {
    *work = (Workload){.m = call->m, .n = call->n, .entries = 1, .launches = 1};
    work->draft = v->drafts ? draft_size(call) : 0;
    for (int i = 0; i < call->batch_rank; i++)
        *(i < BATCH_DIMS ? &work->entries : &work->launches) *= call->batch[i];
    if (call_largest_size(call) > GPU_SIZE_LIMIT || (v->ragged && work->entries > v->most_groups))
        return false;
    work->rows = ceil_div(call->m, (int64_t)v->tile_m * v->cluster_m);
    work->columns = ceil_div(call->n, (int64_t)v->tile_n * v->cluster_n);
    if ((double)work->rows * (double)work->columns *
            (double)(v->ragged & AXES_MN ? 1 : work->entries) >
        GPU_SIZE_LIMIT)
        return false;
    work->tiles = work->most_tiles = work->rows * work->columns * work->entries;
    work->steps = work->most_steps = work->longest_steps = max64(ceil_div(call->k, v->step_k), 1);
    if (v->ragged)
        workload_group(v, call, work);
    for (int i = 0; i < 2; i++)
        work->step_bytes[i] = brought_bytes(v, work, i);

    return work->draft >= 0 && work->most_tiles <= GPU_SIZE_LIMIT &&
           (v->batched || call->batch_rank == 0) && measure_factors(v, call, work) &&
           measure_ports(v, call, work);
}

WorkspaceMap workspace_map(const Variant *v, const Workload *work, int pieces) {
    const int64_t ctas = (int64_t)pieces * variant_cluster(v);
    WorkspaceMap map = {0};
    // Each warp of each piece has a flag, and each CTA of each piece has a tile of partial sums.
    map.partials = round_up(ctas * v->tile_warps * (int64_t)sizeof(u64), L2_LINE_BYTES);
    map.reductions = map.partials + ctas * v->tile_m * v->tile_n * v->sets * v->sum_size;
    int64_t end = map.reductions + work->reductions;
    for (int i = 0; i < MAX_FACTORS; i++) {
        map.repacked[i] = end;
        end += work->repacked[i];
    }
    map.draft = end;
    end += work->draft;
    map.counter = end;
    map.size = end > 0 ? end + L2_LINE_BYTES : 0;
    return map;
}
