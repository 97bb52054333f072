// Facts of the hardware and of our layouts that the host and the device must agree on.
#ifndef TW_DEVICE_CONSTANTS_H
#define TW_DEVICE_CONSTANTS_H

enum {
    WORD_BYTES = 4,      // The width of a register, and of one bank of shared memory.
    BANKS_BYTES = 128,   // The width of all the banks of shared memory, side by side.
    L2_LINE_BYTES = 128, // The unit in which L2 keeps data. It is four sectors.
    MMA_K_BYTES = 32,    // How much of K one tensor-core instruction multiplies: a slice.
    BLOCK_M = 16,        // The rows of the sums that one mma.sync makes.
    BLOCK_N = 8,         // The columns of those sums.
    SLAB_M = 16          // The rows that a warp's epilogue handles at once.
};

// These are Hopper's.
enum {
    WARPGROUP_WARPS = 4,   // The warps that issue one wgmma together.
    GATHER_WARPS = 2,      // The warps that copy the rows which indices choose.
    MOST_HELD_SCALES = 12, // The most scales of columns that a thread keeps in registers.
    MAILBOXES = 4,         // They pass a cluster's claims on to its threads.
    MAILBOX_BYTES = 16,    // Each is a barrier and a word.
    MMA_M = 64,            // The rows of the sums that one wgmma makes.
    SWIZZLE_BYTES = 128,   // The length of a line in a stage, which TMA and wgmma both swizzle.
    BOX_SIDE = 64          // The lines, and the elements in each, of an MN-major factor's box.
};

#endif
