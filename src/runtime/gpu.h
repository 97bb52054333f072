// What the cost model knows about a GPU.
#ifndef TW_RUNTIME_GPU_H
#define TW_RUNTIME_GPU_H

// Fitted to timings on one GPU. Times are in clocks of an SM, and rates in bytes a clock.
typedef struct {
    double launch;       // from one kernel's last store to the next one's first multiply
    double early_launch; // what that saves if the next kernel's CTAs fit beside this one's
    double cluster;      // more for each tile, and each doubling of the cluster

    double step;            // the least that a step takes, for its barriers
    double shared_rate;     // of shared memory, for what is read and written together
    double latency;         // of a stage's load,
    double dram_latency;    // more if all of it comes from DRAM,
    double peer_latency;    // and more for each doubling of the cluster
    double sm_rate;         // of what arrives in one SM
    double line;            // for TMA to ask for a line,
    double skewed_line;     // more if lines are skewed,
    double short_line;      // and more if they end inside the box
    double portable_step;   // more for a step of the portable kernel,
    double portable_gather; // and for each byte that one of its threads fetches unaligned

    double tile;         // to start a tile, and to drain the tensor cores at its end
    double slab;         // for a slab's fence and barriers
    double instruction;  // of an epilogue, for a warp alone on its scheduler,
    double issue;        // and for each warp where they share one
    double store_rate;   // of one SM's results
    double short_store;  // the share of a whole line's cost that each further piece of it adds
    double skewed_store; // how many more pieces skewed lines come in
    double direct_store; // what stores straight from registers cost, in whole lines
    double copied_ends;  // the bytes that the two ends of a copied row cost,
    double copied_band;  // and the time for those of a band

    double l2_rate;   // into each SM, when all of them load
    double l2_writes; // what a written byte costs, in bytes read
    double dram_writes;
    double many_readers; // the fraction more for a byte from DRAM that many clusters ask for
    double half_readers; // how many more than one it takes to cost half of that
    double scatter; // the share of Stream-K's loads that miss L2, as its units drift apart in K

    double partial_rate;  // of partial sums, between one SM and L2
    double partials_rate; // and for each SM, when all of them move some
    double flag;          // from publishing a partial sum until another SM knows
    double round_trip;    // to L2, for partial sums
    double finish;        // a second kernel's start
    double finish_reads;  // what its reading costs, beside the writing

    // A busy chip runs at its power limit, where time is energy. These are what a clock of
    // anything, one of multiplying, and a byte from shared memory, L2 or DRAM, use up, in clocks of
    // one SM.
    double idle_energy;
    double multiply_energy;
    double shared_energy;
    double l2_energy;
    double dram_energy;

    // What two equal limits cost beyond either, as a fraction: waiting and working within a step,
    // one team and the other, and the SMs and memory.
    double step_friction;
    double team_friction;
    double memory_friction;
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

#endif
