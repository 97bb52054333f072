// Plans the epilogue: how each matrix travels, how wide a slab is, and what it all costs.
//
// A lane holds only a few neighbouring sums of each row, so storing straight from registers writes
// short, scattered pieces. A matrix is therefore usually staged: it passes through shared memory a
// slab at a time, and moves to or from global memory in whole lines.
#include "plan/gpus.h"
#include "plan/search.h"

#include <stdlib.h>

enum {
    MOST_STAGED = 4,     // The most staged outputs, or inputs. More would crowd out the stages.
    WIDEST_SLAB = 64,    // The most columns of a slab.
    NARROWEST_SLAB = 8,  // The fewest columns of a slab.
    FINISHING_SLAB = 16, // Narrow slabs spread the finishing kernel's work over more SMs.
    INVARIANT_SLAB = 16, // A slab's width sets a reduction's order, so batch_invariant fixes it.
    NARROW_BAND = 96,    // A warp with no more columns than this gains nothing by realigning rows.
    LONG_ROW = 192,      // Only with a greater N does a warp copy skewed rows in TMA's place.
    SHORT_K = 320,       // Up to this K, writing the result is what limits the speed.
    HIDING_K = 640,      // From this K, one team's main loop hides the other's stores.
    UPDATE_COST = 6,     // What an update's loads and products take for each sum, in instructions.
    COPY_CODE = 500,     // The instructions that realigning a slab adds to the unrolled code.
    SLAB_OVERHEAD = 110  // The instructions for each output's addresses and barriers in a slab.
};

int least_slab(const BlueprintSearch *search) {
    return greater(NARROWEST_SLAB, search->program->signature.reduced_columns);
}

static bool fits(const BlueprintSearch *search, int index, Layout layout) {
    return layout == LAYOUT_ANY ||
           (!search->task->any_layout && layout_fits(search->call, index, layout));
}

// Whether a warp should copy an output's rows out itself, even though TMA could. If rows start
// inside L2's sectors, TMA writes a part of a sector at every slab's edge, which costs a third of
// DRAM's rate. A warp's own copy does so only at a band's ends. It takes more instructions, so it
// pays only where writing is the limit: for a large result and a short K.
static bool wants_vectors(const BlueprintSearch *search, int index, bool has_tma) {
    const Call *call = search->call;
    if (index >= call->output_count || call_port(call, index)->info.rows == DIM_TARGET)
        return false;
    if (search->schedule->realign > 0)
        return search->schedule->realign - 1;
    const Lines rows = lines_of(call, call_output(call, index), false);
    const double bytes = (double)call_batches(call) * (double)call->m * (double)call->n * rows.size;
    return has_tma && !search->task->any_size && lines_are_skewed(&rows) && call->k <= SHORT_K &&
           call->n > LONG_ROW && bytes > search->task->gpu->l2_bytes / 2;
}

// The quickest layout that a staged matrix fits.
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

// Whether a row has gaps so small that several of its elements share a sector.
static bool lies_close(const BlueprintSearch *search, int index) {
    const View *view = call_port(search->call, index);
    return !search->task->any_layout && llabs(view->col) * view_size(view) < SECTOR_BYTES;
}

Refusal ports_route(const BlueprintSearch *search, Blueprint *blueprint) {
    Variant *v = &blueprint->variant;
    const bool has_tma = variant_uses_tma(v);
    const int store = search->schedule->store;
    int staged[2] = {0, 0};
    for (int i = 0; i < v->output_count + v->input_count; i++) {
        PortInfo *port = &v->ports[i];
        const bool is_output = i < v->output_count;
        if (!port_has_elements(port))
            continue;
        port->layout = staged_layout(search, i, has_tma);
        const bool direct =
            is_output && (store == 1 + ROUTE_DIRECT || search->family->stores_directly ||
                          (port_is_scattered(v, i) && !port_uses_tma(port)));
        // Staging gains nothing if a row's elements lie far apart, if rows are shorter than a
        // sector, or for the few results of a kernel with warp splits. But a schedule may insist.
        const bool is_small = !search->task->any_size &&
                              (v->warp_splits > 1 || search->call->n * port->size < SECTOR_BYTES);
        const bool is_close = is_output && !is_small && lies_close(search, i);
        const bool pointless =
            (port->layout == LAYOUT_ANY ? !is_close : port_copies_rows(port) && is_small) &&
            (i > 0 || store == 0);
        const bool is_too_wide = least_slab(search) * port->size > SWIZZLE_BYTES;
        if (direct || pointless || is_too_wide || staged[is_output]++ >= MOST_STAGED) {
            port->route = ROUTE_DIRECT;
            const bool has_pairs = !search->is_odd && fits(search, i, LAYOUT_PAIRS);
            port->layout = has_pairs ? LAYOUT_PAIRS : LAYOUT_ANY;
        } else {
            const bool has_stmatrix = search->task->gpu->capability >= HOPPER;
            const bool plain =
                !is_output || !has_stmatrix || port->size != 2 || store == 1 + ROUTE_SMEM;
            port->route = plain ? ROUTE_SMEM : ROUTE_STMATRIX;
        }
    }
    for (TensorRole role = TENSOR_A_UPDATE; role_is_update(role) && v->extra_ports[role]; role++)
        if (fits(search, v->extra_ports[role], LAYOUT_VECTORS))
            v->ports[v->extra_ports[role]].layout = LAYOUT_VECTORS;
    if (!variant_has_result(v) || setting_allows(store, 1 + v->ports[0].route))
        return NULL;
    if (least_slab(search) * v->ports[0].size > SWIZZLE_BYTES)
        return "blocks of over 128 bytes have only store=direct";
    if (port_is_scattered(v, 0) && v->ports[0].route == ROUTE_DIRECT)
        return "scattered rows are staged only by the Hopper kernel, if they are aligned vectors";
    return "store=stmatrix needs a 16-bit result, and sm_90 or later";
}

