// The table of GPUs.
#ifndef TW_PLAN_GPUS_H
#define TW_PLAN_GPUS_H

#include "base/error.h"
#include "runtime/gpu.h"

// Hopper's value of Gpu.capability.
enum { HOPPER = 90 };

// A typical GPU of an architecture such as "sm_90a".
tw_status gpu_for_arch(const char *arch, Gpu *gpu, tw_error *error);

// A typical GPU of a compute capability. The caller then puts in what it knows of the real one.
tw_status gpu_for_capability(int capability, Gpu *gpu, tw_error *error);

// Refuses a dtype that this GPU is too old for.
tw_status gpu_check_dtype(const Gpu *gpu, tw_dtype dtype, tw_error *error);

#endif
