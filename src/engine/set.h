// A set of kernels. Nothing in it changes once tw_compile has returned it.
#ifndef TW_ENGINE_SET_H
#define TW_ENGINE_SET_H

#include "engine/kernel.h"
#include "plan/set.h"

struct tw_kernels {
    uint64_t id; // odd, unlike an epilogue's address, and never reused
    const Epilogue *epilogue;
    Call example; // whose addresses are never used
    int device;
    tw_options options; // without its schedule
    tw_range ranges[SIZE_COUNT];
    Gpu gpu;
    SetRules rules;
    int64_t workspace;
    int count;
    Variant variants[MAX_SET_SIZE];
    Kernel *kernels[MAX_SET_SIZE];
};

#endif
