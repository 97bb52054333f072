// The last step of every call: finds the workspace, and launches what was decided.
#ifndef TW_ENGINE_DISPATCH_H
#define TW_ENGINE_DISPATCH_H

#include "engine/memo.h"
#include "engine/request.h"

// Whether the call must borrow its workspace from the driver, since it needs one and brings neither
// that nor an allocator.
bool dispatch_borrows(const Decision *decision, const Request *request, const tw_call *call);

tw_status dispatch(const CudaScope *scope, const Decision *decision, const Request *request,
                   const tw_call *call, tw_error *error);

tw_status dispatch_to_cpu(const Request *request, const tw_options *options, tw_error *error);

// Whether the request has anything to write. An empty one has, if it reduces over nothing.
bool needs_dispatch(const Request *request);

#endif