// Estimates the instructions that a port costs for each element of the result.
static int port_cost(const Variant *v, const PortInfo *port) {
    if (port->reduction != REDUCE_NONE)
        return (port->axes == AXES_N ? 5 : 3) * reduction_numbers(port->reduction) +
               (port->reduction >= REDUCE_FIRST_PAIR && port->axes == AXES_N ? 6 : 0);
    if (!port_has_elements(port))
        return port->axes == AXES_N || port->shift > 0;
    if (port->route == ROUTE_DIRECT)
        return port->layout == LAYOUT_PAIRS ? 8 : 16;
    if (port->layout == LAYOUT_VECTORS)
        return 3;
    if (!port_uses_tma(port))
        return v->realigns ? 9 : 6;
    return port->route == ROUTE_STMATRIX ? 1 : 2;
}

static int element_cost(const BlueprintSearch *search, const Variant *v) {
    int cost = search->cost.instructions;
    for (int i = 0; i < v->output_count + v->input_count; i++)
        cost += port_cost(v, &v->ports[i]);
    return cost;
}

// The elements of a tile that one thread holds.
static int lane_values(const Blueprint *blueprint) {
    return blueprint->bands * SLAB_M * blueprint->variant.warp_n / WARP_SIZE;
}

// A reduction has one address at a time, and TMA needs none.
static int address_registers(const PortInfo *port) {
    if (port->reduction != REDUCE_NONE)
        return 2;
    return port->route == ROUTE_DIRECT || port_copies_rows(port) ? 12 : 0;
}

int ports_registers(const BlueprintSearch *search, const Blueprint *blueprint) {
    const Variant *v = &blueprint->variant;
    const int words = v->sum_size / 4;
    const int values = SLAB_M * v->slab_n / WARP_SIZE * words;
    int registers = (search->cost.live_values + search->program->slot_count[AXES_NONE]) * words;
    registers +=
        2 * (search->program->slot_count[AXES_M] + search->program->slot_count[AXES_N]) * words;
    registers += blueprint->precise && search->cost.instructions > 30 ? 24 : 0;
    registers += search->program->signature.reduced_columns > 0 ? values / v->sets : 0;
    for (int i = !variant_has_result(v); i < v->output_count + v->input_count; i++) {
        const PortInfo *port = &v->ports[i];
        const bool is_input = i >= v->output_count;
        // The main result needs few registers, since its values take the place of their sums.
        if (port->shift > 0)
            registers += 4 + (values >> (port->shift - 1)) / 4;
        else if (port->axes == AXES_MN || !is_input)
            registers += (i > 0 ? values / 2 * reduction_numbers(port->reduction) : 4) +
                         address_registers(port);
        else if (port->axes == AXES_N)
            registers += (int)ceil_div(v->warp_n, WARP_SIZE);
        else if (port->axes == AXES_M)
            registers += 2 * blueprint->bands;
    }
    return registers;
}

// A staged slab's rows must be whole 16-byte vectors, and no longer than the widest swizzle. The
// slabs must also divide a warp's columns.
static bool slab_is_legal(const Variant *v, int slab_n) {
    for (int i = 0; i < v->output_count + v->input_count; i++) {
        const PortInfo *port = &v->ports[i];
        const int bytes = slab_n * port->size;
        if (port->route != ROUTE_DIRECT && (bytes < VECTOR_BYTES || bytes > SWIZZLE_BYTES))
            return false;
    }
    return v->warp_n % slab_n == 0;
}

