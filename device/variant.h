// Every constant that the generator writes for a kernel, with an example of its value.
//
// A kernel is compiled with its own values in place of this file. The examples let each device file
// compile alone. They are those of this kernel, as far as it has them:
//
//     tilewright emit -m 4096 -n 4096 -k 4096 --layout nt --arch sm_90a
//         --epilogue "gelu(acc + bias[n])"
//         --schedule kernel=hopper,tile=128x32,swap=0,cluster=2x1,teams=1,ctas=1,split=stream-k
//
// docs/glossary.md defines the words. Offsets count bytes from the start of the CTA's shared
// memory.
#ifndef TW_DEVICE_VARIANT_H
#define TW_DEVICE_VARIANT_H

#include "device/types.h"

// clang-format off

// ---- Names, which tell a profiler's user what a kernel is ----

// The kernel that multiplies.
#define MAIN_KERNEL tilewright_hopper_bf16_nt_128x32x64_cluster2x1_fused
// The kernel that adds up split tiles, if FIXUP is FIXUP_KERNEL.
#define FINISH_KERNEL tilewright_hopper_bf16_nt_128x32x64_cluster2x1_fused_finish
// The kernel that copies a factor whose lines are not aligned.
#define REPACK_KERNEL tilewright_hopper_bf16_nt_128x32x64_cluster2x1_fused_repack
// The kernel that moves a draft of the result.
#define DRAFT_KERNEL tilewright_hopper_bf16_nt_128x32x64_cluster2x1_fused_draft
// The kernel that finishes reductions.
#define REDUCE_KERNEL tilewright_hopper_bf16_nt_128x32x64_cluster2x1_fused_reduce

// ---- Numbers ----

typedef float accum;            // What products are summed in: float, double or int.
typedef float real;             // What the epilogue computes in: float or double.
typedef unsigned short element; // An element of A. Only a micro-kernel's header has this.

#define A_DTYPE BF16   // F32 means TF32 wherever the tensor cores multiply it.
#define B_DTYPE BF16   // It differs from A's only where both are fp8.
#define A_BITS 16      // The width of an element of A.
#define B_BITS 16      // The width of an element of B.
#define ACC_DTYPE F32  // The dtype of `accum`.
#define REAL_DTYPE F32 // The dtype of `real`.
#define PRECISE 0      // 1 if an output is so wide that exp and the like may not be approximated.
#define RAW_SUMS 0     // 1 if integer sums are stored as they are, with no trip through `real`.

// ---- The product ----

#define A_MN_MAJOR 0      // 1 if A's lines in a stage run along M, and 0 if they run along K.
#define B_MN_MAJOR 0      // 1 if B's lines in a stage run along N, and 0 if they run along K.
#define LIMBS 0           // 1 if each f32 is repacked as three bf16s: see repack.h.
#define BATCHED 0         // 1 if the kernel takes a batch of products.
#define SWAPPED 0         // 1 if the kernel's A is the caller's B, so that its columns are their rows.
#define ACC_SETS 1        // The number of Bs, each of which has its own set of sums.
#define FIXUP FIXUP_OWNER // Who adds up a split tile: a value of Fixup, in params.h.

// ---- Packed weights ----

#define PACKED 0 // 1 if the caller's Bs are packed. A_DTYPE and B_DTYPE are what they unpack to.
#define CODING {CODES_U4, 0, 0, 0, 0, 0} // How they are packed: a Coding, in packed/brick.h.

// ---- Groups ----

#define RAGGED RAGGED_NONE // The size that is cut into groups: a value of Ragged, in axes.h.
#define MOST_GROUPS 0      // The groups that the table in shared memory has room for.
#define GROUPS_OFFSET 240  // Where that table lies.
#define K_GRAIN 8          // With a ragged K, a group's steps start at a multiple of this.

// ---- Who holds which sums ----

#define TILE_M 128          // The rows of a CTA's tile.
#define TILE_N 32           // The columns of a CTA's tile.
#define STEP_K 64           // The elements of K in a step.
#define SCALE_K 64          // Those of them that are sure to share their scales: a run.
#define CLUSTER_M 2         // The CTAs of a cluster that lie one above another, and share B.
#define CLUSTER_N 1         // The CTAs of a cluster that lie side by side, and share A.
#define CTA_THREADS 288     // All of a CTA's threads, a producer's included.
#define CTAS_PER_SM 1       // How many CTAs must fit on an SM, which limits a thread's registers.
#define TILE_WARPS 8        // The warps that hold one tile's sums.
#define EPILOGUE_WARPS 8    // The warps that run epilogues: TILE_WARPS for each team.
#define INTERLEAVED_WARPS 4 // The warps whose bands alternate down a tile: 4 for wgmma, and else 1.
#define BANDS 1             // The bands of 16 rows that a warp holds.
#define WARP_N 32           // The columns that a warp holds.

