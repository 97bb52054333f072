// Plans the epilogue: how each matrix travels, how wide a slab is, and what it all costs.
#include "plan/search.h"

enum {
    MOST_STAGED = 4, // outputs, and inputs; more would crowd out the stages
    WIDEST_SLAB = 64,
    NARROWEST_SLAB = 8,
    FINISHING_SLAB = 16, // narrow slabs spread a deep split's sum over more SMs
    INVARIANT_SLAB = 16, // the slab fixes a reduction's order
    NARROW_BAND = 96,
    LONG_ROW = 192,
    SHORT_K = 320,
    HIDING_K = 640,
    COPY_CODE = 500,    // what the ends of a realigned slab count for in the next
    SLAB_OVERHEAD = 110 // what each output's addresses and barriers count for in that
};

static bool fits(const BlueprintSearch *search, int index, Layout layout) {
    return layout == LAYOUT_ANY ||
           (!search->task->any_layout && layout_fits(search->call, index, layout));
}

// TMA cuts skewed rows inside a sector at every slab, which costs a third of DRAM's rate. A warp's
// own copy cuts them only at a band's ends. Its instructions pay where the writes are the limit.
static bool wants_vectors(const BlueprintSearch *search, int index, bool has_tma) {
    const Call *call = search->call;
    if (index >= call->output_count)
        return false;
    if (search->schedule->realign > 0)
        return search->schedule->realign - 1;
    const Lines rows = lines_of(call, call_output(call, index), false);
    const double bytes = (double)call_batches(call) * (double)call->m * (double)call->n * rows.size;
    return has_tma && !search->task->any_size && lines_are_skewed(&rows) && call->k <= SHORT_K &&
           call->n > LONG_ROW && bytes > search->task->gpu->l2_bytes / 2;
}

static Layout staged_layout(const BlueprintSearch *search, int index, bool has_tma) {
    if (wants_vectors(search, index, has_tma) && fits(search, index, LAYOUT_VECTORS))
        return LAYOUT_VECTORS;
    if (has_tma && fits(search, index, LAYOUT_TMA_ROWS))
        return LAYOUT_TMA_ROWS;
    if (has_tma && fits(search, index, LAYOUT_TMA_COLUMNS))
        return LAYOUT_TMA_COLUMNS;
    const bool is_output = index < search->call->output_count;
    // Contiguous rows are a layout, not an alignment, so even `any_layout` may count on them.
    return is_output && layout_fits(search->call, index, LAYOUT_ROWS) ? LAYOUT_ROWS : LAYOUT_ANY;
}

Refusal ports_route(const BlueprintSearch *search, Blueprint *blueprint) {
    Variant *v = &blueprint->variant;
    const bool has_tma = variant_uses_tma(v);
    const int store = search->schedule->store;
    int staged[2] = {0, 0};
    for (int i = 0; i < v->output_count + v->input_count; i++) {
        PortInfo *port = &v->ports[i];
        const bool is_output = i < v->output_count;
        if (port->axes != AXES_MN)
            continue;
        port->layout = staged_layout(search, i, has_tma);
        const bool direct =
            is_output && (store == 1 + ROUTE_DIRECT || search->family->stores_directly);
        // Staging gains nothing where no axis is contiguous, where rows are shorter than a sector,
        // or for the few results of groups. But a schedule may insist on it.
        const bool is_small = !search->task->any_size &&
                              (v->warp_splits > 1 || search->call->n * port->size < SECTOR_BYTES);
        const bool pointless =
            (port->layout == LAYOUT_ANY || (port_copies_rows(port) && is_small)) &&
            (i > 0 || store == 0);
        if (direct || pointless || staged[is_output]++ >= MOST_STAGED) {
            port->route = ROUTE_DIRECT;
            port->layout = fits(search, i, LAYOUT_PAIRS) ? LAYOUT_PAIRS : LAYOUT_ANY;
        } else {
            const bool has_stmatrix = search->task->gpu->capability >= 90;
            const bool plain =
                !is_output || !has_stmatrix || port->size != 2 || store == 1 + ROUTE_SMEM;
            port->route = plain ? ROUTE_SMEM : ROUTE_STMATRIX;
        }
    }
    if (setting_allows(store, 1 + v->ports[0].route))
        return NULL;
    return "store=stmatrix needs a 16-bit result, and sm_90 or later";
}

// Instructions for each element.
static int port_cost(const Variant *v, const PortInfo *port) {
    if (port->reduction != REDUCE_NONE)
        return port->axes == AXES_N ? 5 : 3;
    if (port->axes != AXES_MN)
        return port->axes == AXES_N;
    if (port->route == ROUTE_DIRECT)
        return port->layout == LAYOUT_PAIRS ? 8 : 16;
    if (port->layout == LAYOUT_VECTORS)
        return 3;
    if (port->layout == LAYOUT_ROWS)
        return v->realigns ? 9 : 6;
    return port->route == ROUTE_STMATRIX ? 1 : 2;
}

static int element_cost(const BlueprintSearch *search, const Variant *v) {
    int cost = search->cost.instructions;
    for (int i = 0; i < v->output_count + v->input_count; i++)
        cost += port_cost(v, &v->ports[i]);
    return cost;
}

static int lane_values(const Blueprint *blueprint) {
    return blueprint->bands * SLAB_M * blueprint->variant.warp_n / WARP_SIZE;
}

