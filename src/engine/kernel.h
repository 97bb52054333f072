// Compiled kernels, in memory. Each is built once, and lasts as long as the process, since a
// captured graph may launch it at any time.
#ifndef TW_ENGINE_KERNEL_H
#define TW_ENGINE_KERNEL_H

#include "cuda/driver.h"
#include "engine/epilogues.h"
#include "plan/blueprint.h"
#include "runtime/launch.h"

typedef struct Kernel Kernel;

// From memory, else from the disk cache, else from NVRTC. `arch` must last as long as the process.
// With no epilogue and a blank blueprint, it has two functions: those that pack and unpack weights.
tw_status kernel_get(const Blueprint *blueprint, const Epilogue *epilogue, const char *arch,
                     Kernel **found, tw_error *error);

const Variant *kernel_variant(const Kernel *kernel);
const Text *kernel_cubin(const Kernel *kernel);

// Adds the function's name, and gives its dynamic shared memory. False if the binary has none.
bool kernel_function_name(const Kernel *kernel, KernelRole role, Text *name, int *shared_bytes);

// Its functions by KernelRole, in the scope's context. The first call there loads them.
tw_status kernel_functions(Kernel *kernel, const CudaScope *scope, void *const **functions,
                           tw_error *error);

// The source, or what NVRTC makes of it: TW_FORMAT_CUDA, TW_FORMAT_PTX or TW_FORMAT_CUBIN.
tw_status kernel_text(const Blueprint *blueprint, const Epilogue *epilogue, const char *arch,
                      tw_format format, Text *text, tw_error *error);

#endif
