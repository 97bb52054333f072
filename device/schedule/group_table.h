// The table of a grouped product's groups, which each CTA builds for itself in shared memory.
//
// The offsets are often written by the kernel just before, and differ at each replay of a CUDA
// graph. So the host cannot count the tiles, as it does for a dense product. The table has a
// Boundary for the start of each group, and one for the end of the last:
//
//     offsets           3       3           300           with tiles of 128 rows
//     position      0   3       3           300
//     units         0   1       1           4
//
// One whole warp calls build_group_table. After a barrier, any thread may call the rest.
#ifndef TW_DEVICE_SCHEDULE_GROUP_TABLE_H
#define TW_DEVICE_SCHEDULE_GROUP_TABLE_H

#include "device/tensor.h"

// A unit is a cluster's tile along the ragged side, or a step of a ragged K.
enum {
    UNIT = RAGGED == RAGGED_M   ? TILE_M * CLUSTER_M
           : RAGGED == RAGGED_N ? TILE_N * CLUSTER_N
                                : STEP_K,
    LANE_GROUPS = 4 // The groups that a lane loads at once, so that their waits overlap.
};

typedef struct {
    int position; // Where the group starts along the ragged size.
    u32 units;    // The units of all groups before it.
} Boundary;

DEVICE u32 group_count(const Params *p) {
    return p->batch[0].value;
}

DEVICE int ragged_size(const Params *p) {
    return RAGGED == RAGGED_M ? p->m : RAGGED == RAGGED_N ? p->n : p->k;
}

DEVICE u32 boundary_address(u32 group) {
    return shared_base() + GROUPS_OFFSET + GROUP_HEADER_BYTES + group * GROUP_ENTRY_BYTES;
}

DEVICE Boundary boundary(u32 group) {
    const u64 bits = shared_load(boundary_address(group), GROUP_ENTRY_BYTES);
    const Boundary found = {(int)(u32)bits, (u32)(bits >> 32)};
    return found;
}

DEVICE void set_boundary(u32 group, int position, u32 units) {
    shared_store(boundary_address(group), (u32)position | (u64)units << 32, GROUP_ENTRY_BYTES);
}

// The group that has a unit, by binary search. It is the last one that starts there or before,
// which passes over those with no units.
DEVICE u32 find_group(const Params *p, u32 unit) {
    u32 group = 0;
    UNROLL
    for (u32 leap = MOST_GROUPS / 2; leap > 0; leap /= 2)
        if (group + leap < group_count(p) && boundary(group + leap).units <= unit)
            group += leap;
    return group;
}

// An empty group of rows has no tiles, so its weights are never read. But a group with no K still
// has a result to write, and so takes one step, of zeros.
DEVICE int group_units(int start, int end) {
    if (RAGGED == RAGGED_K)
        return greater((end - (start & -K_GRAIN) + UNIT - 1) / UNIT, 1);
    return (end - start + UNIT - 1) / UNIT;
}

// Gives each lane the sum, or else the greatest, of the values of the lanes before it. In each
// round a lane takes in as many lanes again as it has already, so five rounds cover the warp.
DEVICE int scan_lanes(int x, int adds) {
    UNROLL
    for (int back = 1; back < WARP_SIZE; back *= 2) {
        const int other = (int)shuffle((u32)x, greater(lane_index() - back, 0));
        x = lane_index() < back ? x : adds ? x + other : greater(x, other);
    }
    const int before = (int)shuffle((u32)x, greater(lane_index() - 1, 0));
    return lane_index() == 0 ? 0 : before;
}

// An end that falls is taken to equal the one before it. So whatever the offsets hold, no two
// groups overlap. Returns the most units that any one group has.
DEVICE int build_group_table(const Params *p) {
    const int groups = (int)group_count(p);
    Boundary last = {0, 0};
    int longest = 0;
    if (lane_index() == 0)
        set_boundary(0, 0, 0);
    NO_UNROLL
    for (int done = 0; done < groups; done += WARP_SIZE * LANE_GROUPS) {
        const int first = done + lane_index() * LANE_GROUPS;
        int ends[LANE_GROUPS];
        int furthest = 0;
        UNROLL
        for (int i = 0; i < LANE_GROUPS; i++) {
            ends[i] = load_group_end(&p->ports[OFFSETS_PORT].tensor, smaller(first + i, groups - 1),
                                     ragged_size(p));
            furthest = greater(furthest, ends[i]);
        }
        int position = greater(last.position, scan_lanes(furthest, 0));
        int units[LANE_GROUPS];
        int total = 0;
        UNROLL
        for (int i = 0; i < LANE_GROUPS; i++) {
            ends[i] = greater(ends[i], position);
            longest = greater(longest, group_units(position, ends[i]));
            total += group_units(position, ends[i]);
            units[i] = total;
            position = ends[i];
        }
        const u32 before = last.units + (u32)scan_lanes(total, 1);
        UNROLL
        for (int i = 0; i < LANE_GROUPS; i++)
            if (first + i < groups)
                set_boundary((u32)(first + i + 1), ends[i], before + (u32)units[i]);
        last.position = (int)shuffle((u32)position, WARP_SIZE - 1);
        last.units = shuffle(before + (u32)total, WARP_SIZE - 1);
    }
    return (int)shuffle((u32)greater(longest, scan_lanes(longest, 0)), WARP_SIZE - 1);
}

#endif
