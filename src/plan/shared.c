// Lays out a kernel's shared memory. Nothing else computes an offset in it.
#include "plan/search.h"

enum {
    SWIZZLE_PERIOD = 1024,       // The bytes after which the swizzle repeats. Tiles align to it.
    RESERVED_PER_CTA = 1024,     // The bytes of shared memory that CUDA itself takes for each CTA.
    ENOUGH_STAGES = 4,           // This many stages hide the time that a load from L2 takes.
    MOST_SLOTS = 8,              // The most store slots, or load slots, that a warp has.
    STORE_BYTES_PER_WARP = 4096, // What a warp's slots for TMA's stores should hold, given room.
    LOAD_BYTES_PER_WARP = 8192   // What a warp's load slots should hold, given room.
};

int shared_budget(const Gpu *gpu, int ctas) {
    return (int)min64(gpu->shared_per_block, gpu->shared_per_sm / ctas - RESERVED_PER_CTA);
}

// Places the staged ports from `first` up to `end` in a slot, and returns the slot's size.
static int lay_out_slot(Variant *v, int first, int end) {
    int size = 0;
    int alignment = 1;
    for (PortInfo *port = v->ports + first; port < v->ports + end; port++) {
        if (port->route == ROUTE_DIRECT)
            continue;
        const int bytes = SLAB_M * v->slab_n * port->size;
        const int period = (int)min64(bytes, SWIZZLE_PERIOD);
        port->offset = (int)round_up(size, period);
        size = port->offset + bytes;
        alignment = (int)max64(alignment, period);
    }
    return (int)round_up(size, alignment);
}

// Sets every offset from the present numbers of stages and slots, and returns the total in bytes.
static int lay_out(Blueprint *blueprint, int stage_bytes) {
    Variant *v = &blueprint->variant;
    SharedMap *map = &blueprint->shared;
    const int warps = v->teams * v->tile_warps;
    const bool has_barriers = variant_uses_tma(v);
    map->empty_barriers = v->stages * BARRIER_BYTES;
    map->turn_barriers = 2 * v->stages * BARRIER_BYTES;
    map->mailboxes = map->turn_barriers + v->teams * BARRIER_BYTES;
    map->load_barriers = map->mailboxes + MAILBOXES * MAILBOX_BYTES;
    const int load_barriers = map->load_slot > 0 ? warps * v->load_slots * BARRIER_BYTES : 0;
    const int split_sums = map->sum_tiles * v->tile_m * v->tile_n * v->sets * v->sum_size;
    map->groups = (int)round_up(has_barriers ? map->load_barriers + load_barriers
                                             : map->split_sums + split_sums,
                                VECTOR_BYTES);
    const int table = v->ragged ? group_table_bytes(v->most_groups) : 0;
    map->slots = (int)round_up(map->groups + table, SWIZZLE_PERIOD);
    map->load_slots = (int)round_up((int64_t)v->store_slots * map->store_slot, SWIZZLE_PERIOD);
    map->warp_slots =
        map->load_slots + (int)round_up((int64_t)v->load_slots * map->load_slot, SWIZZLE_PERIOD);
    map->stages = map->slots + warps * map->warp_slots;
    map->extras = map->stages + v->stages * stage_bytes;
    v->shared_bytes = map->extras + v->stages * map->stage_extras;
    return v->shared_bytes;
}

typedef struct {
    Blueprint *blueprint;
    int budget; // The bytes of shared memory that the CTA may have.
    int stage_bytes;
} Division;

// Raises *count towards `goal` as far as the budget allows.
static void grow(const Division *d, int *count, int64_t goal) {
    while (*count < goal) {
        ++*count;
        if (lay_out(d->blueprint, d->stage_bytes) > d->budget) {
            --*count;
            return;
        }
    }
}

// Shares out the budget in order of need. First come enough stages to hide the time of a load from
// L2. Next comes a second slot, so that a warp can work on one slab while another travels. What is
// left buys more of each. Returns whether the first two needs were met.
static bool divide_for_slab(const Division *d, int forced_stages, int most_stages) {
    Variant *v = &d->blueprint->variant;
    SharedMap *map = &d->blueprint->shared;
    map->store_slot = lay_out_slot(v, 0, v->output_count);
    map->load_slot = lay_out_slot(v, v->output_count, v->output_count + v->input_count);
    v->stages = forced_stages > 0 ? forced_stages : (int)min64(2, most_stages);
    v->store_slots = v->load_slots = 1;

    const int slabs = d->blueprint->bands * v->warp_n / v->slab_n;
    // TMA reads a slot some time after the store is issued, so a warp with one slot would wait.
    const bool waits = port_uses_tma(&v->ports[variant_first_matrix(v)]);
    const int64_t stores =
        waits ? max64(STORE_BYTES_PER_WARP / max64(map->store_slot, 1), 2) : 1 + v->realigns;
    const int64_t loads =
        map->load_slot > 0 ? min64(max64(LOAD_BYTES_PER_WARP / map->load_slot, 2), slabs) : 1;
    const int64_t enough = min64(ENOUGH_STAGES, most_stages);
    grow(d, &v->stages, enough);
    grow(d, &v->store_slots, min64(stores, 2));
    grow(d, &v->load_slots, min64(loads, 2));
    const bool content = v->stages >= enough && v->store_slots >= min64(stores, 2) &&
                         v->load_slots >= min64(loads, 2);
    grow(d, &v->load_slots, min64(loads, MOST_SLOTS));
    grow(d, &v->stages, most_stages);
    grow(d, &v->store_slots, min64(stores, MOST_SLOTS));
    return lay_out(d->blueprint, d->stage_bytes) <= d->budget && content;
}

Refusal shared_divide(const BlueprintSearch *search, int budget, int stage_bytes, int most_stages,
                      bool finishing, Blueprint *blueprint) {
    Variant *v = &blueprint->variant;
    const Schedule *schedule = search->schedule;
    const Division division = {blueprint, budget, stage_bytes};
    if (schedule->stages == 1)
        return "a pipeline needs two stages or more";
    most_stages = schedule->stages > 0 ? schedule->stages : most_stages;
    // Narrower slabs need smaller slots. They go down to 32 columns to meet those needs, and to 16
    // only if the kernel would not fit at all.
    while (!divide_for_slab(&division, schedule->stages, most_stages) && schedule->slab == 0 &&
           v->slab_n > greater(least_slab(search), v->shared_bytes > budget ? 16 : 32))
        v->slab_n /= 2;
    if (v->shared_bytes > budget)
        return "this tile and its stages need more shared memory than the GPU has";
    v->fixup = finishing ? FIXUP_KERNEL : FIXUP_OWNER;
    ports_finish(search, blueprint);
    return NULL;
}
