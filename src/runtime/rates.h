// The cost model's constants. They are fitted together, so one alone is no measurement of a GPU.
//
// Clocks are an SM's. Two limits that overlap never do so perfectly: a friction is the share of
// time that they cost beyond either, where they are equal. A busy chip runs at its power limit,
// where time is energy, so an energy is given as the clocks for which it uses up one SM's share of
// power.
#ifndef TW_RUNTIME_RATES_H
#define TW_RUNTIME_RATES_H

// What all families share: memory, the epilogue, the other kernels, and power.
typedef struct {
    double launch;        // Clocks from one kernel's last store to the next one's first multiply.
    double late_launch;   // Extra clocks if the next kernel has no room to set up meanwhile.
    double group_table;   // Extra clocks to read the offsets of groups, and share out their tiles.
    double slab;          // Clocks for the fence and the barriers of one slab of the epilogue.
    double instruction;   // Clocks for an epilogue's instruction, in a warp alone on its scheduler.
    double lone_f64;      // The same in f64.
    double issue;         // Clocks for such an instruction, for each warp that shares a scheduler.
    double store_burst;   // Bytes a clock at which one tile's results leave an SM.
    double store_rate;    // Bytes a clock at which results can keep leaving an SM.
    double short_store;   // The share of a whole line's cost that each further piece of it adds.
    double skewed_store;  // The further pieces that a line is stored in, where lines are skewed.
    double skewed_ends;   // Bytes that the ends of a skewed line cost, in a result larger than L2.
    double direct_store;  // How many times more a store straight from registers costs than TMA's.
    double copied_ends;   // Bytes that the two ends of a realigned row cost.
    double element_store; // How many times more a row costs that leaves element by element.
    double element_ends;  // Bytes that the ends of such a row cost, in a result larger than L2.
    double result_room;   // The share of L2 that a result fills when its ends cost half as much.
    double sm_rate;       // Bytes a clock that can arrive in one SM.
    double l2_rate;       // Bytes a clock that L2 gives each SM, when all of them load.
    double l2_writes;     // What a byte written to L2 costs, in bytes read from it.
    double dram_writes;   // What a byte written to DRAM costs, in bytes read from it.
    double many_readers;  // The share that a byte from DRAM costs more if many clusters read it.
    double half_readers;  // The further readers of such a byte that cost half of that share.
    double overfetch;     // Bytes that DRAM sends in vain for a line across K that straddles.
    double scattered_overfetch; // The same bytes under Stream-K, whose clusters drift apart in K.
    double scatter;             // The share of Stream-K's loads that miss L2 because of that drift.
    double split_groups;  // The share by which a grouped kernel that splits tiles runs longer.
    double partial_rate;  // Bytes a clock of partial sums between one SM and L2.
    double partials_rate; // Bytes a clock of partial sums for each SM, when all of them move some.
    double flag;          // Clocks from publishing a partial sum until another SM knows of it.
    double round_trip;    // Clocks for a load of partial sums to go to L2 and back.
    double shown_fixup;   // The share of an early fix-up that a second team does not hide.
    double finish;        // Clocks to start the kernel that adds up split tiles.
    double finish_reads;  // What that kernel's reading costs, as a share of the writing before it.
    double repack;        // Clocks to start the repacking kernel, or the one that moves a draft.
    double repack_trips;  // What a byte that it copies costs, in bytes read from DRAM.
    double transposing_trips; // What such a byte costs more if its lines are not contiguous.
    double reduce;            // Clocks to start the kernel that finishes a reduction.
    double reduce_trip;       // Clocks for a thread of that kernel to load one partial result.
    double reduce_line;       // Clocks for a CTA of that kernel to read one line of L2.
    double partial_result;    // Clocks for a warp to store one slab's partial results.
    double idle_energy;       // The energy of one clock of the whole chip, whatever it does.
    double multiply_energy;   // The energy of one clock of an SM's tensor cores.
    double issue_energy;      // The energy of an instruction that unpacks or promotes.
    double shared_energy;     // The energy of a byte from shared memory.
    double l2_energy;         // The energy of a byte from L2.
    double dram_energy;       // The energy of a byte from DRAM.
    double step_friction;     // The friction between a warp's work and its waits for memory.
    double memory_friction;   // The friction between the SMs' limit and that of L2 or DRAM.
} CommonRates;