// ---- The stages ----

#define STAGES 10           // The stages in the ring.
#define STAGES_OFFSET 25600 // Where the first stage lies.
#define A_BYTES 16384       // A's part of a layer. A stage of the portable kernel is one layer.
#define B_BYTES 4096        // One B's part of a layer.
#define LAYER_BYTES 20480   // A whole layer: A, and then each B.

// ---- The epilogue's slabs, and the slots of shared memory that they pass through ----

#define SLAB_N 32                // The columns of a slab.
#define RUN_SLABS 1              // The slabs that one turn of the epilogue's loop handles.
#define JOINS_SLABS 0            // 1 if a row has a partial result for each warp, not each slab.
#define REALIGNS 0               // 1 if rows that TMA does not store leave as aligned vectors.
#define SLOTS_OFFSET 1024        // Where the first warp's slots lie.
#define WARP_SLOTS_BYTES 3072    // The size of all one warp's slots.
#define STORE_SLOTS 3            // A warp's slots for slabs on their way out.
#define STORE_SLOT_BYTES 1024    // The size of each, which holds a slab of every staged output.
#define LOAD_SLOTS 1             // A warp's slots for slabs of x[m,n] on their way in.
#define LOAD_SLOT_BYTES 0        // The size of each, which holds a slab of every staged input.
#define LOAD_SLOTS_OFFSET 3072   // Where those lie, counted from the warp's first slot.
#define LOAD_BARRIERS_OFFSET 232 // Where their barriers lie: one for each load slot of each warp.

// ---- Ports: every tensor but the factors ----

#define PORT_COUNT 2   // The outputs, the epilogue's inputs and the rest, numbered in that order.
#define OUTPUT_COUNT 1 // The outputs alone. The first is the main result, or else a blank.

// Each of these is a port's number, or 0 if the call has no such tensor.
#define OFFSETS_PORT 0  // The ends of the groups.
#define ROWS_PORT 0     // The indices that gather the caller's A.
#define OUT_ROWS_PORT 0 // The indices that scatter the main result.
#define A_SCALE_PORT 0  // The scales of the caller's A, B and second B.
#define B_SCALE_PORT 0
#define B2_SCALE_PORT 0
#define B_PART1_PORT 0  // The later parts of the caller's B.
#define B_PART2_PORT 0
#define A_UPDATE_PORT 0 // The factors of the update, on the side of the caller's A and of their B.
#define B_UPDATE_PORT 0

// Each port has one of these, which initialises a PortInfo.
#define PORT_0 {AXES_MN, BF16, 2, REDUCE_NONE, ROUTE_STMATRIX, LAYOUT_TMA_ROWS, 0, 0}
#define PORT_1 {AXES_N, BF16, 2, REDUCE_NONE, ROUTE_DIRECT, LAYOUT_ANY, 0, 0}

// Each of these runs `step` once for every port of its kind. epilogue/slab.h defines WITH_PORT.
#define EACH_OUTPUT(step) do { WITH_PORT(0, step) } while (0)
#define EACH_SCALAR_INPUT(step) do { } while (0)
#define EACH_ROW_INPUT(step) do { } while (0)
#define EACH_COLUMN_INPUT(step) do { WITH_PORT(1, step) } while (0)
#define EACH_MATRIX_INPUT(step) do { } while (0)
// Each output is in one of these, by how it leaves the registers.
#define EACH_STMATRIX_OUTPUT(step) do { WITH_PORT(0, step) } while (0)
#define EACH_SMEM_OUTPUT(step) do { } while (0)
#define EACH_DIRECT_OUTPUT(step) do { } while (0)
#define EACH_SCATTERED_OUTPUT(step) do { } while (0) // A direct one with out_rows.
#define EACH_BLOCK_OUTPUT(step) do { } while (0)
#define EACH_WHOLE_REDUCTION(step) do { } while (0)
#define EACH_ROW_REDUCTION(step) do { } while (0) // It has a result for each row.
#define EACH_COLUMN_REDUCTION(step) do { } while (0)
// Each staged output is also in one of these, by how it leaves shared memory.
#define EACH_TMA_OUTPUT(step) do { WITH_PORT(0, step) } while (0)
#define EACH_COPIED_OUTPUT(step) do { } while (0)