int ports_registers(const BlueprintSearch *search, const Blueprint *blueprint) {
    const Variant *v = &blueprint->variant;
    const int words = v->sum_size / 4;
    const int values = SLAB_M * v->slab_n / WARP_SIZE * words;
    int registers = (search->cost.live_values + search->program->slot_count[AXES_NONE]) * words;
    registers +=
        2 * (search->program->slot_count[AXES_M] + search->program->slot_count[AXES_N]) * words;
    registers += blueprint->precise && search->cost.instructions > 30 ? 24 : 0;
    for (int i = 0; i < v->output_count + v->input_count; i++) {
        const PortInfo *port = &v->ports[i];
        const bool is_input = i >= v->output_count;
        // Results take the place of the sums that they come from.
        if (port->axes == AXES_MN || !is_input)
            registers += (i > 0 ? values / 2 : 4) +
                         (port->route == ROUTE_DIRECT || port_copies_rows(port) ? 12 : 0);
        else if (port->axes == AXES_N)
            registers += (int)ceil_div(v->warp_n, WARP_SIZE);
        else if (port->axes == AXES_M)
            registers += 2 * blueprint->bands;
    }
    return registers;
}

// A staged slab's rows must be whole vectors, and no longer than the swizzle.
static bool slab_is_legal(const Variant *v, int slab_n) {
    for (int i = 0; i < v->output_count + v->input_count; i++) {
        const PortInfo *port = &v->ports[i];
        const int bytes = slab_n * port->size;
        if (port->route != ROUTE_DIRECT && (bytes < VECTOR_BYTES || bytes > SWIZZLE_BYTES))
            return false;
    }
    return v->warp_n % slab_n == 0;
}

// Realigned rows take fewer stores, but their ends take many instructions, and they need a second
// slot. That pays only in a wide band, and where no main loop would hide the stores.
static bool choose_realigning(const BlueprintSearch *search, const Variant *v) {
    bool has_rows = false;
    for (int i = 0; i < v->output_count; i++) {
        if (v->ports[i].layout == LAYOUT_VECTORS)
            return true;
        has_rows |= v->ports[i].layout == LAYOUT_ROWS;
    }
    if (search->schedule->realign > 0)
        return has_rows && search->schedule->realign - 1;
    const bool is_hidden = v->teams > 1 && search->call->k >= HIDING_K;
    return has_rows && v->warp_n > NARROW_BAND && !is_hidden;
}

Refusal ports_choose_slab(const BlueprintSearch *search, int spare_registers, bool finishing,
                          Blueprint *blueprint) {
    Variant *v = &blueprint->variant;
    const Schedule *schedule = search->schedule;
    v->realigns = choose_realigning(search, v);
    const int cost = element_cost(search, v);
    int widest = finishing ? FINISHING_SLAB : WIDEST_SLAB;
    while (widest > 2 * NARROWEST_SLAB && cost * widest / 2 > WHOLE_UNROLL_BUDGET / 2)
        widest /= 2;
    if (cost * widest / 2 > 2 * WHOLE_UNROLL_BUDGET && slab_is_legal(v, NARROWEST_SLAB))
        widest = NARROWEST_SLAB;
    int fixed = schedule->slab;
    for (int i = 0; i < v->output_count && search->task->batch_invariant; i++)
        fixed = v->ports[i].reduction != REDUCE_NONE ? INVARIANT_SLAB : fixed;

    v->slab_n = 0;
    for (int slab_n = fixed ? WIDEST_SLAB : widest; slab_n >= NARROWEST_SLAB; slab_n /= 2) {
        if (!setting_allows(fixed, slab_n) || !slab_is_legal(v, slab_n))
            continue;
        // The narrowest slab is so slow that it is only for widths that allow no other.
        if (slab_n == NARROWEST_SLAB && v->slab_n > 0)
            break;
        v->slab_n = slab_n;
        if (ports_registers(search, blueprint) <= spare_registers)
            return NULL;
    }
    if (v->slab_n == 0)
        return "the tile's width must be a multiple of the slab's, and of 16 for 8-bit matrices";
    // Spilling in the epilogue is slow but right. That is for a tile that was asked for, and for
    // the smallest, so that every epilogue has one.
    const bool tolerated = schedule->tile_m > 0 || lane_values(blueprint) <= 16;
    return tolerated ? NULL : "the epilogue needs too many registers beside this tile";
}

// The longest run that divides the warp's slabs, and that compiles quickly.
static int choose_run(const BlueprintSearch *search, const Variant *v, int slabs) {
    const int each = element_cost(search, v) * SLAB_M * v->slab_n / WARP_SIZE +
                     SLAB_OVERHEAD * v->output_count + v->realigns * COPY_CODE;
    const int budget = search->family->unroll_budget;
    int run = (int)max64(budget / each, 1);
    // A whole band is worth a little more: within it, columns and the band's ends are constants.
    const int across = v->warp_n / v->slab_n;
    if (run < across && 2 * across * each <= 3 * budget)
        run = across;
    run = (int)min64(search->schedule->run > 0 ? search->schedule->run : run, slabs);
    while (slabs % run != 0)
        run--;
    return run;
}

void ports_finish(const BlueprintSearch *search, Blueprint *blueprint) {
    Variant *v = &blueprint->variant;
    const int slabs = blueprint->bands * v->warp_n / v->slab_n;
    v->run_slabs = choose_run(search, v, slabs);
    const int moves = (slabs / v->run_slabs - 1) * v->sets * v->sum_size / 4;
    v->epilogue_instructions = (element_cost(search, v) + moves) * lane_values(blueprint);
}
