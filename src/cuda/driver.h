// The CUDA driver, loaded at run time: contexts, modules and stream-ordered memory.
#ifndef TW_CUDA_DRIVER_H
#define TW_CUDA_DRIVER_H

#include "base/text.h"
#include "runtime/driver.h"

typedef struct {
    char name[64];
    int capability; // 90 for Hopper
    int sms;
    int shared_per_block; // bytes, with opt-in
    int shared_per_sm;
    int64_t l2_bytes;
    int kilohertz; // the peak
    int memory_kilohertz;
    int memory_bits; // of its bus
} CudaDevice;

// A span during which a context of one device is current.
typedef struct {
    const LaunchDriver *driver;
    const CudaDevice *device; // lasts as long as the process
    uint64_t context_id;      // never reused, even after the context is destroyed
    int index;
    bool pushed;
} CudaScope;

// Creates no context.
tw_status cuda_device(int index, const CudaDevice **device, tw_error *error);

// Uses the current context if it is that device's, else the device's primary one. Every warm call
// pays for this pair.
tw_status cuda_enter(int index, CudaScope *scope, tw_error *error);
void cuda_leave(const CudaScope *scope);

// While any thread captures a graph in global mode, the driver refuses to load code, map memory or
// wait, and ruins that capture, unless the calling thread says that it knows what it is doing.
unsigned cuda_relax_capture_mode(void);
void cuda_restore_capture_mode(unsigned mode);

// These work within a scope, also while any stream is being captured in any mode.
tw_status cuda_load_module(const Text *cubin, void **module, tw_error *error);
// The function is fully loaded, and may be launched with `shared_bytes` of dynamic shared memory.
tw_status cuda_function(void *module, const char *name, int shared_bytes, void **function,
                        tw_error *error);
// Some virtual GPUs do, and there cuda_allocate fails.
bool cuda_lacks_pools(const CudaScope *scope);
// From a pool of the library's own that keeps its memory, or the graph's under capture.
tw_status cuda_allocate(const CudaScope *scope, size_t bytes, void *stream, void **memory,
                        tw_error *error);
tw_status cuda_release(void *memory, void *stream, tw_error *error);

// TW_OK for 0; else a message with `doing` ("launching the kernel") and the driver's own words.
tw_status cuda_check(int result, const char *doing, tw_error *error);

#endif
