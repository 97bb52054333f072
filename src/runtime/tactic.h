// A tactic is how a variant is launched on one call: the grid, the split and the workspace.
#ifndef TW_RUNTIME_TACTIC_H
#define TW_RUNTIME_TACTIC_H

#include "runtime/gpu.h"
#include "runtime/operand.h"

// The most bytes that the partial sums of split tiles may take.
#define SPLIT_WORKSPACE_LIMIT (64LL << 20)
// The largest M, N or K. A kernel counts rows and columns in 32 bits, and needs room for a
// cluster's tile that hangs over the edge.
#define GPU_SIZE_LIMIT (INT32_MAX - 2048)

// When there are too few tiles to keep every SM busy, several clusters can share one tile's steps
// of K. A split is one of these values, or else the number of pieces that a tile is cut into.
// Stream-K gives each cluster an equal piece, wherever in a tile the cuts then fall.
enum { SPLIT_STREAM_K = -1, SPLIT_NONE = 1 };

enum { MOST_GPU_GROUPS = 4096 };

// What the caller has fixed. Zero leaves the choice open.
typedef struct {
    int64_t workspace; // The bytes at hand. Here alone, zero means none.
    int split;         // SPLIT_STREAM_K, SPLIT_NONE or a number of pieces.
    int fixup;         // A Fixup, which says who adds up a split tile.
    int occupancy;     // As in Tactic.
    int stripe;        // As in Tactic.
    int hints;         // One more than Tactic.hints, in which zero is a choice.
    int claim;         // One more than Tactic.claims.
    int max_sms;       // The most SMs to use.
} Limits;

// A call as one variant sees it. A tile here is a whole cluster's. Each array of two has an element
// for A and one for B. A grouped call is seen as a batch of average groups.
typedef struct {
    int64_t m;
    int64_t n;
    int64_t entries;               // The batch entries in one launch.
    int64_t launches;              // It is 1 unless the batch has over BATCH_DIMS dimensions.
    int64_t rows;                  // The rows of tiles in one batch entry.
    int64_t columns;               // The columns of tiles in one batch entry.
    int64_t tiles;                 // All the tiles of one launch.
    int64_t steps;                 // The steps of K in a tile: at least 1, even if K is 0.
    int64_t most_tiles;            // The tiles can be this many, whatever the offsets hold.
    int64_t most_steps;            // A tile's steps can be this many, on average over the groups.
    int64_t longest_steps;         // The steps that the longest tile is likely to have.
    int64_t repacked[MAX_FACTORS]; // The bytes of each factor's copy, or 0 if it needs none.
    int64_t transposed;            // Those of the bytes that come from lines with gaps.
    int64_t draft;                 // The bytes of the result's draft, or 0 if it has none.
    int64_t reductions;            // The bytes of the reductions' partial results.
    int reduce_launches;           // One for each reduction.
    double reduce_trips;           // The loads that a thread makes in turn, in all those launches.
    double reduce_lines;           // The lines of L2 that a CTA of those launches reads apart.
    double a_bytes;                // The size of A in one launch.
    double b_bytes;                // The size of all the Bs in one launch.
    double epilogue_bytes;         // The size of the matrices that the epilogue reads or writes.
    double step_bytes[2];          // The bytes that a step brings into a CTA.
    bool skewed[2];                // What lines_are_skewed says of the factor.
    double straddling[2];          // The share of its boxes' lines that lie across two of L2's.
    double zeroed[2];              // The share of those lines that TMA pads or fills with zeros.
    double queued[2];     // Its lines in a step that are cut short. Readers queue for those.
    double result_spread; // The bytes of sectors that are written for each byte of the main result.
    bool skewed_result;   // What lines_are_skewed says of the main result.
} Workload;

static inline int64_t workload_repacked(const Workload *work) {
    return work->repacked[0] + work->repacked[1] + work->repacked[2];
}