// Rows that start at any address can leave element by element, or be realigned: regrouped into
// aligned vectors. That takes fewer stores, but many instructions for the rows' ends, and a second
// slot. So it pays only in a wide band, and where no main loop would hide the stores.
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

// Joining a warp's slabs along a row saves shuffles, and partial results: over a whole vocabulary,
// one for each slab would fill hundreds of megabytes. But a warp of the finishing kernel sees only
// one slab, a warp's width would show in an invariant result, and the partial results of groups are
// placed by slabs.
static bool should_join_slabs(const BlueprintSearch *search, const Variant *v, bool finishing) {
    bool reduces_rows = false;
    for (int i = 0; i < v->output_count; i++)
        reduces_rows |= v->ports[i].reduction != REDUCE_NONE && v->ports[i].axes == AXES_M;
    return reduces_rows && !finishing && !search->task->batch_invariant && v->ragged != RAGGED_N;
}

Refusal ports_choose_slab(const BlueprintSearch *search, int spare_registers, bool finishing,
                          Blueprint *blueprint) {
    Variant *v = &blueprint->variant;
    const Schedule *schedule = search->schedule;
    v->realigns = choose_realigning(search, v);
    v->joins_slabs = should_join_slabs(search, v, finishing);
    const int cost = element_cost(search, v);
    // The code for a slab is unrolled, and a thread has a value for every two of its columns. So a
    // long epilogue gets a narrow slab, to keep the compile short.
    int widest = finishing ? FINISHING_SLAB : WIDEST_SLAB;
    while (widest > 2 * NARROWEST_SLAB && cost * widest / 2 > WHOLE_UNROLL_BUDGET / 2)
        widest /= 2;
    if (cost * widest / 2 > 2 * WHOLE_UNROLL_BUDGET && slab_is_legal(v, NARROWEST_SLAB))
        widest = NARROWEST_SLAB;
    const int least = least_slab(search);
    int fixed = schedule->slab;
    for (int i = 0; i < v->output_count && search->task->batch_invariant; i++)
        fixed = v->ports[i].reduction != REDUCE_NONE ? greater(INVARIANT_SLAB, least) : fixed;

    v->slab_n = 0;
    for (int slab_n = greater(fixed ? WIDEST_SLAB : widest, least); slab_n >= least; slab_n /= 2) {
        if (!setting_allows(fixed, slab_n) || !slab_is_legal(v, slab_n))
            continue;
        // The narrowest slab is so slow that it is only for widths that allow no other.
        if (slab_n == NARROWEST_SLAB && v->slab_n > 0)
            break;
        v->slab_n = slab_n;
        if (ports_registers(search, blueprint) <= spare_registers)
            return NULL;
    }
    if (v->slab_n == 0 && least > NARROWEST_SLAB)
        return "a slab must hold whole blocks of columns, and a tile whole slabs";
    if (v->slab_n == 0)
        return "the tile's width must be a multiple of the slab's, and of 16 for 8-bit matrices";
    // If registers run out, the compiler spills values to memory, which is slow but right. That is
    // allowed for a tile that the user asked for, and for the smallest tiles, so that every
    // epilogue has some kernel.
    const bool tolerated = schedule->tile_m > 0 || lane_values(blueprint) <= greater(16, least / 2);
    return tolerated ? NULL : "the epilogue needs too many registers beside this tile";
}

// Chooses how many slabs to unroll in each turn of the epilogue's loop: the most that divide the
// warp's slabs, and that still compile quickly.
static int choose_run(const BlueprintSearch *search, const Variant *v, int slabs) {
    const int each = element_cost(search, v) * SLAB_M * v->slab_n / WARP_SIZE +
                     SLAB_OVERHEAD * v->output_count * (v->ragged & AXES_MN ? 2 : 1) +
                     v->realigns * COPY_CODE;
    int budget = search->family->unroll_budget;
    // If the epilogue is a loop anyway, and another team's main loop hides it well, a quick compile
    // matters more.
    if (slabs * each > budget && v->teams > 1 && search->call->k >= 3LL * HIDING_K &&
        !search->is_odd)
        budget /= 3;
    int run = (int)max64(budget / each, 1);
    // Unrolling a whole band makes its columns and its ends constants, which is worth going over
    // the budget by half.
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
    // Registers cannot be indexed, so after each turn the loop moves the later sums forward.
    const int moves = (slabs / v->run_slabs - 1) * v->sets * v->sum_size / 4;
    const int update = v->extra_ports[TENSOR_A_UPDATE] ? UPDATE_COST : 0;
    // In f64, a function has about twice the instructions, and each takes two turns.
    const int doubles = v->sum_size == 8 ? 3 * search->cost.instructions : 0;
    v->epilogue_instructions =
        (element_cost(search, v) + moves + update + doubles) * lane_values(blueprint);
}
