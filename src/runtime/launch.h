// The launcher: builds the kernels' parameters for a call, and queues them.
#ifndef TW_RUNTIME_LAUNCH_H
#define TW_RUNTIME_LAUNCH_H

#include "runtime/driver.h"
#include "runtime/tactic.h"

typedef enum { KERNEL_MAIN, KERNEL_FINISH, KERNEL_REPACK, KERNEL_REDUCE, KERNEL_COUNT } KernelRole;

enum { REDUCE_SHARED_BYTES = REDUCE_THREADS * sizeof(double) };

// What a launch works out. If it is `ready`, a launch with the same tactic left it, on a call that
// differs only in its scalars and in addresses that are aligned alike, and only those are set anew.
typedef struct {
    bool ready;
    Workload work;
    WorkspaceMap map;
    Params params;
} PreparedLaunch;

typedef struct {
    const LaunchDriver *driver;
    const Variant *variant;
    void *const *functions; // by KernelRole
    const Tactic *tactic;
    PreparedLaunch *prepared;
    void *stream;
    void *workspace; // at least tactic->workspace bytes
    bool overlap;    // whether the GPU has programmatic dependent launch
} Launch;

// `call` is in the caller's terms, and the tactic was chosen for it. Returns a CUresult. If the
// call is empty, this only fills its reductions, and needs no tactic.
int launch_call(const Launch *launch, const Call *call);

// ---- The launcher's own parts. From here on `call` is in the variant's terms ----

typedef struct {
    KernelRole role;
    int64_t blocks;
    int threads;
    int cluster;
    int shared_bytes;
} Grid;

int launch_kernel(const Launch *launch, const Grid *grid, void *params);

// The value of a raised flag: never 0, and new at each call.
uint64_t draw_token(void);

// What TMA moves at once.
typedef struct {
    int lines;
    int length; // in elements
    bool tf32;
    int promotion; // how much L2 fetches at once
} Box;

int encode_map(const Launch *launch, const Call *call, const Lines *lines, Box box, TensorMap *map);

// Copies each input that `work` says to, from `inputs` to `to`, and points `inputs` at the copies.
int launch_repack(const Launch *launch, const Call *call, const Workload *work, char *const *to,
                  View *inputs);

// Where a reduction's partial results lie, from `memory` on.
View reduction_partials(const Variant *v, const Call *call, int port, char *memory);
int launch_reduce(const Launch *launch, const Call *call, int port, const View *partials);

#endif