// Each bit marks a tensor that will not be needed again, so that L2 evicts it first and keeps the
// others.
enum { STREAM_A = 1, STREAM_B = 2, STREAM_RESULT = 4 };

typedef struct {
    int split;         // As in Limits.
    int occupancy;     // This launch's CTAs on each SM.
    int clusters;      // The clusters that are launched. Each takes one tile after another.
    int split_tiles;   // The tiles whose steps of K are cut into pieces.
    int pieces;        // The pieces of all those tiles together, or 0 with no split.
    int stripe;        // The rows of tiles that are walked together, to share A and B in L2.
    int hints;         // STREAM_ bits.
    int claims;        // 1 if whole tiles go to whichever cluster is free, and 0 if they are fixed.
    int starts_late;   // 1 if the main kernel starts only once the previous one has ended.
    int64_t workspace; // The bytes that the launch needs.
    double clocks;     // The time that the cost model predicts.
} Tactic;

// Fills *work, or returns false if the variant cannot run the call. If the variant is swapped,
// `call` must have been transposed, here and for the reductions below.
bool workload_measure(const Variant *v, const Call *call, Workload *work);

// Turns the measure of a call's whole ragged size into that of its likely groups.
void workload_group(const Variant *v, const Call *call, Workload *work);

// Each slab reduces its own elements, and a later kernel combines those partial results. This gives
// their rows and columns in one batch entry: one for each slab along an axis that is reduced, and
// one for each element along an axis that is kept. Groups of rows share one such grid.
void reduction_grid(const Variant *v, const Call *call, int port, int64_t *rows, int64_t *cols);
// The bytes of a port's partial results, or 0 if it is not a reduction.
int64_t reduction_size(const Variant *v, const Call *call, int port);

// A CTA of the kernel that finishes a reduction, as in ReduceParams.
typedef struct {
    int threads;
    int width_shift;
} ReduceShape;

// `terms` is the number for each result.
ReduceShape reduction_shape(const Variant *v, int port, int64_t results, int64_t terms);

// Where things lie in the workspace, in bytes from its first 128-byte boundary.
typedef struct {
    int64_t flags;                 // The flags that say which warps' partial sums are ready.
    int64_t partials;              // The partial sums of split tiles.
    int64_t reductions;            // The partial results of reductions.
    int64_t repacked[MAX_FACTORS]; // Each factor's aligned copy.
    int64_t draft;                 // The draft of the result.
    int64_t counter;               // The Counter of claims, which `size` does not include.
    int64_t size;                  // The total, with room to reach that boundary, or 0 for none.
} WorkspaceMap;

WorkspaceMap workspace_map(const Variant *v, const Workload *work, int pieces);

// How many of `sms` SMs clusters of this size can fill. The chip is built of neighbourhoods of SMs,
// which differ in size, and a cluster must lie within one. Clusters of four fill only 120 of an
// H100's 132.
static inline int64_t usable_sms(const Gpu *gpu, int sms, int cluster) {
    return cluster <= 2 ? sms : min64(sms, max64(gpu->sms * 10 / 11, cluster));
}

typedef void TacticVisitor(void *context, const Tactic *tactic);

// Visits each tactic worth weighing that keeps within the limits, with its predicted time.
void tactics_visit(const Gpu *gpu, const Variant *v, const Workload *work, const Limits *limits,
                   TacticVisitor *visit, void *context);

// Finds the quickest of those tactics. Returns false if there is none.
bool tactic_choose(const Gpu *gpu, const Variant *v, const Workload *work, const Limits *limits,
                   Tactic *best);

// Returns the index of the variant that runs `call` soonest, or -1 if none can. This transposes the
// call for the variants that need it.
int variant_choose(const Gpu *gpu, const Variant *variants, int count, const Call *call,
                   const Limits *limits, Tactic *tactic);

Divisor divisor_of(int64_t value);
Partition partition_of(const Variant *v, const Workload *work, const Tactic *tactic);

#endif