#define TMA_STORES 1    // 1 if any output leaves by TMA.
#define TMA_LOADS 0     // 1 if any input comes by TMA.
#define SCALAR_VALUES 1 // The values that evaluate_scalars leaves, or 1 if there are none.
#define ROW_VALUES 1    // The values that evaluate_row leaves, or 1 if there are none.
#define COLUMN_VALUES 1 // The values that evaluate_column leaves, or 1 if there are none.
#define COLUMN_INPUTS 1 // 1 if evaluate_column leaves any.
#define CARRIED_VALUES 1 // The values of a Pass, or 1 if there are none.
#define LAST_PASS 0     // The passes over a slab that only find the terms of blocks.

// This runs `step` for every block_sum and block_max. epilogue/blocks.h defines WITH_BLOCK.
#define EACH_BLOCK(step) do { } while (0)

// ---- Only for the Hopper kernel ----

#define TEAMS 1                  // The teams of consumers. Two take tiles in turn: ping-pong.
#define LAYERS 1                 // The layers in a stage.
#define PROMOTE 0                // 1 if each run of K is summed alone, and then added in f32.
#define SCALE_WARPS 0            // The warps that bring the scales.
#define ROW_SCALE_LINES 0        // The rows of a tile that are sure to share a scale, or 0 with none.
#define COLUMN_SCALE_LINES 0     // The same for its columns. It is 0, 1, or a multiple of 8.
#define EXTRAS_OFFSET 230400     // Where the stages' scales or bricks lie.
#define STAGE_EXTRAS_BYTES 0     // The size of one stage's.
#define MOVE_REGISTERS 0         // 1 if the producer's warpgroup gives registers to the consumers.
#define PRODUCER_REGISTERS 24    // What each of the producer's threads then keeps.
#define CONSUMER_REGISTERS 24    // What each of the consumers' threads then has.
#define FULL_BARRIERS_OFFSET 0   // Where the barriers lie that say a stage has been loaded.
#define EMPTY_BARRIERS_OFFSET 80 // Where those lie that say a stage has been read.
#define TURN_BARRIERS_OFFSET 160 // Where those lie that give a team its turn.
#define MAILBOXES_OFFSET 168     // Where the mailboxes lie that pass on a claim.
#define MMA_N 32                 // The columns of one wgmma: TILE_N for each B.

// The text of that wgmma, and its first operands. PTX needs every register of the sums spelled out.
// A kernel has one of the two forms, and the other is empty.
#define WGMMA_FROM_REGISTERS ""
#define WGMMA_INSTRUCTION \
    "{.reg .pred p; setp.ne.b32 p, %18, 0;" \
    "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {" \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}," \
    "%16, %17, p, 1, 1, 0, 0;}"
#define WGMMA_ACCUMULATORS(d) \
    "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]), \
    "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15])

// ---- Only for the portable and dot kernels ----

#define WARP_SPLITS 1       // The sets of warps that each multiply their own part of a step's K.
#define SPLIT_SUMS_OFFSET 0 // Where those sets leave their sums, to be added up.

// ---- Only for the portable kernel. Micro-kernels have these too, except B_ALIGN ----

#define A_ALIGN 16     // The bytes at whose multiples A's lines start and end, or 0 if unknown.
#define B_ALIGN 16     // The same for every B.
#define TENSOR_CORES 1 // 0 for true f32, which is multiplied by ordinary instructions.
enum { TILE_K = 64 };  // The elements of K in a step.

// The name of the mma.sync for A_DTYPE and B_DTYPE. It is empty for f64 and true f32.
#define MMA_INSTRUCTION "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"

// ---- Only for the dot kernel ----

#define TF32 0        // 1 if f32 factors are rounded to TF32 first, as the tensor cores would.
#define DOT_COLUMNS 4 // The columns of B that one pass along K multiplies.
#define K_THREADS 32  // The threads that share a row of A, each with its own elements of K.
#define A_ALONG_K 1   // 1 if A's elements are known to be neighbours along K.
#define B_ALONG_K 1   // The same for every B.

// clang-format on

#endif
