// What the cost model knows about a GPU.
#ifndef TW_RUNTIME_GPU_H
#define TW_RUNTIME_GPU_H

// Fitted to timings on one GPU. Times are in clocks of an SM, and rates in bytes a clock.
typedef struct {
    // A launch
    double launch;              // from one kernel's last store to the next one's first multiply
    double late_launch;         // more if the next kernel has no room to set up meanwhile
    double cta_launch;          // for each CTA of the Hopper kernel,
    double cluster_launch;      // and each doubling of its cluster
    double portable_launch;     // more for the portable kernel,
    double portable_cta_launch; // for each of its CTAs,
    double warp_launch;         // and for each of its warps on an SM
    double dot_launch;          // the whole of it for the dot kernel,
    double dot_cta_launch;      // and for each of its CTAs

    // A step of the Hopper kernel
    double step;            // the least that it takes, for its barriers
    double shared_rate;     // of shared memory, for what is read and written together
    double sm_rate;         // of what arrives in one SM,
    double pair_rate;       // and of what multicast brings to a cluster of two
    double latency;         // of a stage's load,
    double peer_latency;    // and more for each doubling of the cluster
    double crowding;        // the share of a step that each further CTA on the SM adds
    double line;            // for TMA to ask for a line,
    double straddling_line; // more if it lies in two of L2's,
    double skewed_line;     // if lines are skewed,
    double zeroed_line;     // if TMA fills all or part of it with zeros,
    double missing_line;    // and if it has yet to come from DRAM
    double missing_halves;  // and more again if it also straddles
    double missing_readers; // how many more readers than one it takes to halve those
    double queued_line;     // for L2 to answer one reader of a line that ends inside a sector

    // A step of the portable kernel
    double portable_step;    // more for a CTA that is alone on its SM
    double portable_latency; // of a stage's load
    double narrow_copy;      // for a warp to copy 4 or 8 bytes in each lane,
    double relayed_copy;     // an element through registers,
    double gathered_copy;    // or an element that lies anyhow
    double cut_line;         // for each line across K that is longer than the tile
    double queued_copy;      // for L2 to answer one reader of a line that is shorter
    double lone_copy;        // how many times longer all that takes one warp alone

    // A step of the dot kernel
    double dot_latency; // of its loads
    double dot_issue;   // for an instruction
    double dot_line;    // for each line that a warp's load touches

    // An epilogue
    double tile;          // to go on to the next tile,
    double portable_tile; // and in the portable kernel
    double dot_tile;      // and for each warp on a scheduler in the dot kernel,
    double dot_epilogue;  // to which each instruction of its epilogue adds this
    double slab;          // for a slab's fence and barriers
    double instruction;   // for a warp alone on its scheduler,
    double issue;         // and for each warp where they share one
    double store_burst;   // the rate of one tile's results,
    double store_rate;    // and of all an SM's
    double short_store;   // the share of a whole line's cost that each further piece of it adds
    double skewed_store;  // how many more pieces skewed lines come in
    double skewed_ends;   // and the bytes for their ends, in a large result
    double direct_store;  // what stores straight from registers cost, in whole lines
    double copied_ends;   // the bytes that the two ends of a realigned row cost
    double element_store; // what rows cost that go element by element, in whole lines,
    double element_ends;  // and the bytes for their ends, in a large result
    double result_room;   // the share of L2 that a result fills when ends cost half as much

    // Memory
    double l2_rate;       // into each SM, when all of them load
    double l2_writes;     // what a written byte costs, in bytes read
    double dram_writes;   // likewise
    double portable_dram; // what a byte costs the portable kernel, whose loads are less orderly
    double dot_dram;      // and the dot kernel
    double sparse_fours;  // the fraction more for clusters of four that leave the chip empty,
    double crowded_fours; // and for those that share SMs
    double many_readers;  // the fraction more for a byte from DRAM that many clusters ask for
    double half_readers;  // how many more than one it takes to cost half of that
    double overfetch;     // the bytes more for a line across K that straddles,
    double scattered_overfetch; // and under Stream-K
    double scatter; // the share of Stream-K's loads that miss L2, as its clusters drift apart in K

    // A fix-up, and repacking
    double partial_rate;  // of partial sums, between one SM and L2
    double partials_rate; // and for each SM, when all of them move some
    double flag;          // from publishing a partial sum until another SM knows
    double round_trip;    // to L2, for partial sums
    double finish;        // a second kernel's start
    double finish_reads;  // what its reading costs, beside the writing
    double repack;        // the repacking kernel's start
    double repack_trips;  // what a byte that it copies costs, in bytes read from DRAM

    // A busy chip runs at its power limit, where time is energy. These are what a clock of
    // anything, one of multiplying, and a byte from shared memory, L2 or DRAM, use up, in clocks of
    // one SM.
    double idle_energy;
    double multiply_energy;
    double shared_energy;
    double l2_energy;
    double dram_energy;

    // What two equal limits cost beyond either, as a fraction.
    double load_friction;     // multiplying and loading
    double step_friction;     // working and waiting
    double portable_friction; // the same, in the portable kernel
    double dot_friction;      // and in the dot kernel
    double memory_friction;   // the SMs and memory
} Rates;

typedef struct {
    const char *name;
    const char *arch; // for the compiler
    int capability;   // 90 for Hopper
    int sms;
    int shared_per_block;
    int shared_per_sm;
    int macs_per_clock; // of one SM's tensor cores, for 16-bit inputs
    double l2_bytes;
    double gigahertz;
    double dram_rate; // bytes a clock
    const Rates *rates;
} Gpu;

// GPUs of one architecture differ: an H200's memory is nearly half as fast again as an H100's. The
// driver gives peak speeds, or 0 if it does not know. The shares of those that a long product gets
// were measured on an H100.
static inline void gpu_set_speeds(Gpu *gpu, int kilohertz, int memory_kilohertz, int memory_bits) {
    const double clock_share = 1.85 / 1.98;
    const double memory_share = 0.9106;
    const double transfers_per_clock = 2;
    if (kilohertz <= 0 || memory_kilohertz <= 0 || memory_bits <= 0)
        return;
    gpu->gigahertz = clock_share * kilohertz / 1e6;
    const double gigabytes = transfers_per_clock * memory_kilohertz / 1e6 * memory_bits / 8;
    gpu->dram_rate = (int)(memory_share * gigabytes / gpu->gigahertz + 0.5);
}

#endif
