// A tactic is how a variant is launched on one call: the grid, the split and the workspace.
#ifndef TW_RUNTIME_TACTIC_H
#define TW_RUNTIME_TACTIC_H

#include "runtime/gpu.h"
#include "runtime/operand.h"

#define SPLIT_WORKSPACE_LIMIT (64LL << 20)
// Rows and columns are 32-bit on the device, and a cluster's tile may hang over the edge.
#define GPU_SIZE_LIMIT (INT32_MAX - 2048)

enum { SPLIT_STREAM_K = -1, SPLIT_NONE = 1 }; // or the number of pieces in a tile

// What the caller has fixed. Zero leaves the choice open.
typedef struct {
    int64_t workspace; // bytes at hand; here zero means none
    int split;
    int fixup;
    int occupancy;
    int stripe;
    int hints; // 1 + Tactic.hints
    int max_sms;
} Limits;

// A call as one variant sees it.
typedef struct {
    int64_t m;
    int64_t n;
    int64_t entries;  // of the batch, in one launch
    int64_t launches; // more than one only where the batch has over BATCH_DIMS dimensions
    int64_t rows;     // of cluster tiles
    int64_t columns;
    int64_t tiles;
    int64_t steps;
    int64_t repacked[MAX_FACTORS]; // bytes, for A and each B; 0 where it is read in place
    int64_t reductions;            // bytes of partial results
    double a_bytes;
    double b_bytes;
    double epilogue_bytes; // that its matrices take in memory
    bool skewed[2];        // for A and B, as lines_are_skewed says
    double straddling[2];  // the share of their boxes' lines that lie in two of L2's
    double zeroed[2];      // and that TMA fills with zeros, wholly or in part
    double queued[2];      // lines in a step that are cut short, so that their readers take turns
    bool skewed_result;
} Workload;

enum { STREAM_A = 1, STREAM_B = 2, STREAM_RESULT = 4 };

typedef struct {
    int split;     // as in Limits
    int occupancy; // this launch's CTAs on each SM
    int clusters;
    int split_tiles;
    int pieces;
    int stripe;
    int hints; // the STREAM_ bits of operands that are read once, and need not stay in L2
    int64_t workspace;
    double clocks; // predicted
} Tactic;

// `call` is in the variant's terms here and below. False if the variant cannot run it.
bool workload_measure(const Variant *v, const Call *call, Workload *work);

// The slabs whose partial results a reduction has to combine, down and across one batch entry.
void reduction_grid(const Variant *v, const Call *call, int port, int64_t *rows, int64_t *cols);
int64_t reduction_size(const Variant *v, const Call *call, int port);

// Offsets from the first 128-byte boundary in the workspace.
typedef struct {
    int64_t flags;
    int64_t partials;
    int64_t reductions;
    int64_t repacked[MAX_FACTORS];
    int64_t size; // with room to find that boundary; 0 if nothing is needed
} WorkspaceMap;

WorkspaceMap workspace_map(const Variant *v, const Workload *work, int pieces);

// A cluster lies within one group of SMs, and the groups are uneven: fours fill 120 of 132.
static inline int64_t usable_sms(const Gpu *gpu, int sms, int cluster) {
    return cluster <= 2 ? sms : min64(sms, max64(gpu->sms * 10 / 11, cluster));
}

typedef void TacticVisitor(void *context, const Tactic *tactic);

// Visits each tactic worth weighing that keeps within the limits, with its predicted time.
void tactics_visit(const Gpu *gpu, const Variant *v, const Workload *work, const Limits *limits,
                   TacticVisitor *visit, void *context);

// The quickest of them. False if there is none.
bool tactic_choose(const Gpu *gpu, const Variant *v, const Workload *work, const Limits *limits,
                   Tactic *best);

// The index of the variant that runs `call`, in the caller's terms, soonest; or -1.
int variant_choose(const Gpu *gpu, const Variant *variants, int count, const Call *call,
                   const Limits *limits, Tactic *tactic);

Divisor divisor_of(int64_t value);
Partition partition_of(const Workload *work, const Tactic *tactic);

#endif
