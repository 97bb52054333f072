// What the cost model knows about a GPU.
#ifndef TW_RUNTIME_GPU_H
#define TW_RUNTIME_GPU_H

// Measured on one GPU. Times are in clocks of an SM, and rates in bytes a clock.
typedef struct {
    double launch;       // from one kernel's last store to the next one's first multiply
    double early_launch; // what that saves if the next kernel's CTAs fit beside this one's
    double cluster;      // extra, for launching clusters
    double tile;         // to start a tile, and to drain the tensor cores at its end
    double latency;      // of a load under load
    double sm_rate;      // from L2 into one SM
    double l2_rate;      // from L2 into each, when all of them load
    double ragged_lines; // how much more traffic lines cause that are not 128-byte aligned
    double partial_rate; // of partial sums, between one SM and L2
    double flag;         // from publishing a partial sum until another SM knows
    double finish;       // a second kernel's start
    // A busy chip runs at its power limit, where time is energy. These are what a clock of
    // multiplying, a byte from shared memory and one from L2 or DRAM use up, in clocks of one SM.
    double multiply_energy;
    double shared_energy;
    double l2_energy;
    double dram_energy;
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
