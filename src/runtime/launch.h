// The launcher: builds the kernels' parameters for a call, and queues them.
#ifndef TW_RUNTIME_LAUNCH_H
#define TW_RUNTIME_LAUNCH_H

#include "runtime/driver.h"
#include "runtime/tactic.h"

typedef enum {
    KERNEL_MAIN,
    KERNEL_FINISH,
    KERNEL_REPACK,
    KERNEL_DRAFT,
    KERNEL_REDUCE,
    KERNEL_COUNT
} KernelRole;

// The kernel that finishes a reduction keeps one total for each thread in shared memory.
enum { REDUCE_SHARED_BYTES = 2 * REDUCE_THREADS * sizeof(double) };

// What a launch works out, kept so that the next launch need not. It is `ready` if a launch with
// the same tactic left it, for a call that differs only in its scalars and in addresses that are
// aligned alike. Only those are then set again.
typedef struct {
    bool ready;
    Workload work;
    WorkspaceMap map;
    Params params;
} PreparedLaunch;

typedef struct {
    const LaunchDriver *driver;
    const Variant *variant;
    void *const *functions; // The variant's kernels, as a CUfunction for each KernelRole.
    const Tactic *tactic;
    PreparedLaunch *prepared;
    void *stream;
    void *workspace; // GPU memory, of at least tactic->workspace bytes.
    bool overlap;    // The GPU can start a kernel before the previous one has ended.
} Launch;

// Queues the call's kernels, and returns a CUresult. The tactic must have been chosen for `call`,
// which is as the caller gave it: if the variant is swapped, this transposes it. An empty call
// needs no tactic, and only has its reductions filled in.
int launch_call(const Launch *launch, const Call *call);

// ---- The launcher's own parts. If the variant is swapped, their `call` has been transposed ----

static inline DeviceTensor device_tensor(const Call *call, const View *view) {
    const int size = view_size(view);
    DeviceTensor tensor = {view->data, view->row * size, view->col * size, {0}, view->value};
    for (int i = 0; i < BATCH_DIMS && i < call->batch_rank; i++)
        tensor.batch[i] = view->batch[i] * size;
    return tensor;
}

// A kernel, and the threads that run it.
typedef struct {
    KernelRole role;
    int64_t blocks;   // The CTAs of the whole launch.
    int threads;      // The threads of each CTA.
    int cluster;      // The CTAs of each cluster.
    int shared_bytes; // The shared memory of each CTA.
} Grid;

int launch_kernel(const Launch *launch, const Grid *grid, void *params);

// The value that a warp writes to its flag to say that its partial sums are ready. It is never 0,
// and is new at each call.
uint64_t draw_token(void);

// A box is the rectangle of elements that one TMA instruction copies.
typedef struct {
    int lines;
    int length;    // The elements in each line.
    bool tf32;     // TMA rounds the elements from f32 to TF32 as it loads them.
    int promotion; // How much L2 fetches at once: a CUDA_PROMOTE_ value.
} Box;

// Makes the tensor map with which TMA copies such boxes of `lines`. Returns a CUresult.
int encode_map(const Launch *launch, const Call *call, const Lines *lines, Box box, TensorMap *map);

// `factors` holds the factors. This copies each factor i that `work` marks for repacking to to[i],
// and makes factors[i] a view of the copy.
int launch_repack(const Launch *launch, const Call *call, const Workload *work, char *const *to,
                  View *factors);

// Queues the kernel that moves the call's draft to `result`.
int launch_draft(const Launch *launch, const Call *call, const View *result);

// The view of a reduction's partial results, if they start at `memory`.
View reduction_partials(const Variant *v, const Call *call, int port, char *memory);
// Queues the kernel that combines them into the output.
int launch_reduce(const Launch *launch, const Call *call, int port, const View *partials);

#endif