// The Hopper kernel.
typedef struct {
    double cta_launch;      // Clocks that each CTA adds to a launch.
    double cluster_launch;  // Clocks that each doubling of the cluster adds to a launch.
    double least_step;      // Clocks that a step takes at least, because of its barriers.
    double shared_rate;     // Bytes a clock that shared memory moves, reads and writes together.
    double joint_rate;      // The same where several warpgroups do nothing but multiply a tile.
    double pair_rate;       // Bytes a clock that multicast brings to each CTA of a cluster of two.
    double unshared;        // How much longer the other factor takes, if DRAM sends only that.
    double latency;         // Clocks from asking for a stage until it has come.
    double peer_latency;    // Clocks that each doubling of the cluster adds to that wait.
    double crowding;        // The share of a step that each further CTA on the SM adds to it.
    double line;            // Clocks for TMA to ask for one line of a box.
    double straddling_line; // Extra clocks for a line that lies across two of L2's lines.
    double skewed_line;     // Extra clocks where every other line starts inside a sector.
    double zeroed_line;     // Extra clocks for a line that TMA fills wholly or partly with zeros.
    double missing_line;    // Extra clocks for a line that is not yet in L2.
    double missing_halves;  // Extra clocks for a line that is not yet in L2 and also straddles.
    double missing_readers; // The further readers of a line that halve what a miss costs each.
    double queued_line;   // Clocks for L2 to answer one reader of a line that ends inside a sector.
    double load_friction; // The friction between multiplying and loading.
    double next_tile;     // Clocks to go from one tile to the next.
    double next_group_tile;    // Extra clocks to find that tile among groups.
    double promotion;          // Clocks for an instruction that promotes, on a busy scheduler.
    double promotion_friction; // The friction between those instructions and the tensor cores.
    double unpacking;          // These two are the same for instructions that unpack.
    double unpacking_friction;
    double unpacking_pieces; // Clocks that Stream-K adds, since each piece starts by reading
                             // exponents.
    double lone_unpacking;   // Clocks for an instruction that unpacks, in a warp that is alone.
    double unpacking_wait;   // Clocks in a step for which that warp waits.
    double lone_promotion;   // Clocks for an instruction that promotes, in a warp that is alone.
    double promotion_wait;   // Clocks that the tensor cores take to drain and fill again.
    double lone_friction;    // The friction between one warp's pace and the whole SM's.
    double piling; // The share of a step that it adds if a split launch's CTAs may share SMs.
    double finish_piling; // The same share after the kernel that adds up split tiles.
    double sparse_fours;  // The share of DRAM's time that clusters of four add on an empty chip.
    double crowded_fours; // The share of DRAM's time that clusters of four add if they share SMs.
} HopperRates;

// The portable kernel.
typedef struct {
    double launch;      // Clocks that its launch takes beyond the common ones.
    double cta_launch;  // Clocks that each CTA adds to a launch.
    double warp_launch; // Clocks that each warp on an SM adds to a launch.
    double lone_step;   // Extra clocks for a step that no other CTA on the SM overlaps.
    double lone_fma;    // How many times longer true f32 takes if each scheduler has only one warp.
    double latency;     // Clocks from asking for a stage until it has come.
    double narrow_copy; // Extra clocks for a warp to copy only 4 or 8 bytes in each lane.
    double narrow_fma;  // The same in true f32, where each such copy takes a turn from the FMAs.
    double relayed_copy;  // Clocks for a warp to copy an element in each lane through registers.
    double gathered_copy; // Clocks for a warp to copy an element in each lane, with any strides.
    double cut_line;      // Extra clocks for each line across K of which the tile has only a part.
    double queued_copy;   // Clocks for L2 to answer one reader of a line shorter than the stage's.
    double lone_copy;     // How many times longer those copies take if one warp makes them all.
    double across_a;      // Clocks for 128 bytes of an A across K that ldmatrix cannot transpose.
    double across_b;      // The same for a B.
    double friction;      // The friction between working and waiting, where CTAs share an SM.
    double next_tile;     // Clocks to go from one tile to the next.
    double dram;          // How many times longer its loads take DRAM than TMA's orderly ones do.
} PortableRates;

// The dot kernel.
typedef struct {
    double launch;     // Clocks that its launch takes, in place of the common ones.
    double cta_launch; // Clocks that each CTA adds to a launch.
    double latency;    // Clocks that a step waits for its loads.
    double issue;      // Clocks to issue one instruction of the main loop.
    double line;       // Clocks for each of L2's lines that a warp's load touches.
    double friction;   // The friction between working and waiting.
    double next_tile;  // Clocks to go from one tile to the next, for each warp on a scheduler.
    double epilogue;   // Clocks that each instruction of the epilogue adds to that change.
    double dram;       // How many times longer its loads take DRAM than TMA's orderly ones do.
} DotRates;

// Each family has its own, so that a new one can be fitted without moving the others.
typedef struct {
    CommonRates common;
    HopperRates hopper;
    PortableRates portable;
    DotRates dot;
} Rates;

#endif
