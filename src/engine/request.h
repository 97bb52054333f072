// A call and its options, checked and bound: what every way into the engine starts from.
#ifndef TW_ENGINE_REQUEST_H
#define TW_ENGINE_REQUEST_H

#include "engine/epilogues.h"
#include "plan/set.h"

#define UNLIMITED_WORKSPACE (INT64_MAX / 2)

typedef struct {
    const Epilogue *epilogue;
    const Signature *signature;
    Problem problem;
} Request;

// `epilogue` is NULL to take the call's own: then, whatever this returns, end by giving
// request->epilogue to epilogue_release. `align` is the caller's promise, or 0.
tw_status request_bind(const tw_call *call, const Epilogue *epilogue, BindMode mode, int64_t align,
                       Request *request, tw_error *error);

bool request_is_empty(const Request *request);

static inline bool options_have_schedule(const tw_options *options) {
    return options->schedule && *options->schedule;
}

// The GPU that `arch` names, or else the one that the request's tensors are on.
tw_status request_gpu(const Request *request, const char *arch, Gpu *gpu, tw_error *error);

// The task points into the request and at `gpu`.
tw_status request_task(const Request *request, const tw_options *options, const Gpu *gpu,
                       int64_t workspace, Task *task, tw_error *error);

// The bytes that a call may use: what it brings, else `otherwise`, within the options' limit.
int64_t workspace_at_hand(const tw_call *call, const tw_options *options, int64_t otherwise);

#endif
